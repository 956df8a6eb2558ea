"""The paper's target for real pairs (section 4.3): the truth, in the input's colours and place."""

import torch
from torch import Tensor, nn

from ...video_core.ops.downscale import downscale
from ...video_core.ops.warp import resize_flow, stretch, warp
from ..networks.layers import local_mean
from .recipe import Loss

RADIUS, EPSILON = 16, 1e-8
"""The released code's."""
FLAT = (2 / 255) ** 2


def guided_filter(guide: Tensor, source: Tensor) -> Tensor:
    """He et al., 2013: in each window, the multiple of the guide plus a constant that fits best.

    A source smaller than the guide is fitted at its own size (He and Sun, 2015).
    """
    size, scale = guide.shape[-2:], guide.shape[-2] // source.shape[-2]

    def mean(x: Tensor) -> Tensor:
        return local_mean(x, 2 * RADIUS // scale + 1)

    # In float32 the variance of a flat window is rounding error, far above epsilon.
    exact = torch.float32 if guide.device.type == "mps" else torch.float64
    x, y = (downscale(guide, scale) if scale > 1 else guide).to(exact), source.to(exact)
    mean_x, mean_y = mean(x), mean(y)
    variance = (mean(x * x) - mean_x**2).clamp(min=0)
    # Where a small guide is flat, the large one may still have detail, which is left as it is.
    epsilon, prior = (EPSILON, 0) if scale == 1 else (FLAT, FLAT)
    slope = (mean(x * y) - mean_x * mean_y + prior) / (variance + epsilon)
    slope, offset = (stretch(mean(c).float(), size) for c in (slope, mean_y - slope * mean_x))
    return slope * guide + offset


@torch.no_grad()
def aligned_target(
    small: Tensor, truth: Tensor, loss: Loss, flow: nn.Module | None
) -> tuple[Tensor, Tensor]:
    """From frames (N, 3, H, W): y^w, and the mask m of where it came from within the truth."""
    size, mask = truth.shape[-2:], torch.ones_like(truth[:, :1])
    with torch.autocast(truth.device.type, enabled=False):
        if loss.correct_colour and loss.keep_detail:
            truth = _roughly_coloured(truth, small)
        elif loss.correct_colour:
            truth = guided_filter(truth, stretch(small, size))  # eq. 14
        if flow is not None:
            offsets = flow(small, downscale(truth, size[0] // small.shape[-2]))  # eq. 15
            offsets = resize_flow(offsets, size)
            truth = warp(truth, offsets, repeat_border=True)  # eq. 16
            mask = (warp(mask, offsets) > 0.999).float()
        if loss.correct_colour and loss.keep_detail:
            truth = guided_filter(truth, small)
    return truth, mask


def _roughly_coloured(truth: Tensor, small: Tensor) -> Tensor:
    """The same mean in each channel, which is near enough for a flow to be found."""
    return truth + small.mean((2, 3), keepdim=True) - truth.mean((2, 3), keepdim=True)
