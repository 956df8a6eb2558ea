"""Apply Video ControlNet and Tile Sampler: what the sampler may be given."""

from typing import Any

from comfy_api.latest import Input, io
from torch import Tensor

from ..damvsr_core import presets
from ..damvsr_core.sampling.tiles import LONGEST_SIDE, MULTIPLE, Tiling
from . import inputs, wires
from .bridge.deferred import VideoSocket
from .bridge.host import HOST
from .bridge.sockets import from_any_socket
from .inputs import CATEGORY


def _strength(name: str, tooltip: str, advanced: bool = False) -> io.Input:
    return io.Float.Input(
        name,
        default=1,
        min=0,
        max=presets.MOST_CONTROL,
        step=0.05,
        optional=advanced,
        advanced=advanced,
        tooltip=tooltip,
    )


class ApplyControlNet(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="DAMVSRApplyControlNet",
            display_name="DAM-VSR Apply Video ControlNet",
            category=CATEGORY,
            description="Makes the sampler follow a video's motion, or its depth.",
            search_aliases=["motion control", "depth control", "video controlnet"],
            inputs=[
                wires.ControlNet.Input("controlnet", tooltip="From the ControlNet loader."),
                io.MultiType.Input(
                    "guide",
                    [io.Video, io.Image],
                    tooltip="The source for an rgb ControlNet; its depth for a depth one.",
                ),
                wires.Control.Input("control", optional=True, tooltip="Others to apply as well."),
                _strength("strength", "0 leaves this ControlNet out."),
                io.Boolean.Input(
                    "invert", default=False, optional=True, tooltip="For depth with near as black."
                ),
                io.Boolean.Input(
                    "distances",
                    default=False,
                    optional=True,
                    tooltip="For raw distances, such as Depth Anything 3's raw output.",
                ),
                _strength("backward_strength", "Multiplies it in the backward pass.", True),
            ],
            outputs=[
                wires.Control.Output(display_name="control"),
                io.Video.Output(display_name="preview", tooltip="What the ControlNet sees."),
            ],
        )

    @classmethod
    def execute(
        cls,
        controlnet: Any,
        guide: Input.Video | Tensor,
        strength: float,
        control: tuple[Any, ...] = (),
        invert: bool = False,
        distances: bool = False,
        backward_strength: float = 1,
    ) -> io.NodeOutput:
        from ..damvsr_core.control.control import Control

        new = Control(
            controlnet, from_any_socket(guide), strength, backward_strength, invert, distances
        )
        return io.NodeOutput((*control, new), VideoSocket(new.shown(new.guide.cuts, HOST)))


class TileSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        sides = [
            io.Int.Input(
                f"tile_{side}",
                default=0,
                min=0,
                max=LONGEST_SIDE,
                step=MULTIPLE,
                optional=True,
                advanced=True,
                tooltip="Fixes the tiles' size; one alone is square. 0 lets the layout choose.",
            )
            for side in ("width", "height")
        ]
        return io.Schema(
            node_id="DAMVSRTileSampler",
            display_name="DAM-VSR Tile Sampler",
            category=CATEGORY,
            description="Sets how large frames are tiled. Without it the sampler chooses.",
            search_aliases=["tiled video", "low vram", "tile size"],
            inputs=[
                io.Combo.Input(
                    "layout",
                    list(presets.TILE_LAYOUTS),
                    tooltip="cheapest takes under half of official's arithmetic for HD.",
                ),
                inputs.memory(advanced=False),
                *sides,
            ],
            outputs=[wires.Tiles.Output(display_name="tiles")],
        )

    @classmethod
    def execute(
        cls,
        layout: presets.TileLayout,
        memory_gb: float = 0,
        tile_width: int = 0,
        tile_height: int = 0,
    ) -> io.NodeOutput:
        width, height = tile_width or tile_height, tile_height or tile_width
        size = (width, height) if width else None
        return io.NodeOutput(Tiling(layout, size, memory_gb or None))
