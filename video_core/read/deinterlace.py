"""Making interlaced and telecined video progressive."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, groupby, islice, pairwise
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from ..media.colour import Colour
from ..media.filters import FilterChain
from ..timeline import Timeline

FRAMES_OUT_OF = {"progressive": (1, 1), "interlaced": (2, 1), "telecined": (4, 5)}


@dataclass(frozen=True, eq=False)
class Scan:
    """How a source's frames hold their images."""

    kind: Literal["progressive", "interlaced", "telecined"]
    top_first: bool
    first_cuts: tuple[int, ...]
    second_cuts: tuple[int, ...]
    """The frames at which each field changes shot. A cut may fall between a frame's two."""
    kept: NDArray[np.bool_] | None = None
    """In telecined video, which frames are not repeats."""
    rematched: NDArray[np.bool_] | None = None
    """In telecined video, which frames go with the second field of the one before."""
    combed_shots: tuple[int, ...] = ()
    """The starts of shots that are interlaced in progressive video, or open combed in film."""
    clean_shots: tuple[int, ...] = ()
    """The starts of shots that are progressive in interlaced video."""
    is_misflagged: bool = False
    """Whether progressive video calls itself interlaced."""

    @property
    def decisions(self) -> tuple[object, ...]:
        """For a cache key."""
        return self.kind, self.top_first, self.combed_shots, *self.clean_shots

    def at_frame_rate(self) -> "Scan":
        """Interlaced video gives one frame for each of its own, from the first field."""
        if self.kind != "interlaced":
            return self
        same_rate = replace(self, kind="progressive", clean_shots=())
        combed = {same_rate.shot_of(start) for start in {*self.breaks} - {*self.clean_shots}}
        return replace(same_rate, combed_shots=tuple(sorted(combed)))

    def stretches(self, starts: tuple[int, ...], length: int) -> list[range]:
        """The stored frames of the shots that start there."""
        return [range(*ends) for ends in pairwise((*self.breaks, length)) if ends[0] in starts]

    def timeline(self, source: Timeline) -> Timeline:
        return source.resampled(*FRAMES_OUT_OF[self.kind])

    def result_index(self, index: int) -> int:
        if self.kept is not None:
            return int(self.kept[:index].sum())
        return index * FRAMES_OUT_OF[self.kind][0]

    def cuts(self, length: int) -> tuple[int, ...]:
        """Among the `length` progressive frames."""
        split = {cut + 1 for cut in self.second_cuts} - set(self.second_cuts)
        is_field_rate = self.kind == "interlaced"
        cuts = {self.result_index(c) - (is_field_rate and c in split) for c in self.first_cuts}
        return tuple(sorted(cuts - {0, length}))

    def first_needed(self, start: int) -> int:
        """The stored frame from which that result is made. Filters start afresh at each cut."""
        first = self.breaks[bisect_right(self.breaks, start, key=self.result_index) - 1]
        return start if self.kind == "progressive" and first not in self.combed_shots else first

    @cached_property
    def breaks(self) -> list[int]:
        """The stored frames at which filters start afresh."""
        second = self.second_cuts if self.kind == "interlaced" else ()
        return sorted({0, *self.first_cuts, *second})

    def shot_of(self, index: int) -> int:
        return self.breaks[bisect_right(self.breaks, index) - 1]

    def restore(
        self, frames: Iterator[av.VideoFrame], start: int, pulse: Callable[[], None]
    ) -> Iterator[av.VideoFrame]:
        """Progressive frames from that index, given the stored ones from the first needed.

        The results before it are skipped during this call, with a `pulse` for each.
        """
        first = self.first_needed(start)

        def stretch(numbered: tuple[int, av.VideoFrame]) -> tuple[int, int, int, str]:
            index, frame = numbered
            return self.shot_of(index), frame.width, frame.height, frame.format.name

        restored: Iterator[av.VideoFrame] = chain.from_iterable(
            self._filtered(group) for _, group in groupby(enumerate(frames, first), stretch)
        )
        if self.kept is not None:
            restored = compress(restored, self.kept[first:])
        for _ in islice(restored, start - self.result_index(first)):
            pulse()
        return restored

    def _filtered(self, numbered: Iterator[tuple[int, av.VideoFrame]]) -> Iterator[av.VideoFrame]:
        start, frame = next(numbered)
        frames: Iterator[av.VideoFrame] = chain([frame], (frame for _, frame in numbered))
        shot = self.shot_of(start)
        if self.kind == "progressive" and shot not in self.combed_shots:
            return frames
        if shot in self.clean_shots:
            return (frame for frame in frames for _ in range(2))
        order = "tff" if self.top_first else "bff"
        mode = "field" if self.kind == "interlaced" else "frame"
        opening = list(islice(frames, 2))
        frames = chain(opening, frames)
        # bwdif would see no motion in a lone frame, and weave it. Edge tracing swirls foliage.
        within_fields = f"estdif=mode={mode}:parity={order}:deint=all:ecost=0:mcost=0"
        lone = FilterChain(within_fields).run(opening[:1])
        deinterlace = f"bwdif=mode=send_{mode}:parity={order}"
        if len(opening) == 1:
            return lone
        if self.kind != "telecined":
            return FilterChain(f"{deinterlace}:deint=all").run(frames)
        if self.rematched is None or opening[0].format.components[0].bits <= 8:
            match = f"setfield={order}", f"fieldmatch=order={order}:combmatch=full"
            return FilterChain(*match, f"{deinterlace}:deint=interlaced").run(frames)
        # fieldmatch works in 8 bits, so deeper video is woven by the probe's own measures.
        woven = (
            _weave(frame, previous, self.top_first) if self.rematched[index] else frame
            for index, (previous, frame) in enumerate(pairwise(frames), start + 1)
        )
        return chain(lone if start in self.combed_shots else opening[:1], woven)


def _weave(first: av.VideoFrame, second: av.VideoFrame, top_first: bool) -> av.VideoFrame:
    """One frame's first field with another's second."""
    woven = av.VideoFrame(first.width, first.height, first.format.name)
    Colour.of(first).tag(woven)
    for frame, row in ((first, not top_first), (second, top_first)):
        for planes in zip(frame.planes, woven.planes, strict=True):
            source, target = (
                np.frombuffer(memoryview(p), np.uint8).reshape(p.height, -1) for p in planes
            )
            width = min(source.shape[1], target.shape[1])
            target[row::2, :width] = source[row::2, :width]
    return woven
