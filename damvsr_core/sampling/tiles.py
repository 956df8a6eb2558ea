"""Dividing a frame into tiles of about the size that the UNet was trained on."""

import math
import random
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.blur import mirrored
from ...video_core.ops.tiles import Span, Tile
from ...video_core.runtime.errors import DamvsrError, check_choice
from ...video_core.runtime.memory import check_budget
from ..networks.autoencoder import DOWNSCALE
from ..presets import TILE_LAYOUTS, TileLayout

MULTIPLE = 64
"""The VAE halves a tile three times, and the UNet three more."""
OVERLAP = 64
LONGEST_SIDE = 2048
AREAS = (1.25, 1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.12)
"""The largest tile, as a share of the training area. Only a lack of memory goes past the first."""
SMALLEST_AREA = 0.6
WIDEST = 2.1
ATTENTION_SHARE = 0.21
"""Of the arithmetic at the training area. It grows with the area's square."""
OFFICIAL_SIZE = (1024, 576)
OFFICIAL_WORTH = 1.15
"""The only shape with evidence behind it may cost this many times as much as the cheapest."""


@dataclass(frozen=True)
class Tiling:
    """What the user asks of the tiles."""

    layout: TileLayout = "cheapest"
    size: tuple[int, int] | None = None
    """A tile's width and height, in place of the layout's own choice."""
    memory: float | None = None
    """Gigabytes of the device to stay within, in place of all that it has."""

    def __post_init__(self) -> None:
        check_choice("The tile layout", self.layout, TILE_LAYOUTS)
        if any(side % MULTIPLE or not 0 < side <= LONGEST_SIDE for side in self.size or ()):
            raise DamvsrError(
                f"A tile's sides must be multiples of {MULTIPLE} up to {LONGEST_SIDE}, "
                f"not {'x'.join(map(str, self.size or ()))}."
            )
        check_budget(self.memory)

    def grid(self, frame: tuple[int, int], training_area: int, largest: float) -> "TileGrid":
        """With tiles of at most `largest` times the training area, if it is free to choose."""
        if self.layout == "official":
            return TileGrid(frame, self.size or OFFICIAL_SIZE, is_official=True)
        if self.size:
            return TileGrid(frame, self.size)
        sides = range(MULTIPLE, LONGEST_SIDE + 1, MULTIPLE)
        grids = [
            TileGrid(frame, size)
            for size in product(sides, sides)
            if max(size) <= WIDEST * min(size)
            and all(
                side > OVERLAP or side >= whole for side, whole in zip(size, frame, strict=True)
            )
        ]
        smallest = training_area * min(SMALLEST_AREA, largest * SMALLEST_AREA)

        def demerits(grid: TileGrid) -> tuple[float, ...]:
            area, (width, height) = math.prod(grid.size), grid.size
            excess, lack = max(area / training_area - largest, 0), max(smallest - area, 0)
            return excess, lack, grid.cost(training_area), height - width

        cheapest, trained = min(grids, key=demerits), TileGrid(frame, OFFICIAL_SIZE)
        fits = largest >= 1 and training_area == math.prod(OFFICIAL_SIZE)
        is_worth = trained.cost(training_area) <= OFFICIAL_WORTH * cheapest.cost(training_area)
        return trained if fits and is_worth else cheapest


@dataclass(frozen=True)
class TileGrid:
    KEY = "Cover frame size is_official"
    frame: tuple[int, int]
    size: tuple[int, int]
    """Of the frame and of every tile: width and height in pixels."""
    is_official: bool = False
    """Fixed strides, black padding, plain averages, and tiles that move between predictions."""

    @property
    def canvas(self) -> tuple[int, int]:
        """The frame, padded to whole latents and to at least one tile."""
        width, height = (
            max(-(-side // DOWNSCALE) * DOWNSCALE, tile)
            for side, tile in zip(self.frame, self.size, strict=True)
        )
        return width, height

    @property
    def counts(self) -> list[int]:
        sides = zip(self.canvas, self.size, strict=True)
        return [math.ceil((whole - side) / self._stride(side)) + 1 for whole, side in sides]

    def cost(self, training_area: int) -> float:
        """Its arithmetic, in tiles of that area."""
        share = math.prod(self.size) / training_area
        return math.prod(self.counts) * share * (1 - ATTENTION_SHARE * (1 - share))

    def _stride(self, side: int) -> int:
        return side * 3 // 4 if self.is_official else max(side - OVERLAP, side // 2)

    @cached_property
    def tiles(self) -> list[Tile]:
        columns, rows = map(self._spans, self.canvas, self.size, self.counts)
        return list(product(rows, columns))

    def _spans(self, whole: int, side: int, count: int) -> list[Span]:
        room, length = (whole - side) // DOWNSCALE, side // DOWNSCALE
        step = self._stride(side) // DOWNSCALE if self.is_official else room / max(count - 1, 1)
        starts = [min(round(index * step), room) for index in range(count)]
        fades = [0, *(min(a + length - b, length // 2) for a, b in pairwise(starts)), 0]
        return [Span(start, start + length, *fades[n : n + 2]) for n, start in enumerate(starts)]

    def tiles_for_prediction(self, rng: random.Random) -> list[Tile]:
        """Plain averages leave seams, which the release hides by moving its inner tiles about."""
        if not self.is_official:
            return self.tiles

        def moved(span: Span, whole: int) -> Span:
            reach = len(span) // 16 * bool(span.fade_in and span.fade_out)
            shift = min(rng.randint(-reach, reach), whole // DOWNSCALE - span.stop)
            return Span(span.start + shift, span.stop + shift)

        width, height = self.canvas
        return [(moved(rows, height), moved(columns, width)) for rows, columns in self.tiles]

    def padded(self, pixels: Tensor) -> Tensor:
        """From (..., H, W) in 0-1 at the frame's size to the canvas's."""
        right, bottom = (whole - side for whole, side in zip(self.canvas, self.frame, strict=True))
        if self.is_official:
            return F.pad(pixels, (0, right, 0, bottom))
        return mirrored(mirrored(pixels, -1, 0, right), -2, 0, bottom)
