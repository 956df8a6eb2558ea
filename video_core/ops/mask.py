"""Confining a change to a mask."""

from contextlib import closing
from dataclasses import replace
from itertools import repeat

import torch
from torch import Tensor
from torch.nn import functional as F

from ..runtime.errors import DamvsrError
from ..video import Frames, Video, check_video
from .resize import check_shape, resized

NOISE = 4 / 255
"""Compression leaves a mask's black and white about this far from 0 and 1."""


def confine(changed: Video, source: Video, mask: Video | None) -> Video:
    """`changed` where the mask is white, and exactly the source where it is black or transparent.

    The mask has one frame, or one for each of the source's, and may be of any size.
    """
    check_video(changed, source)
    if mask is None:
        return changed
    check_video(mask)
    untouched = resized(source, changed.width, changed.height)

    def share_of(frame: Tensor) -> Tensor:
        grey = frame[:3].mean(0, keepdim=True) * (frame[3:] if mask.alpha else 1)
        grey = ((grey - NOISE) / (1 - 2 * NOISE)).clamp(0, 1)
        size = changed.height, changed.width
        return F.interpolate(grey[None], size, mode="bilinear", antialias=True)[0]

    still = share_of(*mask.frames()) if len(mask) == 1 else None
    if still is not None and not still.any():
        raise DamvsrError("The mask is all black or transparent: paint white what is to change.")
    _check(mask, source)

    def read(start: int) -> Frames:
        with (
            closing(changed.frames(start)) as news,
            closing(untouched.frames(start)) as olds,
            closing(mask.frames(start)) as masks,
        ):
            shares = map(share_of, masks) if still is None else repeat(still)
            for new, old, share in zip(news, olds, shares, strict=False):
                yield torch.lerp(old, new, share)

    cache_key = ("confined", changed.cache_key, source.cache_key, mask.cache_key)
    return replace(changed, read=read, cache_key=cache_key).using(source, mask)


def _check(mask: Video, source: Video) -> None:
    if len(mask) not in (1, len(source)):
        raise DamvsrError(
            f"The mask has {len(mask)} frames and the video has {len(source)}: "
            "give one still mask, or one for every frame."
        )
    check_shape(mask.width, mask.height, source, "The mask")
