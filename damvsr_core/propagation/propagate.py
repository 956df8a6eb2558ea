"""The propagate job: references carried along the video's motion, without diffusion."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice, pairwise, repeat

import torch
from torch import Tensor

from ...video_core.frame_buffer import FrameBuffer
from ...video_core.ops.channels import with_alpha_of
from ...video_core.ops.resize import resize
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.host import Host
from ...video_core.video import Frames, Video
from ..keyframes.plan import STRIDE
from ..keyframes.references import References
from .composite import Change, Side, composite
from .coverage import Coverage
from .spill import SpillFile
from .tracking import Track, Tracker, view_of

METHOD = "propagate 2"
"""It changes whenever the frames do, so that a resumed job does not join two kinds."""
LONGEST_CLIP = 30
"""Frames held at once. A reference beyond them costs a second read of its source and base."""


def propagate_over(
    references: References, base: Video | None = None, *, host: Host | None = None
) -> Video:
    """Carry each reference's difference from `base` through its shot. Nothing is computed yet.

    `base` has the result's size, and shows wherever no reference does. By default it is the
    source, resized.
    """
    host = host or Host()
    video, (width, height) = references.keyframes.video, references.keyframes.size
    if base is not None and (base.width, base.height, len(base)) != (width, height, len(video)):
        raise DamvsrError(
            f"The base has {len(base)} frames of {base.width}x{base.height}, and the keyframes "
            f"were planned for {len(video)} frames of {width}x{height}."
        )

    @torch.no_grad()
    def read(start: int) -> Frames:
        with closing(_Job(references, base, host)) as job:
            for keyframes in references.keyframes.by_shot:
                if keyframes[-1] >= start:
                    yield from job.shot(keyframes, start)

    beneath = None if base is None else (base.cache_key, base.cuts)
    with host.interruptible():
        cache_key = METHOD, references.cache_key, video.cuts, beneath, host.device.type
    return replace(
        video,
        width=width,
        height=height,
        pixel_aspect=Fraction(1),
        read=read,
        cache_key=cache_key,
        segment_length=min(video.segment_length, (video if base is None else base).segment_length),
    ).using(video if base is None else base)


@dataclass(frozen=True)
class _Anchor:
    """A keyframe that has a reference."""

    index: int
    picture: Tensor
    change: Change
    tracker: Tracker


class _Job:
    """A shot is spans, each from one reference to the next, and a span is clips."""

    def __init__(self, references: References, base: Video | None, host: Host) -> None:
        self.references, self.host = references, host
        self.video, self.size = references.keyframes.video, references.keyframes.size
        # Apple's GPUs cannot sample bicubically, or from a colour table.
        self.device = torch.device("cpu") if host.device.type == "mps" else host.device
        self.sources = FrameBuffer(self.video)
        self.bases = None if base is None else FrameBuffer(base)

    def close(self) -> None:
        self.sources.close()
        if self.bases:
            self.bases.close()

    def shot(self, keyframes: list[int], start: int) -> Frames:
        referenced = set(self.references.in_shot(keyframes))
        length = min(max(self.references.keyframes.spacing, STRIDE), LONGEST_CLIP)
        after = None
        for first, stop in pairwise(sorted({keyframes[0], keyframes[-1] + 1, *referenced})):
            clips = [range(n, min(n + length, stop)) for n in range(first, stop, length)]
            if not (due := [clip for clip in clips if clip.stop > start]):
                continue
            self._hold(due[0])
            before = after or (self._anchor(first) if first in referenced else None)
            after = self._anchor(stop) if stop in referenced else None
            yield from self._span(due, before, after, start)

    def _span(
        self, clips: list[range], before: _Anchor | None, after: _Anchor | None, start: int
    ) -> Frames:
        anchors = [anchor for anchor in (before, after) if anchor]
        coverage = Coverage(
            {x.index: x.change for x in anchors if x.index in self.references.given}
        )
        with (
            closing(self._from_before(before, clips[0].start)) as forward,
            closing(self._from_after(after, clips)) as backward,
        ):
            for clip in clips:
                self._hold(clip)
                for index in clip:
                    sides = {
                        anchor.index: Side(
                            anchor.change, next(run, None), abs(index - anchor.index)
                        )
                        for anchor, run in ((before, forward), (after, backward))
                        if anchor
                    }
                    coverage.add(index, sides)
                    # Before the frame, as a reader that counts never asks again.
                    if index == clips[-1][-1] and (notice := coverage.notice()):
                        self.host.notify(notice)
                    if index >= start:
                        own = before if before and before.index == index else None
                        rgb = own.picture if own else self._composited(index, [*sides.values()])
                        yield with_alpha_of(self.sources[index], rgb)

    def _from_before(self, anchor: _Anchor | None, first: int) -> Generator[Track]:
        """The tracks of the frames from `first` on, until they are lost."""
        if anchor:
            frames = chain(
                self._run(range(anchor.index, first)),
                (self.sources[index] for index in range(first, len(self.video))),
            )
            tracks = self._follow(anchor, anchor.tracker.start(), frames)
            yield from islice(tracks, first - anchor.index, None)

    def _from_after(self, anchor: _Anchor | None, clips: list[range]) -> Generator[Track | None]:
        """The tracks of the clips' frames, in order, although they are found in reverse.

        A first pass leaves the track at the end of each clip on disk, to take up from there.
        """
        if not anchor:
            return
        with SpillFile() as spill:
            track = anchor.tracker.start()
            for clip in reversed(clips[1:]):
                frames = list(self._run(range(clip.start, clip.stop + 1)))
                *later, track = self._follow(anchor, track, reversed(frames))
                if len(later) < len(clip):
                    break
                spill.put(clip.start, track)
            for clip in clips:
                kept = spill.get(clip.stop, self.device)
                tracks = []
                if kept or clip is clips[-1]:
                    frames = [self.sources[index] for index in range(clip.start, clip.stop + 1)]
                    track = Track(*kept) if kept else anchor.tracker.start()
                    _, *tracks = self._follow(anchor, track, reversed(frames))
                yield from repeat(None, len(clip) - len(tracks))
                yield from reversed(tracks)

    def _follow(self, anchor: _Anchor, track: Track, frames: Iterable[Tensor]) -> Iterator[Track]:
        """`track` is that of the first frame. The others follow, until they are lost."""
        yield track
        for previous, view in pairwise(view_of(self._on_device(frame)) for frame in frames):
            self.host.pulse()
            if not (found := anchor.tracker.advance(track, previous, view)):
                return
            yield (track := found)

    def _anchor(self, index: int) -> _Anchor:
        frame = self.sources[index]
        picture, source = self.references.picture(index, frame, self.host), self._on_device(frame)
        change = Change.of(
            self._on_device(picture), source, self._on_device(self._base(index, frame))
        )
        return _Anchor(index, picture, change, Tracker(view_of(source)))

    def _composited(self, index: int, sides: list[Side]) -> Tensor:
        self.host.pulse()
        frame = self.sources[index]
        base = self._base(index, frame)
        if not sides:
            return base
        return composite(sides, self._on_device(frame), self._on_device(base))[0].cpu().clamp(0, 1)

    def _base(self, index: int, frame: Tensor) -> Tensor:
        return self.bases[index][:3] if self.bases else resize(frame[:3], *self.size).clamp(0, 1)

    def _on_device(self, frame: Tensor) -> Tensor:
        return frame[None, :3].to(self.device).contiguous()

    def _hold(self, clip: range) -> None:
        for buffer in filter(None, (self.sources, self.bases)):
            buffer.hold(clip.start, min(clip.stop, len(self.video) - 1))

    def _run(self, indices: range) -> Frames:
        """Source frames from outside the clip in hand."""
        if indices:
            yield from self.video.between(indices.start, indices.stop).frames()
