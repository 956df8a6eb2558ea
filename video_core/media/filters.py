"""A chain of FFmpeg's video filters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.filter.context import FilterContext


@dataclass(frozen=True)
class Fork:
    """`join` takes each frame as its first input, and as its second after the `side` filter."""

    side: str
    join: str


def drain(graph: av.filter.Graph) -> Iterator[Any]:
    """The frames that a graph has ready."""
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()


class FilterChain:
    """Filters written as on FFmpeg's command line, set up by the first frame pushed."""

    def __init__(self, *filters: str | Fork) -> None:
        self.filters = filters
        self.graph = av.filter.Graph()
        self.graph.threads = 1
        self.pushed = 0

    def _configure(self, frame: av.VideoFrame) -> None:
        last = self.graph.add(
            "buffer",
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            time_base="1/25",
            pixel_aspect="1",
            colorspace=str(frame.colorspace),
            range=str(frame.color_range),
        )
        for step in (*self.filters, "buffersink"):
            if isinstance(step, str):
                last = self._attach(step, last)
                continue
            split, last = self._attach("split", last), self.graph.add(*step.join.split("=", 1))
            split.link_to(last)
            self._attach(step.side, split, 1).link_to(last, 0, 1)
        self.graph.configure()

    def _attach(self, step: str, source: FilterContext, pad: int = 0) -> FilterContext:
        source.link_to(added := self.graph.add(*step.split("=", 1)), pad)
        return added

    def push(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """The frames that this one releases; None ends the stream. Timestamps are not kept."""
        if frame is not None:
            if not self.pushed:
                self._configure(frame)
            frame.pts, frame.time_base = self.pushed, Fraction(1, 25)
            self.pushed += 1
        self.graph.vpush(frame)
        return drain(self.graph)

    def run(self, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        for frame in frames:
            yield from self.push(frame)
        if self.pushed:
            yield from self.push(None)
