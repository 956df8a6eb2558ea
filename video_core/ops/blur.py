"""Separable blurs of (..., H, W)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def gaussian_blur(image: Tensor, sigmas: Sequence[float], radii: Sequence[int]) -> Tensor:
    """Both are given down, then across. The edges are mirrored."""
    for axis, sigma, radius in zip((-2, -1), sigmas, radii, strict=True):
        taps = [math.exp(-0.5 * (n / sigma) ** 2) for n in range(-radius, radius + 1)]
        image = _filtered(mirrored(image, axis, radius, radius), axis, taps)
    return image


def blur(x: Tensor, dilation: int = 1) -> Tensor:
    """The 3x3 binomial filter, with its taps that far apart. The edges are repeated."""
    one, two = dilation, 2 * dilation
    x = F.pad(x, (one,) * 4, mode="replicate")
    if dilation == 1 and not x.is_cpu:  # fewer kernels, which a CPU runs more slowly
        return F.avg_pool2d(F.avg_pool2d(x, 2, 1), 2, 1)
    x = torch.add(x[..., two:] + x[..., :-two], x[..., one:-one], alpha=2)
    return torch.add(x[..., two:, :] + x[..., :-two, :], x[..., one:-one, :], alpha=2).mul_(1 / 16)


def mirrored(image: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Padded with its reflections, which unlike PyTorch's may be longer than the image."""
    if not before and not after:
        return image
    places = torch.arange(-before, image.shape[axis] + after, device=image.device)
    return image.index_select(axis, reflected(places, image.shape[axis]))


def reflected(places: Tensor, length: int) -> Tensor:
    """Where each place lies in a line of that length that is mirrored without end."""
    last = length - 1
    return last - (last - places % max(2 * last, 1)).abs()


def _filtered(padded: Tensor, axis: int, taps: Sequence[float]) -> Tensor:
    length = padded.shape[axis] - len(taps) + 1
    total = padded.narrow(axis, 0, length) * (taps[0] / sum(taps))
    for index, tap in enumerate(taps[1:], 1):
        total.add_(padded.narrow(axis, index, length), alpha=tap / sum(taps))
    return total
