"""Signs of a damaged result that need no truth. Frames are (3, H, W) in 0-1."""

import math

from torch import Tensor

from ..ops.blur import blur
from ..ops.resize import resize
from .fidelity import patch_errors

FAINTEST = 0.25 / 255
"""Detail this faint is rounding, and a change in it is no pulse."""


def stray(result: Tensor, source: Tensor) -> float:
    """The worst patch's RMS distance from a bicubic upscale of the source, in 8-bit levels."""
    plain = resize(source, result.shape[-1], result.shape[-2]).clamp(0, 1)
    return float(patch_errors(result, plain).max())


def sharpness(frame: Tensor) -> float:
    """The logarithm of the RMS of its finest detail."""
    detail = frame - blur(frame[None])[0]
    return math.log(float(detail.square().mean().sqrt()) + FAINTEST)


def pulse(change: float, in_source: float) -> float:
    """A change in `sharpness` as a percentage, less as much of it as the source shares."""
    low, high = sorted((0, in_source))
    return 100 * math.expm1(max(change - high, low - change, 0))
