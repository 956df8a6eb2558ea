"""What a player does to a decoded frame: its crop, colour profile, turn and pixel aspect."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import sqrt

import av
import numpy as np
import torch
from av.sidedata.sidedata import Type as SideData
from torch import Tensor
from torch.nn import functional as F

from ..media.headers import Crop
from ..media.icc import from_linear, from_profile
from ..media.pixels import ToTensor
from ..ops.resize import resize

SAME_SHAPE = 1.03
"""Ratio of aspects. Standard definition's 720 columns are 2.3% wider than its 4:3 or 16:9."""


@dataclass(frozen=True)
class Orientation:
    KEY = "Orientation transpose flips"
    transpose: bool = False
    flips: tuple[int, ...] = ()
    """The axes of (C, H, W) to flip, after any transposition."""

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation | None":
        matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
        if matrix is None:
            return None
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        transpose = abs(b) > abs(a)
        across, down = (c, b) if transpose else (a, d)
        return cls(transpose, tuple(axis for axis, sign in ((2, across), (1, down)) if sign < 0))

    def upright(self, pixels: Tensor) -> Tensor:
        pixels = pixels.transpose(1, 2) if self.transpose else pixels
        return pixels.flip(self.flips) if self.flips else pixels

    def turned(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transpose else (width, height)


@dataclass(frozen=True)
class Shape:
    """Of an upright frame."""

    KEY = "Shape width height pixel_aspect"
    width: int
    height: int
    pixel_aspect: Fraction

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def aspect(self) -> Fraction:
        return self.width * self.pixel_aspect / self.height

    def is_like(self, other: "Shape") -> bool:
        return 1 / SAME_SHAPE < self.aspect / other.aspect < SAME_SHAPE

    def size_within(self, canvas: "Shape") -> tuple[int, int]:
        """The canvas's pixels that it covers, undistorted and as large as it fits."""
        wider = 1 if self.is_like(canvas) else self.aspect / canvas.aspect
        sides = canvas.width * min(wider, 1), canvas.height / max(wider, 1)
        return max(round(sides[0]), 1), max(round(sides[1]), 1)


@dataclass(frozen=True)
class Presentation:
    """How one stored frame is to be shown."""

    KEY = "Presentation size pixel_aspect orientation crop profile is_linear"
    size: tuple[int, int]
    pixel_aspect: Fraction = Fraction(1)
    orientation: Orientation = field(default_factory=Orientation)
    crop: Crop | None = None
    profile: bytes = b""
    """An ICC profile other than sRGB."""
    is_linear: bool = False

    @cached_property
    def shape(self) -> Shape:
        size = (len(self.crop.columns), len(self.crop.rows)) if self.crop else self.size
        aspect = 1 / self.pixel_aspect if self.orientation.transpose else self.pixel_aspect
        return Shape(*self.orientation.turned(*size), aspect)

    @property
    def is_recoloured(self) -> bool:
        return bool(self.profile) or self.is_linear


def canvas_for(frames: Counter[Shape]) -> Shape:
    """The shape that most frames have, with as many pixels as the largest frame of any shape."""
    kinds: dict[Shape, int] = {}  # each by its largest member
    for shape in sorted(frames, key=lambda shape: -shape.area):
        kind = next(filter(shape.is_like, kinds), shape)
        kinds[kind] = kinds.get(kind, 0) + frames[shape]
    usual = max(kinds, key=kinds.__getitem__)
    growth = sqrt(max(shape.area for shape in kinds) / usual.area)
    return Shape(round(usual.width * growth), round(usual.height * growth), usual.pixel_aspect)


class Presenter:
    """Decoded frames as upright float32 (3 or 4, H, W) on a canvas, between bars if need be."""

    def __init__(self, canvas: Shape, alpha: bool, device: torch.device) -> None:
        self.canvas, self.to_tensor = canvas, ToTensor(alpha, device)

    def __call__(self, frame: av.VideoFrame, presentation: Presentation) -> Tensor:
        width, height = presentation.shape.size_within(self.canvas)
        stored = presentation.orientation.turned(width, height)
        if crop := presentation.crop:
            pixels = self.to_tensor(frame, crop.size)
            pixels = pixels[
                :, crop.rows.start : crop.rows.stop, crop.columns.start : crop.columns.stop
            ]
            pixels = resize(pixels, *stored).clamp(0, 1)
        else:
            pixels = self.to_tensor(frame, stored)
        if presentation.is_linear:
            pixels = from_linear(pixels)
        elif presentation.profile:
            pixels = from_profile(pixels.cpu(), presentation.profile).to(pixels.device)
        pixels = presentation.orientation.upright(pixels)
        across, down = self.canvas.width - width, self.canvas.height - height
        bars = across // 2, across - across // 2, down // 2, down - down // 2
        return F.pad(pixels, bars) if any(bars) else pixels
