"""The values that settings can take, importable without PyTorch so that `--help` is instant."""

from typing import Literal, get_args

DEFAULT_SCALE, SMALLEST_SCALE, LARGEST_SCALE = 2, 1, 8
DEFAULT_STEADINESS = 0.5
BIT_DEPTHS = (8, 10, 16)

Base = Literal["eavsr", "bicubic"]
BASES: tuple[Base, ...] = get_args(Base)

Deinterlace = Literal["auto", "off", "tff", "bff", "telecine"]
DEINTERLACE_CHOICES: tuple[Deinterlace, ...] = get_args(Deinterlace)
DeinterlaceRate = Literal["field", "frame"]
DEINTERLACE_RATES: tuple[DeinterlaceRate, ...] = get_args(DeinterlaceRate)

Layout = Literal["wipe", "side-by-side"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)

Precision = Literal["auto", "fp32", "bf16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

Quality = Literal["draft", "standard", "high", "master"]
QUALITIES: tuple[Quality, ...] = get_args(Quality)
Bundled = Literal["default", "faithful"]
BUNDLED_MODELS: tuple[Bundled, ...] = get_args(Bundled)
