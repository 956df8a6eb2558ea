"""The one data type: a video whose frames are computed when they are pulled."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .conversions import float_pixels, frame_rate, is_finite, pixel_tensor
from .cuts import cuts_in
from .media.colour import Colour
from .media.tracks import Tracks
from .runtime.devices import CPU, forget_constants, upload
from .runtime.errors import DamvsrError, check_type
from .runtime.fingerprint import fingerprint
from .runtime.host import Host
from .runtime.limits import check_fits_in_memory, check_input_size
from .timeline import Timeline

Frames = Generator[Tensor]
"""float32 (3 or 4, H, W): RGB in 0-1, then straight alpha. Not to be written to."""

LONGEST_SEGMENT = 240


@dataclass(frozen=True)
class OnAnyDevice:
    """A `read` that can make its frames where they are wanted, and not only on the CPU."""

    make: Callable[[int, torch.device], Frames]

    def __call__(self, start: int) -> Frames:
        return self.make(start, CPU)


@dataclass(frozen=True, eq=False, repr=False)
class Video:
    width: int
    height: int
    timeline: Timeline
    read: Callable[[int], Frames]
    """Gives the frames from an index to the end, on the CPU."""
    cache_key: tuple[object, ...]
    """Everything that determines the frames: plain values, tensors and tuples of them."""
    alpha: bool = False
    colour: Colour = field(default_factory=Colour)
    pixel_aspect: Fraction = Fraction(1)
    scan: str = "progressive"
    """What its source was: that, interlaced, partly interlaced or telecined."""
    cuts: tuple[int, ...] = ()
    """The first frame of every shot after the first."""
    tracks: Tracks | None = None
    origins: tuple[Path, ...] = ()
    """The files or folders that it was read from, which writing it must not replace."""
    segment_length: int = LONGEST_SEGMENT
    """How many frames a resumed job can afford to compute again."""
    shared_work: Callable[[], None] | None = None
    """What several processes should do together first, in place of sharing out the frames."""
    cleanups: tuple[Callable[[], None], ...] = ()
    """They release the stored work that it is made from, once a job that uses it has finished."""

    @classmethod
    def from_batch(cls, images: Tensor | ArrayLike, rate: Fraction | float | str = 25) -> "Video":
        """Wrap (T, H, W, C) pixels, grey, RGB or RGBA: floats in 0-1, uint8 or uint16."""
        batch, rate = pixel_tensor(images, "Images"), frame_rate(rate)
        if batch.ndim != 4 or batch.shape[-1] not in (1, 3, 4) or not batch.numel():
            raise DamvsrError(
                "Images must have the shape (frames, height, width, 1, 3 or 4 channels), "
                f"not {tuple(batch.shape)}."
            )
        count, height, width, channels = batch.shape
        check_input_size(width, height, "The image batch")
        planes = batch.permute(0, 3, 1, 2).expand(-1, max(channels, 3), -1, -1)
        is_plain = batch.is_floating_point() and all(map(is_finite, batch))

        def read(start: int) -> Frames:
            return (x.cpu().float() if is_plain else float_pixels(x) for x in planes[start:])

        cache_key = (batch,) if is_plain else (batch, batch.dtype)
        timeline, cuts = Timeline.constant(count, rate), cuts_in(read(0))
        return cls(width, height, timeline, read, cache_key, alpha=channels == 4, cuts=cuts)

    def __len__(self) -> int:
        return len(self.timeline)

    def __repr__(self) -> str:
        return f"<Video {self.width}x{self.height}, {len(self)} frames at {self.timeline.rate} fps>"

    def frames(self, start: int = 0, device: torch.device = CPU) -> Frames:
        if isinstance(self.read, OnAnyDevice):
            return self.read.make(start, device)
        return self.read(start) if device == CPU else _each(self.read(start), upload, device)

    def reader_from(self, make: Callable[[int, torch.device], Frames]) -> Callable[[int], Frames]:
        """A `read` for a video made from this one's frames: on any device, if they can be."""
        is_anywhere = isinstance(self.read, OnAnyDevice)
        return OnAnyDevice(make) if is_anywhere else lambda start: make(start, CPU)

    @property
    def shots(self) -> list[range]:
        return [range(*ends) for ends in pairwise((0, *self.cuts, len(self)))]

    @property
    def batch_bytes(self) -> int:
        return 4 * len(self) * self.height * self.width * (3 + self.alpha)

    def fingerprint(self) -> str:
        """A hash of the cache key: videos that share it have the same frames."""
        return fingerprint(self.cache_key, len(self), self.cuts)

    def between(self, start: int, stop: int) -> "Video":
        """Frames `start` up to `stop`, with the audio that goes with them."""
        if not 0 <= start < stop <= len(self):
            raise DamvsrError(f"A video of {len(self)} frames has no frames {start} to {stop}.")

        def read(offset: int, device: torch.device) -> Frames:
            with closing(self.frames(start + offset, device)) as frames:
                yield from islice(frames, stop - start - offset)

        times = self.timeline.time(start), self.timeline.time(stop)
        return replace(
            self,
            timeline=self.timeline.between(start, stop),
            read=self.reader_from(read),
            cache_key=(self.cache_key, self.cuts, start, stop),
            cuts=tuple(cut - start for cut in self.cuts if start < cut < stop),
            tracks=self.tracks and self.tracks.between(*times),
        )

    def mapped(self, change: Callable[[Tensor], Tensor], step: object, **fields: Any) -> "Video":
        """With each frame changed, on the device that it is wanted on.

        `step` tells the cache key how, and `fields` describe the result.
        """
        read = self.reader_from(lambda start, device: _each(self.frames(start, device), change))
        return replace(self, read=read, cache_key=(step, self.cache_key), **fields)

    def using(self, *others: "Video") -> "Video":
        """For a video that is made from those too: it takes on their origins and cleanups."""
        videos = self, *others
        return replace(
            self,
            origins=tuple(dict.fromkeys(path for video in videos for path in video.origins)),
            cleanups=tuple(dict.fromkeys(call for video in videos for call in video.cleanups)),
        )

    def clean_up(self) -> None:
        for cleanup in self.cleanups:
            cleanup()
        forget_constants()

    def to_batch(self, host: Host | None = None) -> Tensor:
        """Compute every frame into one (T, H, W, C) tensor."""
        host = host or Host()
        check_fits_in_memory(self.batch_bytes, f"{len(self)} frames of {self.width}x{self.height}")
        images = torch.empty(len(self), self.height, self.width, 3 + self.alpha)
        host.begin("Rendering", len(self))
        with closing(self.frames()) as frames:
            for index, frame in enumerate(frames):
                images[index] = frame.permute(1, 2, 0)
                host.reach(index + 1)
        self.clean_up()
        return images

    def computed(self, host: Host | None = None) -> "Video":
        """The same video, with its frames held in memory."""
        planes = self.to_batch(host).permute(0, 3, 1, 2)
        return replace(self, read=lambda start: (frame for frame in planes[start:]))


def _each(frames: Frames, change: Callable[..., Tensor], *arguments: object) -> Frames:
    with closing(frames):
        yield from (change(frame, *arguments) for frame in frames)


def check_video(*videos: object) -> None:
    """For the library's entry points, which are easily given a path or a batch instead."""
    for video in videos:
        check_type("A video", video, Video, "read_video, Video.from_batch or a job")
