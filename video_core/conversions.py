"""The plain values that callers give the library, in the forms that it computes with."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .runtime.errors import DamvsrError

WHITE = {torch.bool: 1, torch.uint8: 255, torch.uint16: 65535}
"""For each type of integer pixel."""
FASTEST_RATE = 90000
LONGEST_DENOMINATOR = 1_000_000


def frame_rate(rate: Any) -> Fraction:
    """From a number, or text such as 24000/1001. A float becomes the ratio that it stands for."""
    try:
        exact = Fraction(str(rate))
    except (ValueError, ZeroDivisionError):
        exact = Fraction(0)
    if not Fraction(1, FASTEST_RATE) <= exact <= FASTEST_RATE:
        raise DamvsrError(
            f"The frame rate must be positive and at most {FASTEST_RATE}, such as 25 or "
            f"24000/1001, not '{rate}'."
        )
    # FFmpeg holds each half of a ratio in 32 bits.
    if exact.denominator <= LONGEST_DENOMINATOR and exact.numerator < 1 << 31:
        return exact
    return exact.limit_denominator(1001) if exact >= 1 else 1 / (1 / exact).limit_denominator(1001)


def pixel_tensor(pixels: Any, what: str) -> Tensor:
    """From a tensor, an array, a Pillow image or a list of those, sharing memory where it can."""
    try:
        if isinstance(pixels, list | tuple) and pixels and isinstance(pixels[0], Tensor):
            pixels = torch.stack(pixels)
        elif not isinstance(pixels, Tensor):
            pixels = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DamvsrError(
            f"{what} must be a tensor or an array of pixels, not this {type(pixels).__name__}."
        ) from error
    if not pixels.is_floating_point() and pixels.dtype not in WHITE:
        raise DamvsrError(f"{what} must hold floats in 0-1, uint8 or uint16, not {pixels.dtype}.")
    return pixels.detach()


def is_finite(pixels: Tensor) -> bool:
    # Summing is several times as fast as testing each value, and overflows only on absurd ones.
    return bool(pixels.sum(dtype=torch.float32).isfinite())


def float_pixels(pixels: Tensor) -> Tensor:
    """As finite float32 on the CPU: a model would spread one NaN over every frame of a shot."""
    if pixels.dtype in WHITE:
        return pixels.cpu().float() / WHITE[pixels.dtype]
    if is_finite(pixels := pixels.cpu().float()):
        return pixels
    # In a picture infinity is white; in a map of distances, as far as anything else.
    highest = max(float(pixels.nan_to_num(0, 0, 0).max()), 1)
    return pixels.nan_to_num(0, highest, 0)
