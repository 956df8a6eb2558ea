"""When each frame is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

import numpy as np
from numpy.typing import NDArray

NTSC_FILM = Fraction(24000, 1001)


@dataclass(frozen=True, eq=False)
class Timeline:
    ticks: NDArray[np.int64]
    """Each frame's start, then the last one's end: rising, from 0."""
    time_base: Fraction
    """Seconds per tick."""
    rate: Fraction
    """Frames per second: exact if the rate is constant, otherwise the mean."""

    @classmethod
    def constant(cls, frames: int, rate: Fraction) -> "Timeline":
        return cls(np.arange(frames + 1, dtype=np.int64), 1 / rate, rate)

    @classmethod
    def measured(
        cls, ticks: Sequence[int], time_base: Fraction, nominal_rate: Fraction
    ) -> "Timeline":
        """From a file's timestamps. A constant rate that the file had to round is made exact."""
        times = np.asarray(ticks, np.int64) - ticks[0]
        frames = len(times) - 1
        ideal = np.arange(frames + 1) / float(nominal_rate)
        seconds = times * float(time_base)
        if np.abs(seconds - ideal).max() <= min(float(time_base), 1e-3) * 1.5:
            return cls.constant(frames, nominal_rate)
        if frames > 8 and _is_soft_pulldown(seconds):
            return cls.constant(frames, NTSC_FILM)
        mean_rate = frames / (int(times[-1]) * time_base)
        return cls(times, time_base, max(mean_rate.limit_denominator(1001), Fraction(1, 1001)))

    def __len__(self) -> int:
        return len(self.ticks) - 1

    def time(self, index: int) -> Fraction:
        return int(self.ticks[index]) * self.time_base

    @property
    def duration(self) -> Fraction:
        return self.time(len(self))

    def index_at(self, seconds: float) -> int:
        """The first frame that starts then or later, give or take a rounded millisecond."""
        tick = ceil((seconds - 5e-4) / self.time_base)
        return int(np.searchsorted(self.ticks[:-1], tick))

    def between(self, start: int, stop: int) -> "Timeline":
        return replace(self, ticks=self.ticks[start : stop + 1] - self.ticks[start])

    def resampled(self, frames: int, out_of: int) -> "Timeline":
        """The same stretch of time with `frames` frames in place of every `out_of`."""
        count = max(round(Fraction(len(self) * frames, out_of)), 1)
        index, part = np.divmod(np.arange(count) * out_of, frames)
        starts = self.ticks[index] * frames + np.diff(self.ticks)[index] * part
        ticks = np.append(starts, self.ticks[-1] * frames)
        return Timeline(ticks, self.time_base / frames, self.rate * frames / out_of)


def _is_soft_pulldown(seconds: NDArray[np.floating]) -> bool:
    """Whether these are film frames on a DVD, held for three fields and for two in turn."""
    fields = seconds[:-1] * float(NTSC_FILM) * 2.5
    alternates = np.abs(np.abs(np.diff(fields, 2)) - 1) < 0.2
    drift = fields - 2.5 * np.arange(len(fields))
    return bool(alternates.mean() > 0.8 and np.abs(drift).max() < 2)
