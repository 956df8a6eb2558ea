"""Sizes that are refused before any work starts."""

import psutil

from .errors import DamvsrError

LONGEST_INPUT_SIDE = 8192
LONGEST_OUTPUT_SIDE = 16384
MOST_OUTPUT_PIXELS = 15360 * 8640


def check_input_size(width: int, height: int, name: str) -> None:
    if max(width, height) > LONGEST_INPUT_SIDE:
        raise DamvsrError(
            f"{name} is {width}x{height}, and the limit is {LONGEST_INPUT_SIDE} pixels a side."
        )


def check_output_size(width: int, height: int) -> None:
    if max(width, height) > LONGEST_OUTPUT_SIDE or width * height > MOST_OUTPUT_PIXELS:
        raise DamvsrError(
            f"The result would be {width}x{height}, and the limit is {LONGEST_OUTPUT_SIDE} pixels "
            "a side and the area of 15360x8640: choose a smaller scale."
        )


def check_fits_in_memory(
    size: int, what: str, instead: str = "keep them as a video, which can be any length"
) -> None:
    if size > (free := psutil.virtual_memory().available):
        raise DamvsrError(
            f"{what} need {size / 1e9:.1f} GB as images and {free / 1e9:.1f} GB is free: {instead}."
        )
