"""How the papers make a small video from a large one. Frames are (T, C, H, W) in 0-1."""

import torch
from torch import Tensor
from torch.nn import functional as F


def downscale(frames: Tensor, scale: int) -> Tensor:
    """MATLAB's bicubic, the "BI" of the papers: a = -0.5, antialiased, with mirrored edges."""
    margin = 2 * scale
    for axis in (-2, -1):
        first, last = frames.narrow(axis, 0, margin), frames.narrow(axis, -margin, margin)
        frames = torch.cat([first.flip(axis), frames, last.flip(axis)], axis)
    small = F.interpolate(frames, scale_factor=1 / scale, mode="bicubic", antialias=True)
    return small[..., 2:-2, 2:-2]


def decimate(frames: Tensor, scale: int) -> Tensor:
    """OpenCV's INTER_CUBIC, as EAVSR's loaders use it: a = -0.75, with no antialiasing."""
    return F.interpolate(frames, scale_factor=1 / scale, mode="bicubic")


def to_8_bits(frames: Tensor) -> Tensor:
    return frames.clamp(0, 1).mul_(255).round_().div_(255)
