"""Holding an edit's colours steady along a chain of clips, each of which copies the one before.

An edit's tint is how far it moves the source's dark half and its bright half. Medians measure it,
so an edited object that leaves the picture does not leave its colour behind.
"""

import torch
from torch import Tensor

from ...video_core.ops.resize import resize

SIDE = 96
LARGEST_GAIN = 0.2
FLAT = 0.05
"""Between halves that are closer than this, a change of contrast cannot be told from noise."""


def tint(picture: Tensor, source: Tensor) -> Tensor:
    """(2, 3), for RGB frames of any size."""
    return _medians(picture, source)[1]


def correction(picture: Tensor, source: Tensor, wanted_tint: Tensor) -> Tensor:
    """The gain and the offset, (2, 3), whose addition gives the picture that tint."""
    levels, found = _medians(picture, source)
    error, gap = wanted_tint - found, levels[1] - levels[0]
    gain = ((error[1] - error[0]) * gap / (gap**2 + FLAT**2)).clamp(-LARGEST_GAIN, LARGEST_GAIN)
    return torch.stack([gain, (error - gain * levels).mean(0)])


def corrected(picture: Tensor, correction: Tensor) -> Tensor:
    gain, offset = correction.view(2, 3, 1, 1)
    return (picture * (1 + gain) + offset).clamp_(0, 1)


def _medians(picture: Tensor, source: Tensor) -> Tensor:
    """Of the picture, and of its difference from the source: (2, 2 halves, 3)."""
    picture, source = (resize(frame[:3], SIDE, SIDE).flatten(1) for frame in (picture, source))
    both = torch.stack([picture, picture - source])[..., source.mean(0).argsort(stable=True)]
    return both.unflatten(-1, (2, -1)).median(-1).values.mT
