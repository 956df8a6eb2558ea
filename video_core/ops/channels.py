"""What a result's frame keeps of its source's channels."""

import torch
from torch import Tensor

from .resize import resize


def as_grey_as(original: Tensor, rgb: Tensor) -> Tensor:
    """Monochrome stays exactly so."""
    is_grey = (original[:2] == original[1:3]).all()
    if rgb.is_cpu and not is_grey:  # to ask another device would be to wait for it
        return rgb
    return torch.where(is_grey, rgb.mean(0), rgb)


def with_alpha_of(original: Tensor, rgb: Tensor) -> Tensor:
    if len(original) == 3:
        return rgb
    return torch.cat([rgb, resize(original[3:], rgb.shape[-1], rgb.shape[-2]).clamp(0, 1)])
