"""States whose channels are the phases of a finer image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.warp import pixel_grid, sample, to_grid, warp
from ...video_core.runtime.devices import constant
from .layers import local_mean


def as_subpixels(x: Tensor, factor: int) -> Tensor:
    """A pixel shuffle as a view: (N, C, H, factor, W, factor)."""
    return x.unflatten(1, (-1, factor, factor)).permute(0, 1, 4, 2, 5, 3)


@constant
def _row_weights(height: int, factor: int) -> Tensor:
    """(H, factor, 5): what each row of the result takes from the rows around its own."""
    # Each of these columns holds every fifth row, and a result lies within reach of one of them.
    rows = torch.arange(-2, height + 2) % 5
    combs = F.one_hot(rows[2:-2], 5).float()[None, None]
    shares = F.interpolate(combs, (height * factor, 5), mode="bicubic", antialias=True)
    taps = rows.unfold(0, 5, 1)[:, None].expand(-1, factor, -1)
    return shares.view(height, factor, 5).gather(2, taps)


def bicubic(x: Tensor, factor: int) -> Tensor:
    """PyTorch's antialiased upscale, whose kernel (a = -0.5) keeps a ramp straight.

    On a CPU its pass down the columns is slow, and is done here on whole rows.
    """
    count, channels, height, width = x.shape
    size = height * (1 if x.is_cpu else factor), width * factor
    wide = F.interpolate(x.contiguous(), size, mode="bicubic", antialias=True)
    if not x.is_cpu:
        return wide
    weights = _row_weights(x, height, factor)
    padded = F.pad(wide, (0, 0, 2, 2))[:, :, :, None]
    result = padded[:, :, :height] * weights[..., :1]
    for tap in range(1, 5):
        result.addcmul_(padded[:, :, tap : tap + height], weights[..., tap, None])
    return result.view(count, channels, height * factor, -1)


def with_detail(frame: Tensor, phases: Tensor, scale: int, side: int) -> Tensor:
    """The frame's bicubic upscale plus the phases, less their mean over squares of that side.

    Detail has no mean: what a network adds over a wide area would be a colour cast. The skip and
    the sum are float32, so the frame's own levels are never rounded.
    """
    phases = phases.float() if phases.is_cpu else phases  # a CPU is slow on mixed types
    means = phases.permute(0, 2, 3, 1).unflatten(3, (3, -1)).mean(4, dtype=torch.float32)
    means = means.permute(0, 3, 1, 2)
    skip = bicubic(frame.contiguous() - local_mean(means.contiguous(), side), scale)
    detail = as_subpixels(phases, scale)
    return skip.view(detail.shape).add_(detail).view(skip.shape)


def warp_subpixels(state: Tensor, flow: Tensor, subpixels: int) -> Tensor:
    """Warp a state whose channels are the phases of an image `subpixels` times finer.

    Interpolating at the frame's own resolution blurs away the very detail that propagation is
    meant to gather.
    """
    if subpixels == 1:
        return warp(state, flow)
    count, channels, height, width = state.shape
    planes = channels // subpixels**2
    fine = flow.float().new_empty(count, planes, height + 2, subpixels, width, subpixels)
    fine[:, :, :: height + 1].zero_()
    fine[:, :, 1:-1].copy_(as_subpixels(state, subpixels))
    # A pixel's phases move together, so its rows can be channels that share their positions.
    rows = fine.view(count * planes, -1, width * subpixels).unfold(1, subpixels, 1).movedim(3, 1)
    first, across, down = _phase_grid(flow, *rows.shape[-2:], subpixels)
    x, y = (flow + pixel_grid(flow)).reshape(count, 2, -1, 1).unbind(1)
    grid = torch.addcmul(first, x, across).addcmul_(y, down).view(count, 1, height, -1, 2)
    moved = sample(rows, grid.expand(-1, planes, -1, -1, -1).flatten(0, 1))
    moved = moved.view(count, -1, height * width, subpixels).transpose(1, 2)
    moved = moved.to(state.dtype, memory_format=torch.contiguous_format)
    return moved.reshape(count, height, width, channels).permute(0, 3, 1, 2)


@constant
def _phase_grid(height: int, width: int, subpixels: int) -> Tensor:
    """The first pixel's top row as (x, y) pairs, then a pixel's step across and its step down.

    They are for a fine image of that size, which begins with a pixel's height of padding.
    """
    top = torch.stack([torch.arange(subpixels), torch.full((subpixels,), subpixels)]).float()
    first = to_grid(top[None, :, None], torch.empty(1).expand(height, width)).view(1, -1)
    steps = torch.diag(torch.tensor([2 / width, 2 / height])) * subpixels
    return torch.cat([first, steps.repeat(1, subpixels)])
