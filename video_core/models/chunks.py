"""Running any function of an image batch over a video, a chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from ..conversions import float_pixels
from ..ops.channels import with_alpha_of
from ..ops.resize import output_size, resized
from ..ops.tiles import Span
from ..ops.windows import windowed, windows_of
from ..runtime.errors import DamvsrError, check_choice
from ..runtime.limits import check_output_size
from ..video import Frames, Video

Process = Callable[[Tensor, int], list[Tensor]]
"""From (T, H, W, 3) and the index of its first frame, to T images or masks in any batches."""

FORMS = {"any": (1, 0), "4n+1": (4, 1), "8n+1": (8, 1), "4n": (4, 0), "8n": (8, 0)}
FIXED = "fixed"
LENGTHS = (*FORMS, FIXED)
SHORTEST_SEGMENT, CHUNKS_PER_SEGMENT = 48, 4
"""A segment costs an intra frame, and resuming one costs up to two chunks."""


class ChunkError(DamvsrError):
    """What came out for a chunk cannot be frames of the video."""


@dataclass(frozen=True)
class Chunking:
    KEY = "Chunking frames overlap lengths"
    frames: int
    overlap: int = 0
    lengths: str = "any"

    def __post_init__(self) -> None:
        check_choice("The lengths", self.lengths, LENGTHS)
        if self.frames < 1 or self.overlap < 0:
            raise DamvsrError(
                f"A chunk needs 1 frame or more and an overlap of 0 or more, not {self.frames} "
                f"and {self.overlap}."
            )

    @property
    def longest(self) -> int:
        """Rounded down, since `frames` is what fits in memory."""
        step, rest = self._form
        return max(self.frames - (self.frames - rest) % step, rest or step)

    @property
    def fade(self) -> int:
        return min(self.overlap, self.longest // 3)

    @property
    def _form(self) -> tuple[int, int]:
        return FORMS.get(self.lengths, (self.frames, 0))

    def windows(self, video: Video) -> list[Span]:
        return windows_of(video, self.longest, self.fade)

    def batch(self, frames: list[Tensor]) -> Tensor:
        """RGB as (T, H, W, 3). The last frame is repeated up to a length that is allowed."""
        step, rest = self._form
        padded = frames + frames[-1:] * ((rest - len(frames)) % step)
        return torch.stack([frame[:3].permute(1, 2, 0) for frame in padded]).contiguous()

    def first(self, video: Video) -> Tensor:
        with closing(with_square_pixels(video).frames()) as frames:
            return self.batch([*islice(frames, len(self.windows(video)[0]))])


def with_square_pixels(video: Video) -> Video:
    return video if video.pixel_aspect == 1 else resized(video, *output_size(video, 1))


def in_chunks(video: Video, process: Process, key: object, chunking: Chunking) -> Video:
    """`key` is what determines `process`. The first chunk is computed now, to learn the size.

    Values are not clipped, so that raw depth passes. Results without alpha get the source's.
    """
    source, windows = with_square_pixels(video), chunking.windows(video)
    ready = {0: results_of(process, chunking.first(video), 0)}
    shape = channels, height, width = ready[0][0].shape
    check_output_size(width, height)

    def run(inputs: list[Tensor], window: Span) -> Iterator[Tensor]:
        results = ready.pop(window.start, None)
        ready.clear()
        results = results or results_of(process, chunking.batch(inputs), window.start)
        for index, result in enumerate(results[: len(inputs)], window.start):
            if result.shape != shape:
                raise ChunkError(
                    f"Frame 0 came out as {_described(shape)} and frame {index} as "
                    f"{_described(result.shape)}: every frame must come out the same size."
                )
            # A copy, so that a frame that waits does not keep its whole chunk alive.
            yield float_pixels(result).clone(memory_format=torch.contiguous_format)

    def read(start: int) -> Frames:
        with closing(windowed(source, windows, run, start)) as pairs:
            for original, result in pairs:
                yield result if channels == 4 else with_alpha_of(original, result)

    affordable = max(CHUNKS_PER_SEGMENT * (chunking.longest - chunking.fade), SHORTEST_SEGMENT)
    return replace(
        source,
        width=width,
        height=height,
        alpha=video.alpha or channels == 4,
        read=read,
        cache_key=("chunks", source.cache_key, chunking, key),
        segment_length=min(video.segment_length, affordable),
    )


def results_of(process: Process, images: Tensor, first: int) -> list[Tensor]:
    """One (3 or 4, H, W) for each of the images."""
    results = [frame for batch in process(images, first) for frame in _planes(batch)]
    if len(results) != len(images):
        raise ChunkError(
            f"The chunk at frame {first} went in as {len(images)} images and came out as "
            f"{len(results)}: the count must stay the same."
        )
    return results


def _planes(batch: object) -> Tensor:
    if isinstance(batch, Tensor):
        images = batch[..., None] if batch.ndim == 3 else batch
        if images.ndim == 4 and images.shape[-1] in (1, 3, 4):
            return images.permute(0, 3, 1, 2).expand(-1, max(images.shape[-1], 3), -1, -1)
    found = f"shape {tuple(batch.shape)}" if isinstance(batch, Tensor) else type(batch).__name__
    raise ChunkError(f"A chunk must come out as images or masks, not as this {found}.")


def _described(shape: torch.Size) -> str:
    return f"{shape[2]}x{shape[1]}{' with alpha' * (shape[0] == 4)}"
