"""What several nodes have in common."""

from functools import partial
from typing import Any

from comfy_api.latest import io

from ..damvsr_core import presets
from ..video_core.ops.resize import LOWEST
from ..video_core.runtime import choices
from ..video_core.runtime.limits import LONGEST_OUTPUT_SIDE

CATEGORY = "video/damvsr"
Schema = partial(io.Schema, category=CATEGORY, has_intermediate_output=True)
"""The flag makes ComfyUI repeat a cached node's report, on the page and in /history."""


def zero_or_from(least: float) -> dict[str, Any]:
    """For a number whose 0 is automatic: the page skips the values between."""
    return {"extra_dict": {"least": least}}


def side(name: str, other: str) -> io.Input:
    return io.Int.Input(
        name,
        default=0,
        min=0,
        max=LONGEST_OUTPUT_SIDE,
        optional=True,
        tooltip=f"The result's {name}, in place of the scale; with a {other}, a box to fit. "
        "0 is none.",
        **zero_or_from(LOWEST),
    )


def sizing(scale: float, height: int, width: int) -> dict[str, Any]:
    """The three widgets, as the library takes them."""
    sides = {"height": height or None, "width": width or None}
    return {"scale": None if height or width else scale, **sides}


def size() -> list[io.Input]:
    return [
        io.Float.Input(
            "scale",
            default=choices.DEFAULT_SCALE,
            min=choices.SMALLEST_SCALE,
            max=choices.LARGEST_SCALE,
            step=0.05,
            round=0.001,
            tooltip="How many times larger each side becomes.",
        ),
        side("height", "width"),
    ]


def memory(advanced: bool) -> io.Input:
    return io.Float.Input(
        "memory_gb",
        default=0,
        min=0,
        max=1024,
        step=0.5,
        optional=True,
        advanced=advanced,
        tooltip="Device memory that tiles may take; 0 is a share of the total.",
    )


def seed(tooltip: str) -> io.Input:
    fixed = io.ControlAfterGenerate.fixed
    return io.Int.Input(
        "seed", default=0, min=0, max=2**64 - 1, control_after_generate=fixed, tooltip=tooltip
    )


def precision() -> io.Input:
    return io.Combo.Input(
        "precision",
        list(presets.PRECISIONS),
        optional=True,
        advanced=True,
        tooltip="For the diffusion networks: auto is fp16 on a GPU and fp32 on a CPU.",
    )


def mask() -> io.Input:
    return io.MultiType.Input(
        "mask",
        [io.Mask, io.Image, io.Video],
        optional=True,
        tooltip="Only what is white changes. One mask for the whole video, or one for each frame.",
    )
