"""Local means and neighbours in (N, C, H, W) fields."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.blur import blur
from ...video_core.ops.flow import halve
from ...video_core.ops.warp import stretch


def around(x: Tensor, distance: int) -> Tensor:
    """A batch of four: what lies that far above, below, left and right of each pixel."""
    padded = F.pad(x, (distance,) * 4, mode="replicate")
    height, width = x.shape[-2:]
    corners = ((0, distance), (2 * distance, distance), (distance, 0), (distance, 2 * distance))
    return torch.cat([padded[..., y : y + height, x : x + width] for y, x in corners])


def window(x: Tensor) -> Tensor:
    """The mean over some five pixels a side."""
    return stretch(blur(halve(x)), x.shape[-2:])


def energy(difference: Tensor) -> Tensor:
    return difference.square().mean(1, keepdim=True)


def contrast_of(view: Tensor) -> Tensor:
    """The local energy of its finest detail."""
    return window(energy(view - blur(blur(view))))


def spread(values: Tensor, weight: Tensor, halvings: int, doubt: float) -> Tensor:
    """A weighted local mean, which looks further afield wherever the weight is below `doubt`."""
    levels = [torch.cat([values * weight, weight], 1)]
    while max(levels[-1].shape[-2:]) > 1:
        levels.append(halve(levels[-1]))
    mean = levels[-1][:, :-1] / (levels[-1][:, -1:] + 1e-9)
    for level in map(blur, reversed(levels[halvings:-1])):
        mean = (level[:, :-1] + doubt * stretch(mean, level.shape[-2:])) / (level[:, -1:] + doubt)
    return stretch(mean, values.shape[-2:])
