"""Which way each clip is sampled, given the keyframes that have references."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from ..keyframes.references import References


@dataclass(frozen=True)
class Clip:
    start: int
    """The frame that sampling starts from."""
    end: int
    """The other end. It is the earlier one if the clip runs towards earlier frames."""
    two_way: bool
    """Whether the end has a reference too."""
    shot_start: int

    @property
    def frames(self) -> range:
        return range(min(self.start, self.end), max(self.start, self.end) + 1)

    @property
    def step(self) -> int:
        return 1 if self.start <= self.end else -1

    @property
    def referenced(self) -> tuple[int, ...]:
        return (self.start, self.end) if self.two_way else (self.start,)


def plan_clips(keyframes: Sequence[int], referenced: Sequence[int], two_way: bool) -> list[Clip]:
    """One shot's clips, in order; none if it has no reference.

    Chains of clips run outward from each reference, and a two-way clip joins two where they meet.
    """
    if not referenced:
        return []
    shot_start = keyframes[0]
    if len(keyframes) == 1:
        return [Clip(shot_start, shot_start, False, shot_start)]
    places = [bisect_right(keyframes, index) - 1 for index in referenced]
    clips = []
    for place in range(len(keyframes) - 1):
        passed = bisect_right(places, place)
        if passed == 0:
            meeting = -1
        elif passed == len(places):
            meeting = len(keyframes)
        else:
            meeting = (places[passed - 1] + places[passed] - 1) // 2
        start, end = keyframes[place : place + 2][:: 1 if place <= meeting else -1]
        clips.append(Clip(start, end, two_way and place == meeting, shot_start))
    return clips


class ClipPlan:
    """A video's clips, and which of them start from the end of another."""

    def __init__(self, references: References, two_way: bool) -> None:
        shots = [(shot, references.in_shot(shot)) for shot in references.keyframes.by_shot]
        self.by_shot = [plan_clips(*shot, two_way) for shot in shots]
        self.unused: list[int] = []
        """Repainted keyframes that no clip starts from."""
        for clips, (shot, referenced) in zip(self.by_shot, shots, strict=True):
            if not two_way and references.enhancer and len(shot) > 1:
                self._reach_last(clips, referenced, references.given)
        self.clips = [clip for shot in self.by_shot for clip in shot]
        given = {index for _, referenced in shots for index in referenced}
        self.ending_at = {c.end: c for c in self.clips if not c.two_way and c.end not in given}

    def _reach_last(self, clips: list[Clip], referenced: list[int], given: Container[int]) -> None:
        """One-way clips ignore a shot's last reference, unless the last clip is turned round."""
        if clips and (last := clips[-1]).end in given and last.start in referenced:
            if last.start in given:
                self.unused.append(last.end)
            else:
                clips[-1] = replace(last, start=last.end, end=last.start)

    def parents(self, clip: Clip) -> list[Clip]:
        return [self.ending_at[index] for index in clip.referenced if index in self.ending_at]

    def stages(self) -> tuple[list[Clip], list[Clip]]:
        """What processes can share out: whole chains, by their ends, and then where two meet."""
        meetings = [clip for clip in self.clips if clip.two_way and self.parents(clip)]
        inner = {*meetings, *(p for c in self.clips if not c.two_way for p in self.parents(c))}
        return [clip for clip in self.clips if clip not in inner], meetings
