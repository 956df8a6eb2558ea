"""Placing a file's packets on one clock, where its own restarts."""

from collections.abc import Sequence
from fractions import Fraction

from av.container import InputContainer

from .demux import clock_may_jump, is_jump

WORST_JOIN = 2
"""Seconds by which audio may end before or after its video, where two recordings meet."""
WORST_LAG = 10
"""Seconds by which a broadcast's packet may be stamped apart from the video beside it."""
WRAP = (1 << 33) / 90000
"""MPEG's clock starts again after it. FFmpeg allows for that only in tracks that it has seen."""


class Clock:
    """Every track takes the video's own steps, which keeps them in sync across a join.

    Seconds are floats here: they are far finer than any tick, and fractions would be slow.
    """

    def __init__(self, jumps: Sequence[Fraction], container: InputContainer) -> None:
        self.may_jump = clock_may_jump(container)
        self.usual_lag = 1.5 if container.format.name == "mpeg" else 0.5
        """A DVD sends its video further ahead of its audio than a broadcast does."""
        self.offsets = [0.0, *map(float, jumps)]
        """What is added to the stamps of each recording."""
        self.checkpoint = 0
        self.now: float | None = None
        """The recording and the time that the video has reached."""
        self.tracks: dict[int, tuple[int, float]] = {}
        """Each track's recording and offset."""

    def follow_video(self, stamp: float) -> None:
        if self.now is not None and is_jump(stamp + self.offset - self.now, self.may_jump):
            self.checkpoint += 1
            if self.checkpoint == len(self.offsets):  # past the end of the range that was read
                self.offsets.append(self.now - stamp)
        self.now = stamp + self.offset

    @property
    def offset(self) -> float:
        return self.offsets[self.checkpoint]

    def time(self, track: int, stamp: float, due: float | None) -> float:
        """`due` is when the track's last packet ended, if its packets follow without a break."""
        if due is None or track not in self.tracks:
            self.tracks[track] = self._beside_video(stamp)
        elif is_jump(stamp + self.tracks[track][1] - due, self.may_jump):
            self.tracks[track] = self._after_jump(self.tracks[track][0], stamp, due)
        return stamp + self.tracks[track][1]

    def _beside_video(self, stamp: float) -> tuple[int, float]:
        """Near a join, a packet may belong to the recording before the video's or the one after."""
        if (now := self.now) is None:
            return self.checkpoint, self.offset
        near = range(max(self.checkpoint - 1, 0), min(self.checkpoint + 2, len(self.offsets)))
        offsets = {
            n: self.offsets[n] + WRAP * round((now - stamp - self.offsets[n]) / WRAP) for n in near
        }
        part = min(
            near,
            key=lambda n: abs(stamp + offsets[n] - now) + self.usual_lag * (n != self.checkpoint),
        )
        return part, offsets[part]

    def _after_jump(self, part: int, stamp: float, due: float) -> tuple[int, float]:
        if part + 1 < len(self.offsets) and abs(stamp + self.offsets[part + 1] - due) < WORST_JOIN:
            return part + 1, self.offsets[part + 1]
        found, offset = self._beside_video(stamp)
        time = stamp + offset
        if self.now is not None and time > due and abs(time - self.now) < WORST_LAG:
            return found, offset  # the track paused while the video went on
        return part, due - stamp
