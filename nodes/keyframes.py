"""Keyframes, Keyframe Images, ISR Reference and Propagate."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from comfy_api.latest import Input, io
from spandrel import ImageModelDescriptor
from torch import Tensor

from ..damvsr_core.keyframes.plan import (
    STRIDE,
    WIDEST_SPACING,
    Keyframes,
    listed,
    parse_anchors,
    plan_keyframes,
)
from ..damvsr_core.keyframes.references import Enhancer, References, make_references
from ..damvsr_core.presets import PRESETS
from ..damvsr_core.sampling.cost import CPU_FLOPS, clip_flop
from ..damvsr_core.upscalers.single_image import ImageUpscaler
from ..jobs.propagate import propagate
from ..video_core.runtime import choices
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.limits import check_fits_in_memory
from . import inputs, wires
from .bridge.gallery import MOST_SHOWN, Previewed, gallery
from .bridge.host import HOST
from .bridge.loaded_images import mask_from, with_loaded_alpha
from .bridge.report import report, reported
from .bridge.sockets import from_any_socket, to_socket
from .bridge.wording import counted, time_text

PREVIEWS = 6
MOST_LISTED = 60
SPEEDS = (1e14, "a card that sustains 100 TFLOP/s"), (CPU_FLOPS, "eight CPU cores")


def _frames_input(tooltip: str) -> io.Input:
    return io.String.Input(
        "frames",
        default="",
        optional=True,
        tooltip=f"{tooltip}: numbers such as 0, 26, or all. Empty is the anchors, or all without.",
    )


def _upscaler_input(tooltip: str) -> io.Input:
    kinds = [io.UpscaleModel, wires.Upscaler]
    return io.MultiType.Input("upscale_model", kinds, optional=True, tooltip=tooltip)


def _enhancer(upscale_model: Any) -> Enhancer | None:
    if not isinstance(upscale_model, ImageModelDescriptor):
        return upscale_model
    HOST.adopt(upscale_model)
    return ImageUpscaler(upscale_model)


class Plan(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRKeyframes",
            display_name="DAM-VSR Keyframes",
            description="Plans a video's keyframes, at every cut and at most 13 frames apart.",
            search_aliases=["plan clips", "split video", "keyframe"],
            inputs=[
                io.Video.Input("video", tooltip="The video to restore or edit."),
                *inputs.size(),
                io.String.Input(
                    "anchors",
                    default="",
                    optional=True,
                    tooltip="Frames that must be keyframes, such as those you edit: 20, 75. "
                    "The word shots adds one to each shot that has none.",
                ),
                inputs.side("width", "height"),
                io.Int.Input(
                    "spacing",
                    default=STRIDE,
                    min=1,
                    max=WIDEST_SPACING,
                    optional=True,
                    advanced=True,
                    tooltip="The most frames from one keyframe to the next. Propagate takes any, "
                    f"and the sampler at most {STRIDE}.",
                ),
            ],
            outputs=[wires.Keyframes.Output(display_name="keyframes")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        video: Input.Video,
        scale: float,
        height: int = 0,
        anchors: str = "",
        width: int = 0,
        spacing: int = STRIDE,
    ) -> io.NodeOutput:
        source, size = from_any_socket(video), inputs.sizing(scale, height, width)
        plan = plan_keyframes(
            source, **size, anchors=parse_anchors(anchors, source), spacing=spacing
        )
        report().summary += _plan_in_words(plan)
        return io.NodeOutput(plan)


def _plan_in_words(plan: Keyframes) -> Iterator[str]:
    clips = sum(max(len(shot) - 1, 1) for shot in plan.by_shot)
    yield f"{counted(len(plan.indices), 'keyframe')}: {listed(plan.indices, MOST_LISTED)}"
    if plan.anchors:
        yield f"Anchors, in the order of their images: {listed(plan.anchors, MOST_LISTED)}"
    shots = counted(len(plan.by_shot), "shot")
    yield f"{counted(clips, 'clip')} in {shots}, to {plan.size[0]}x{plan.size[1]}"
    if plan.spacing <= STRIDE:
        flop = clips * clip_flop(plan.size, PRESETS["real-world"].sampling)
        speed, device = SPEEDS[HOST.device.type == "cpu"]
        yield (
            f"Sampling as real-world is about {flop / 1e15:,.1f} PFLOP: "
            f"{time_text(round(flop / speed))} on {device}"
        )


class Images(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRKeyframeImages",
            display_name="DAM-VSR Keyframe Images",
            description="The keyframes as an image batch, for any image nodes to enhance or edit.",
            search_aliases=["extract keyframes", "get frame", "video to images"],
            inputs=[
                wires.Keyframes.Input("keyframes", tooltip="The plan."),
                _frames_input("Which frames"),
                _upscaler_input(
                    "Gives the keyframes as ISR Reference would, at the result's size."
                ),
            ],
            outputs=[io.Image.Output(display_name="images")],
        )

    @classmethod
    @reported
    def execute(
        cls, keyframes: Keyframes, frames: str = "", upscale_model: Any = None
    ) -> io.NodeOutput:
        indices, upscaler = keyframes.selected(frames), _enhancer(upscale_model)
        size = keyframes.size if upscaler else (keyframes.video.width, keyframes.video.height)
        check_fits_in_memory(
            2 * len(indices) * 12 * math.prod(size),
            f"{len(indices)} keyframes",
            "wire an upscale model to ISR Reference, which generates them one at a time",
        )
        if upscaler:
            pictures = make_references(keyframes, None, upscaler).pictures(indices, HOST)
        else:
            pictures = keyframes.pictures(indices)
        images, shown = gallery(indices, pictures)
        return io.NodeOutput(torch.stack(images), ui=shown)


class Reference(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRISRReference",
            display_name="DAM-VSR ISR Reference",
            description="Gives keyframes their appearance: from an upscaler, your images, or both.",
            search_aliases=["reference frames", "edited keyframes", "image super resolution"],
            inputs=[
                wires.Keyframes.Input("keyframes", tooltip="The plan."),
                _upscaler_input("Generates each keyframe that has no image."),
                io.Image.Input(
                    "images", optional=True, tooltip="Enhanced or edited keyframes, of any size."
                ),
                _frames_input("Which frames the images are"),
                io.Int.Input(
                    "previews",
                    default=PREVIEWS,
                    min=0,
                    max=MOST_SHOWN,
                    optional=True,
                    advanced=True,
                    tooltip="How many keyframes to generate and show before the job starts.",
                ),
            ],
            outputs=[wires.References.Output(display_name="references")],
        )

    @classmethod
    @reported
    def execute(
        cls,
        keyframes: Keyframes,
        upscale_model: Any = None,
        images: Tensor | None = None,
        frames: str = "",
        previews: int = PREVIEWS,
    ) -> io.NodeOutput:
        pictures = {}
        if images is not None:
            indices = keyframes.selected(frames)
            if len(images) != len(indices):
                raise DamvsrError(
                    f"There are {len(images)} images for {len(indices)} keyframes "
                    f"({listed(indices)}): give one for each, or list the frames that they show "
                    "in this node's frames."
                )
            pictures = dict(zip(indices, with_loaded_alpha(images, "images"), strict=True))
        upscaler = _enhancer(upscale_model)
        references = make_references(keyframes, pictures, upscaler, HOST)
        if pictures:
            report().summary.append(f"Your images are frames {listed(list(pictures))}")
        generated = references.in_shot(references.keyframes.indices)[:previews]
        first = sorted({*generated, *sorted(pictures)[:previews]})
        references = Previewed(**vars(references), shown=frozenset(first if upscaler else ()))
        return io.NodeOutput(references, ui=gallery(first, references.pictures(first, HOST))[1])


class Propagate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRPropagate",
            display_name="DAM-VSR Propagate",
            description="Carries the references along the video's motion, without diffusion.",
            search_aliases=["ebsynth", "keyframe propagation", "draft", "deflicker upscale"],
            inputs=[
                wires.References.Input("references", tooltip="The same as the sampler takes."),
                inputs.mask(),
                io.Combo.Input(
                    "base",
                    list(choices.BASES),
                    tooltip="The upscale that shows where no reference sees a pixel.",
                ),
            ],
            outputs=[io.Video.Output(display_name="video")],
        )

    @classmethod
    @reported
    def execute(
        cls, references: References, base: choices.Base, mask: Input.Video | Tensor | None = None
    ) -> io.NodeOutput:
        return io.NodeOutput(to_socket(propagate(references, base, mask_from(mask), HOST)))
