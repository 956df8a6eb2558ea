"""Optical flow without weights: (current, neighbour) RGB batches in, a flow out."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blur import blur
from .warp import resize_flow, stretch, warp

CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 1 << 16, 1 << 24
"""Frames share a call to the estimator, whose many steps are each too quick to fill a device."""


@torch.no_grad()
def flows_along(frames: Sequence[Tensor], estimator: nn.Module) -> Iterator[Tensor]:
    """From each batch of frames after the first to the one before it."""
    is_light = isinstance(estimator, LucasKanade) and not frames[0].is_cpu
    batch = max((GPU_BATCH_PIXELS if is_light else CPU_BATCH_PIXELS) // frames[0][:, 0].numel(), 1)
    batch = min(batch, max(len(frames) // 3, 1)) if is_light else batch  # within the plan's memory
    for start in range(0, len(frames) - 1, batch):
        run = list(frames[start : start + batch + 1])
        yield from estimator(torch.cat(run[1:]), torch.cat(run[:-1])).chunk(len(run) - 1)


class LucasKanade(nn.Module):
    """Dense, coarse-to-fine least squares on brightness.

    Each step solves for a window's whole flow rather than an update to it, which smooths the field
    and keeps the iteration stable.
    """

    COARSEST_SIDE = 8
    LEVELS = 5
    ITERATIONS = 2
    DAMPING = 2e-5
    """A window with less squared gradient than this keeps the coarser level's flow."""

    @torch.no_grad()
    def forward(self, current: Tensor, neighbour: Tensor) -> Tensor:
        grey = torch.stack([current.mean(1), neighbour.mean(1)], 1)
        pyramid = [blur(grey)]  # aliasing does not move with the scene
        while len(pyramid) < self.LEVELS and min(pyramid[-1].shape[-2:]) >= 2 * self.COARSEST_SIDE:
            pyramid.append(blur(halve(pyramid[-1])))
        flow = torch.zeros_like(pyramid[-1])
        for level in reversed(pyramid):
            flow = resize_flow(flow, level.shape[-2:])
            for _ in range(self.ITERATIONS):
                flow = self._step(level[:, :1], level[:, 1:], flow)
        return flow

    def _step(self, current: Tensor, neighbour: Tensor, flow: Tensor) -> Tensor:
        moved, inside = warp(torch.cat([neighbour, torch.ones_like(neighbour)], 1), flow).chunk(
            2, 1
        )
        moved = torch.addcmul(moved, 1 - inside, current)
        is_inside = inside > 0.999
        dx, dy = (slope.mul_(is_inside) for slope in gradients(current + moved))
        u, v = flow.chunk(2, 1)
        target = (current - moved).addcmul_(dx, u).addcmul_(dy, v)
        terms = [(dx * dx).add_(self.DAMPING), (dy * dy).add_(self.DAMPING), dx * dy]
        terms += [(d * target).add_(w, alpha=self.DAMPING) for d, w in ((dx, u), (dy, v))]
        solved = solve(*blur(blur(blur(halve(torch.cat(terms, 1))))).chunk(5, 1))
        return stretch(solved, flow.shape[-2:])


def gradients(both: Tensor) -> tuple[Tensor, Tensor]:
    """Across and down, of the mean of two images whose sum is given."""
    x = F.pad(both / 4, (1, 1, 1, 1), mode="replicate")
    return x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]


def solve(xx: Tensor, yy: Tensor, xy: Tensor, xt: Tensor, yt: Tensor) -> Tensor:
    """The flow from each window's 2x2 normal equations."""
    return torch.cat([yy * xt - xy * yt, xx * yt - xy * xt], 1) / (xx * yy - xy * xy)


def halve(x: Tensor) -> Tensor:
    return stretch(x, tuple(-(-side // 2) for side in x.shape[-2:]))
