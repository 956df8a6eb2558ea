"""Upscaling a frame in tiles that fade into each other."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ...video_core.ops.blur import reflected
from ...video_core.ops.tiles import Blend, Span, cover
from ...video_core.runtime.host import Host


@dataclass(frozen=True)
class Tiles:
    """Lengths are in the frame's pixels."""

    KEY = "Tiles scale side overlap multiple"
    scale: int
    side: int
    overlap: int
    multiple: int = 1
    """Of the sides that the model takes. Tiles grow to it into the frame, or its mirror image."""

    def largest_area(self, frame: Tensor) -> int:
        height, width = (self._grown(min(side, self.side)) for side in frame.shape[-2:])
        return height * width

    def upscaled(self, frame: Tensor, generate: Callable[[Tensor], Tensor], host: Host) -> Tensor:
        """(3, H, W) on the CPU. `generate` upscales one tile, (1, 3, h, w) on the host's device."""
        height, width = frame.shape[-2:]
        blend = Blend((3, height * self.scale, width * self.scale), self.scale)
        spans = (cover(range(side), self.side, self.overlap) for side in (height, width))
        for rows, columns in product(*spans):
            (ys, top), (xs, left) = self._seen(rows, height), self._seen(columns, width)
            with host.interruptible():  # one tile can take minutes on a CPU
                generated = generate(frame[None, :, ys[:, None], xs].to(host.device))[0].cpu()
            down, across = self.scale * len(rows), self.scale * len(columns)
            blend.add((rows, columns), generated[:, top : top + down, left : left + across])
        return blend.mean()

    def _grown(self, length: int) -> int:
        return length + -length % self.multiple

    def _seen(self, span: Span, side: int) -> tuple[Tensor, int]:
        """The positions that the model sees for a span, and where the span starts in its result."""
        length = self._grown(len(span))
        start = max(min(span.start - (length - len(span)) // 2, side - length), 0)
        positions = reflected(torch.arange(start, start + length), side)
        return positions, (span.start - start) * self.scale
