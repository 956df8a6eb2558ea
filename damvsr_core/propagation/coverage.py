"""Telling the user where an edit is lost, and so where another is needed."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.warp import warp
from .composite import Change, Side
from .neighbourhoods import energy
from .tracking import Track, view_of

VISIBLE = 0.06
SHORTEST_RUN, MOST_RUNS = 3, 4


class Coverage:
    """The runs of frames that the edits at the ends of a span, by their indices, do not reach."""

    def __init__(self, edits: Mapping[int, Change]) -> None:
        areas = {index: _painted(change) for index, change in edits.items()}
        self.areas = {index: area for index, area in areas.items() if area.any()}
        self.runs: list[range] = []

    def add(self, index: int, sides: Mapping[int, Side]) -> None:
        if self.areas and all(_is_lost(area, sides[n].track) for n, area in self.areas.items()):
            goes_on = self.runs and self.runs[-1].stop == index
            self.runs.append(range(self.runs.pop().start if goes_on else index, index + 1))

    def notice(self) -> str | None:
        places = [f"{run[0]} to {run[-1]}" for run in self.runs if len(run) >= SHORTEST_RUN]
        if not places:
            return None
        which = "edit on frame {}" if len(self.areas) == 1 else "edits on frames {} and {}"
        return (
            f"Most of the {which.format(*self.areas)} is hidden or lost in frames "
            f"{', '.join(places[:MOST_RUNS])}{' and more' * (len(places) > MOST_RUNS)}: "
            "if it should show there, edit one of those frames too."
        )


def _painted(change: Change) -> Tensor:
    """1 where only tracking can carry the change."""
    return (energy(view_of(change.to_base)) > VISIBLE**2).float()


def _is_lost(area: Tensor, track: Track | None) -> bool:
    """Whether most of what should be in the picture is unseen. What has left it is not missed."""
    if track is None:
        return True
    due = warp(F.interpolate(area, track.flow.shape[-2:]), track.flow, repeat_border=True)
    return bool((due * (0.5 - track.seen)).mean() > 0.01 * area.mean())
