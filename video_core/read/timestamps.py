"""Mending missing, repeated and restarted timestamps."""

from dataclasses import dataclass

import av

from ..media.demux import is_jump


@dataclass
class FrameClock:
    """For one pass through a file. Ticks are in `time_base`."""

    time_base: float
    usual_duration: int
    may_jump: bool
    offsets: list[int]
    """The ticks added after each time that the file's own clock restarted. Passes share it."""
    due: int | None
    """When the next frame should start; None after frames were skipped."""
    jumps: int = 0
    """How many of the restarts this pass has behind it."""
    last: int | None = None

    @property
    def offset(self) -> int:
        return self.offsets[self.jumps - 1] if self.jumps else 0

    def skip(self) -> None:
        self.last = self.due = None

    def stamp(self, frame: av.VideoFrame, stated: int | None) -> bool:
        """Give the frame a rising `pts` and a `duration`; False if its time cannot be known."""
        tick = self.due if stated is None else stated + self.offset
        if tick is None:
            return False
        if self.last is not None and self.due is not None:
            if is_jump((tick - self.last) * self.time_base, self.may_jump):
                self.offsets[self.jumps : self.jumps + 1] = [self.offset + self.due - tick]
                tick, self.jumps = self.due, self.jumps + 1
            tick = max(tick, self.last + 1)
        frame.pts = self.last = tick
        frame.duration = frame.duration if frame.duration > 0 else self.usual_duration
        self.due = tick + frame.duration
        return True
