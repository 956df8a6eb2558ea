"""Covering a length with pieces that fade into each other: tiles, and windows of time."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import numpy as np
import psutil
import torch
from torch import Tensor

from ..runtime.devices import CPU, upload
from ..runtime.errors import explained

SHARE_OF_FREE_MEMORY = 0.7


@dataclass(frozen=True)
class Span:
    KEY = "Span start stop fade_in fade_out"
    start: int
    stop: int
    fade_in: int = 0
    fade_out: int = 0
    """How much it shares with the span before it, and with the one after."""

    def __len__(self) -> int:
        return self.stop - self.start

    def scaled(self, factor: int) -> "Span":
        return Span(*(factor * n for n in (self.start, self.stop, self.fade_in, self.fade_out)))

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    def weights(self) -> Tensor:
        """Its share of each position. Over a cover, the shares add up to 1."""
        flat = torch.ones(len(self) - self.fade_in - self.fade_out)
        return torch.cat([fade(self.fade_in), flat, 1 - fade(self.fade_out)])


Tile = tuple[Span, Span]
"""Rows and columns."""


def fade(length: int) -> Tensor:
    return torch.tensor([fade_at(index, length) for index in range(length)])


def fade_at(index: int, length: int) -> float:
    """From 0 to 1. It starts flat, because a piece is least sure of itself at its very edge."""
    x = (index + 0.5) / length
    return x * x * (3 - 2 * x)


def cover(whole: range, longest: int, overlap: int) -> list[Span]:
    """The fewest spans, of nearly equal length. `longest` must be at least three overlaps."""
    if longest < 3 * overlap:
        raise ValueError("three spans would meet")
    stretch = len(whole) - overlap
    count = max(-(-stretch // (longest - overlap)), 1)
    return [
        Span(
            whole.start + stretch * index // count,
            whole.start + stretch * (index + 1) // count + overlap,
            overlap * (index > 0),
            overlap * (index < count - 1),
        )
        for index in range(count)
    ]


def crop(whole: Tensor, tile: Tile, scale: int = 1) -> Tensor:
    return whole[..., tile[0].scaled(scale).slice, tile[1].scaled(scale).slice]


class Blend:
    """The weighted mean of tiles (N, ..., h, w), each `scale` times the size of its spans."""

    def __init__(self, shape: tuple[int, ...], scale: int = 1, device: torch.device = CPU) -> None:
        self.sum = _zeros(*shape) if device == CPU else torch.zeros(shape, device=device)
        self.weight, self.scale = torch.zeros(shape[-2:], device=device), scale

    def add(self, tile: Tile, values: Iterable[Tensor]) -> None:
        """The N values, on the blend's device, may come one at a time."""
        device = self.weight.device
        weight = torch.outer(*(upload(span.scaled(self.scale).weights(), device) for span in tile))
        for whole, part in zip(crop(self.sum, tile, self.scale), values, strict=True):
            whole.addcmul_(part, weight)
        crop(self.weight, tile, self.scale).add_(weight)

    def mean(self) -> Tensor:
        return self.sum.div_(self.weight)


def _zeros(*shape: int) -> Tensor:
    """A window of 8K frames is 12 GB, so one that will not fit lives in a mapped file."""
    if (size := 4 * prod(shape)) <= SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available:
        return torch.zeros(shape)
    with (
        explained("keep a window of frames in the temporary folder"),
        tempfile.TemporaryFile() as file,
    ):
        block = bytes(1 << 24)
        for _ in range(0, size, len(block)):  # a full disk fails here, not as a crash in the map
            file.write(block)
        file.flush()
        return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=shape))
