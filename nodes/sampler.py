"""Bidirectional Sampler and Clip Concatenator."""

from pathlib import Path
from typing import Any

import folder_paths
from comfy_api.latest import Input, io
from torch import Tensor

from ..damvsr_core import presets
from ..damvsr_core.keyframes.references import References
from ..damvsr_core.sampling.cache import ClipStore
from ..damvsr_core.sampling.tiles import Tiling
from ..video_core.ops.mask import confine
from . import inputs, wires
from .bridge.host import HOST
from .bridge.loaded_images import mask_from
from .bridge.report import report, reported
from .bridge.sockets import to_socket
from .bridge.wording import counted

SWITCH = {"preset": None, "on": True, "off": False}


class Sampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRBidirectionalSampler",
            display_name="DAM-VSR Bidirectional Sampler",
            description="Samples each clip from its references, following the ControlNet's video.",
            search_aliases=["restore video", "video diffusion upscale", "edit video", "restyle"],
            inputs=[
                wires.Model.Input("model", tooltip="From the model loader."),
                wires.References.Input("references", tooltip="They give the appearance."),
                wires.Control.Input("control", optional=True, tooltip="It gives the motion."),
                wires.Tiles.Input("tiles", optional=True, tooltip="Automatic when unwired."),
                io.Combo.Input(
                    "preset",
                    list(presets.PRESETS),
                    tooltip="real-world for damaged video, synthetic for clean, accelerated for "
                    "speed, edit to follow edited frames.",
                ),
                inputs.seed("Keep it fixed, and only the clips that you change are sampled again."),
                io.Float.Input(
                    "strength",
                    display_name="denoise",
                    default=0,
                    min=0,
                    max=1,
                    step=0.05,
                    optional=True,
                    tooltip="Less keeps more of the source. 0 is the preset's.",
                ),
                io.Int.Input(
                    "steps",
                    default=presets.Sampling.steps,
                    min=2,
                    max=presets.MOST_STEPS,
                    optional=True,
                    advanced=True,
                    tooltip="Of the whole schedule. Below a denoise of 1, only the last are run.",
                ),
                io.Float.Input(
                    "guidance",
                    display_name="cfg",
                    default=0,
                    min=0,
                    max=presets.MOST_GUIDANCE,
                    step=0.1,
                    optional=True,
                    advanced=True,
                    tooltip="CFG scale. 1 is none, and twice as fast; 0 is the preset's.",
                    **inputs.zero_or_from(1),
                ),
            ],
            outputs=[wires.Clips.Output(display_name="clips")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        model: Any,
        references: References,
        preset: str,
        seed: int,
        control: tuple[Any, ...] = (),
        tiles: Tiling | None = None,
        strength: float = 0,
        steps: int | None = None,
        guidance: float = 0,
    ) -> io.NodeOutput:
        from ..jobs.diffusion import sample

        settings = presets.preset_named(preset).changed(
            strength=strength or None, steps=steps, guidance=guidance or None
        )
        store = ClipStore(Path(folder_paths.get_system_user_directory("damvsr"), "clips"))
        clips = sample(model, references, control, settings, seed, tiles, store, HOST)
        sampling, (width, height) = settings.sampling, clips.grid.size
        report().summary += [
            f"{counted(len(clips.plan.clips), 'clip')}, each in "
            f"{counted(len(clips.grid.tiles), 'tile')} of {width}x{height}",
            f"{sampling.steps - sampling.first_step} of {sampling.steps} steps, "
            f"denoise {sampling.strength:g}, cfg {sampling.guidance:g}",
        ]
        return io.NodeOutput(clips)


class Concatenator(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        def choice(name: str, options: list[str], tooltip: str) -> io.Input:
            return io.Combo.Input(name, options, optional=True, tooltip=tooltip)

        return inputs.Schema(
            node_id="DAMVSRClipConcatenator",
            display_name="DAM-VSR Clip Concatenator",
            description="Decodes the clips and joins them, with the source's timing and audio.",
            search_aliases=["decode video", "join clips", "colour fix", "color fix"],
            inputs=[
                wires.Clips.Input("clips", tooltip="From the sampler."),
                inputs.mask(),
                choice(
                    "colour_fix",
                    ["preset", *presets.COLOUR_FIXES],
                    "Brings back the source's colours. Presets use wavelet, and edit none.",
                ),
                choice("sharpen", list(SWITCH), "An unsharp mask. Only real-world uses it."),
                choice("decoder_lora", list(SWITCH), "More faithful. Only synthetic uses it."),
            ],
            outputs=[io.Video.Output(display_name="video")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        clips: Any,
        mask: Input.Video | Tensor | None = None,
        colour_fix: str = "preset",
        sharpen: str = "preset",
        decoder_lora: str = "preset",
    ) -> io.NodeOutput:
        from ..damvsr_core.sampling.concatenate import concatenate

        settings = clips.preset.changed(
            colour_fix=None if colour_fix == "preset" else colour_fix,
            sharpen=SWITCH.get(sharpen),
            decoder_lora=SWITCH.get(decoder_lora),
        )
        video = confine(concatenate(clips, settings.finish), clips.source, mask_from(mask))
        return io.NodeOutput(to_socket(video))
