"""Following every pixel of a shot back to one frame of it, however far away.

The flow between neighbours only gives a first guess. That is corrected against the origin itself,
so errors do not add up, and a surface is found again after something has passed over it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.blur import blur
from ...video_core.ops.flow import LucasKanade, halve
from ...video_core.ops.warp import pixel_grid, resize_flow, sides, stretch, warp
from .matching import Match, inside, refined, repaired
from .neighbourhoods import around, contrast_of, energy, spread, window
from .plain import BLACK, plain_surfaces

MOST_PIXELS = 640 * 360
"""Larger frames are tracked at this size."""
NOISE_IN_BLACK, NOISE_IN_WHITE = 0.012, 0.042
"""How far two views of a flat surface may differ."""
LENIENCE = 5.0
"""How many more tolerances a surface may change by if it has stayed in sight."""
STRAIN = 0.4
"""The mean squared difference between neighbouring flows at which a surface counts as torn."""
RIM = 4
"""How many pixels along an outline are spoilt by windows that straddle it."""
LEAST_SEEN = 0.01
"""A track ends when it sees less of the frame than this."""


class Track(NamedTuple):
    """How a view relates to the origin. Each field is (1, C, H, W), of the view's size."""

    flow: Tensor
    """From each pixel to its place in the origin."""
    seen: Tensor
    """0-1: whether the origin shows that surface."""
    sure: Tensor
    """The part of `seen` that the next frame may build on."""
    error: Tensor
    """How much the two differ: 1 at the limit of what noise and aliasing explain."""
    light: Tensor
    """How many times as bright the surface has become."""


def view_of(frame: Tensor) -> Tensor:
    """What tracking sees of a (1, 3, H, W) frame. It is blurred, as aliasing does not move."""
    height, width = frame.shape[-2:]
    if (share := (MOST_PIXELS / (height * width)) ** 0.5) < 1:
        size = [max(round(side * share), 1) for side in (height, width)]
        frame = F.interpolate(frame, size, mode="bilinear", antialias=True)
    return blur(frame.nan_to_num())


@dataclass(frozen=True)
class Tracker:
    origin: Tensor
    """The view that tracks lead to."""

    def start(self) -> Track:
        """The origin's own track."""
        zero = torch.zeros_like(self.origin[:, :1])
        return Track(zero.repeat(1, 2, 1, 1), zero + 1, zero + 1, zero, zero + 1)

    def advance(self, track: Track, previous: Tensor, view: Tensor) -> Track | None:
        """From the track of `previous` to that of its neighbour `view`; None once all is lost."""
        size = view.shape[-2:]
        previous = previous * _exposure(view, previous)
        step = LucasKanade()(view, previous)
        carried = warp(torch.cat([track.flow, track.sure, previous], 1), step, repeat_border=True)
        guess, was_sure, before = carried.split([2, 1, 3], 1)
        guess = guess + step

        brightness = view.mean(1, keepdim=True)
        noise = (NOISE_IN_BLACK + (NOISE_IN_WHITE - NOISE_IN_BLACK) * brightness).square()
        expected = warp(self.origin, guess, repeat_border=True)
        contrast = torch.minimum(contrast_of(view), 2 * contrast_of(expected))
        tolerance = noise + contrast
        in_sight = was_sure * _agreement(blur(energy(view - before)) / (2 * tolerance))
        light = _light(view, expected, in_sight)
        match = Match(self.origin, view / light, tolerance)

        coarse = match.halved()
        grid = resize_flow(guess, coarse.view.shape[-2:])
        grid, global_motion = repaired(
            coarse, grid, halve(in_sight) * _whole(grid), halve(contrast)
        )
        grid = refined(match, grid, global_motion)
        flow = resize_flow(grid, size)

        error = blur(match.error(flow))
        lenience = LENIENCE * window(in_sight)
        # One pixel may agree by chance, so its surroundings must too.
        surroundings = window(window(error.clamp(max=1 + LENIENCE)))
        sure = _agreement(error / (1 + lenience)) * _agreement(surroundings / (0.5 + lenience))
        sure = sure * inside(flow) * stretch(_whole(grid - global_motion), size)
        sure = sure * stretch(_uncontested(grid, global_motion, halve(sure)), size)
        if sure.mean() < LEAST_SEEN:
            return None
        found = Track(flow, sure, sure, error, light.mean(1, keepdim=True))
        global_motion = resize_flow(global_motion, size)
        found = self._with_plain_surfaces(found, view, global_motion)
        return _with_rims(found, replace(match, tolerance=1.5 * noise), global_motion)

    def _with_plain_surfaces(self, track: Track, view: Tensor, global_motion: Tensor) -> Track:
        plain, light = plain_surfaces(view, warp(self.origin, global_motion, repeat_border=True))
        seen = inside(global_motion)
        theirs = global_motion, seen, seen, track.error.clamp(max=1), light
        return Track(*(ours.lerp(x, plain) for ours, x in zip(track, theirs, strict=True)))


def _exposure(view: Tensor, previous: Tensor) -> Tensor:
    """The gain of the whole picture since its neighbour, as in a fade or a flash."""
    now, then = (halve(x).mean(1).clamp(min=BLACK) for x in (view, previous))
    return (now / then).median()


def _light(view: Tensor, origin: Tensor, in_sight: Tensor) -> Tensor:
    """The smooth gain, by channel, from the origin to the view."""
    means = spread(torch.cat([view, origin], 1), in_sight, halvings=3, doubt=0.1)
    now, then = means.clamp(min=BLACK).chunk(2, 1)
    return now / then


def _whole(flow: Tensor) -> Tensor:
    return _agreement(energy(around(flow, 1) - flow).mean(0, keepdim=True) / STRAIN)


def _uncontested(flow: Tensor, global_motion: Tensor, seen: Tensor) -> Tensor:
    """A place in the origin shows once. Where many pixels claim it, the background's stands."""
    place = torch.minimum((flow + pixel_grid(flow)).round().clamp(min=0), sides(flow) - 1).long()
    cell = place[:, 1:] * flow.shape[-1] + place[:, :1]
    claims = torch.bincount(cell[seen > 0.2], minlength=cell.numel()).view_as(cell).float()
    rivals = blur(blur(claims).flatten()[cell]) - 1
    apart = ((flow - global_motion).square().sum(1, keepdim=True).sqrt() - 1).clamp(0, 0.5) * 2
    return _agreement(rivals * apart)


def _with_rims(track: Track, match: Match, global_motion: Tensor) -> Track:
    """Extend solid areas up to their outlines, each pixel judged by its own colour alone."""
    solid = track.sure * ((window(window(track.sure)) - 0.5) * 5).clamp(0, 1)
    relative, solid = around(torch.cat([track.flow - global_motion, solid], 1), RIM).split(
        [2, 1], 1
    )
    flows = global_motion + relative
    errors = match.error(flows)
    offers = _agreement(errors) * solid * inside(flows)
    best = (offers - 0.01 * errors).max(0, keepdim=True).indices
    offer = offers.gather(0, best)
    taken = offer > track.sure + 0.2
    return track._replace(
        flow=flows.gather(0, best.expand(-1, 2, -1, -1)).where(taken, track.flow),
        seen=offer.where(taken, track.sure),
        error=errors.gather(0, best).where(taken, track.error),
    )


def _agreement(error: Tensor) -> Tensor:
    """Exactly 1 up to an error of 1/2, and exactly 0 from 3/2."""
    return (1.5 - error).clamp(0, 1)
