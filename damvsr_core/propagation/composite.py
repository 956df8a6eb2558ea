"""Compositing one frame from its base and the references on each side. Images are (1, 3, H, W)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...video_core.ops.resize import resize
from ...video_core.ops.warp import resize_flow, stretch, warp
from .denoising import detail_of, noise_in, noise_levels
from .recolouring import colour_table, recoloured
from .tracking import Track

PREFERENCE = 5.0
"""How strongly the side that agrees better with the frame is preferred."""
BRIGHTEST = 2.0
"""A change dims with its surface, and brightens with it up to this many times."""
TRACKED_NOISE = 8
"""What a tracked change leaves unexplained holds two frames' noise and next to no detail, so it is
denoised this many times as hard as a frame."""
CLEAR_DETAIL = 16
"""Detail that is this many times the noise gets half of its back-projection."""


@dataclass(frozen=True)
class Change:
    """What a reference does to its frame. Only what its colour table leaves over needs tracking."""

    table: Tensor | None
    base: Tensor
    """Its own, recoloured."""
    to_base: Tensor
    to_source: Tensor | None
    """The same at the source's size, if that is smaller."""
    noise: Tensor
    """The levels of what it removes."""

    @classmethod
    def of(cls, picture: Tensor, source: Tensor, base: Tensor) -> "Change":
        table, to_source = colour_table(base, picture), None
        if base.numel() > source.numel():
            to_source = _resized(picture, source) - recoloured(source, table)
        base = recoloured(base, table)
        noise = noise_levels(base, picture, base.shape[-1] / source.shape[-1])
        return cls(table, base, picture - base, to_source, noise)


class Side(NamedTuple):
    change: Change
    track: Track | None
    """None once it is lost."""
    distance: int
    """In frames, at least 1."""


def composite(sides: Sequence[Side], source: Tensor, base: Tensor) -> Tensor:
    """The base, recoloured, plus the sides' changes wherever at least one sees the surface."""
    total = sum(1 / side.distance for side in sides)
    changes = [(side.change, 1 / side.distance / total) for side in sides]
    tables = [near * change.table for change, near in changes if change.table is not None]
    table = torch.stack(tables).sum(0) if tables else None
    noise = torch.stack([near * change.noise for change, near in changes]).sum(0)
    seen, tracked = _tracked(sides, source)
    result, in_sight = (base := recoloured(base, table)), stretch(seen, base.shape[-2:])
    for change, flow, share in tracked:
        result = _added(result, change.to_base, flow, share)
    if noise.any():
        unexplained = in_sight * base
        for change, flow, share in tracked:
            unexplained = _added(unexplained, change.base, flow, -share)
        result = result - noise_in(unexplained, TRACKED_NOISE * noise)
        result = result - (1 - in_sight) * noise_in(base, noise)
    if not tracked or base.numel() <= source.numel():
        return result
    # A step of back-projection: a change also undoes its own frame's aliasing, which is not ours.
    lack = recoloured(source, table) - (shrunk := _resized(result, source))
    for change, flow, share in tracked:
        assert change.to_source is not None
        lack = _added(lack, change.to_source, flow, share)
    if noise.any():  # where the result is flat it lacks nothing but noise
        detail = detail_of(shrunk)
        lack = lack * detail / (detail + CLEAR_DETAIL * float(noise.sum()))
    return result + _resized(lack * stretch(seen, source.shape[-2:]), base)


def _tracked(
    sides: Sequence[Side], like: Tensor
) -> tuple[Tensor, list[tuple[Change, Tensor, Tensor]]]:
    """Where any side sees; and each one's change, flow and share, by nearness and agreement."""
    found = [(change, x, distance) for change, x, distance in sides if x]
    if not found:
        return torch.zeros_like(like[:, :1]), []
    seen = torch.stack([x.seen for _, x, _ in found]).amax(0)
    weights = [
        (x.seen + 1e-6) / (distance * (1 + PREFERENCE * x.error)) for _, x, distance in found
    ]
    return seen, [
        (change, x.flow, seen * weight / sum(weights) * x.light.clamp(max=BRIGHTEST))
        for (change, x, _), weight in zip(found, weights, strict=True)
    ]


def _added(picture: Tensor, change: Tensor, flow: Tensor, share: Tensor) -> Tensor:
    """Sampled bicubically and once, straight from the keyframe, so that it stays sharp."""
    size = picture.shape[-2:]
    moved = warp(change, resize_flow(flow, size), repeat_border=True, sharp=True)
    return torch.addcmul(picture, moved, stretch(share, size))


def _resized(picture: Tensor, like: Tensor) -> Tensor:
    return resize(picture[0], like.shape[-1], like.shape[-2])[None]
