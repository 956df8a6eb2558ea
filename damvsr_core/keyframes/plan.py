"""Where a video is divided into clips that share their end frames (eq. 6-7)."""

import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from torch import Tensor

from ...video_core.frame_buffer import FrameBuffer
from ...video_core.ops.resize import output_size, resize
from ...video_core.runtime.errors import DamvsrError
from ...video_core.video import Video, check_video

CLIP_LENGTH = 14
STRIDE = CLIP_LENGTH - 1
WIDEST_SPACING = 1000


@dataclass(frozen=True)
class Keyframes:
    video: Video
    size: tuple[int, int]
    """The result's width and height."""
    anchors: tuple[int, ...] = ()
    """Frames that must be keyframes, in the order given, which is that of their pictures."""
    spacing: int = STRIDE
    """The most frames from one keyframe to the next."""

    @cached_property
    def by_shot(self) -> list[list[int]]:
        """Each shot's keyframes: both its ends, its anchors, and enough between them."""
        return [keyframes_in(shot, self.anchors, self.spacing) for shot in self.video.shots]

    @cached_property
    def indices(self) -> list[int]:
        return [index for shot in self.by_shot for index in shot]

    def selected(self, text: str) -> list[int]:
        """The frames that a person lists. `all` is every keyframe; nothing, the anchors if any."""
        if text.strip().lower() == "all":
            return self.indices
        return parse_indices(text) or list(self.anchors) or self.indices

    def pictures(self, indices: Sequence[int]) -> Generator[Tensor]:
        """Those frames as (H, W, 3), with square pixels, to enhance or edit by other means."""
        checked_indices(indices, self.video)
        size = output_size(self.video, 1)
        with closing(FrameBuffer(self.video)) as buffer:
            for index in indices:
                frame = buffer.at(index)
                yield resize(frame[:3], *size).clamp(0, 1).permute(1, 2, 0)


def plan_keyframes(
    video: Video,
    scale: float | None = None,
    *,
    height: int | None = None,
    width: int | None = None,
    anchors: Iterable[int] = (),
    spacing: int | None = None,
) -> Keyframes:
    """Plan a result `scale` times as large (2 by default), or to fit `height`, `width` or both.

    It may be smaller than the video, to sample that at the size that the model knows.
    """
    check_video(video)
    if video.colour.is_hdr:
        raise DamvsrError(
            "This video is HDR, and keyframes are 8-bit SDR pictures that would wash it out: "
            "tone-map it first, or use the upscale job, which keeps HDR."
        )
    spacing = STRIDE if spacing is None else spacing
    if not isinstance(spacing, int) or not 1 <= spacing <= WIDEST_SPACING:
        raise DamvsrError(f"Keyframes can be 1 to {WIDEST_SPACING} frames apart, not {spacing}.")
    size = output_size(video, scale, height, may_downscale=True, width=width)
    return Keyframes(video, size, checked_indices(anchors, video), spacing)


def checked_indices(indices: Iterable[int], video: Video) -> tuple[int, ...]:
    distinct = tuple(dict.fromkeys(indices))
    for index in distinct:
        if not 0 <= index < len(video):
            raise DamvsrError(
                f"There is no frame {index}: the video has {len(video)} frames, "
                f"numbered 0 to {len(video) - 1}."
            )
    return distinct


def parse_indices(text: str) -> list[int]:
    """Frame numbers as a person lists them, in that order."""
    words = re.findall(r"[^\s,;\[\]()]+", text)
    for word in words:
        if not re.fullmatch(r"[0-9]{1,12}", word):
            raise DamvsrError(f"'{word}' is not a frame number: list them as in 0, 20, 45.")
    return list(dict.fromkeys(map(int, words)))


def parse_anchors(text: str, video: Video) -> list[int]:
    """Frame numbers. The word `shots` adds the middle frame of each shot that has none."""
    numbers, for_each_shot = re.subn(r"(?i)\bshots\b", "", text)
    anchors = parse_indices(numbers)
    bare = [shot for shot in video.shots if not any(anchor in shot for anchor in anchors)]
    return anchors + [shot[len(shot) // 2] for shot in bare if for_each_shot]


def listed(items: Sequence[object], most: int = 12) -> str:
    """For a message, with the middle of a long list left out."""
    return ", ".join(
        map(str, items if len(items) <= most else [*items[: most - 1], "...", items[-1]])
    )


def keyframes_in(shot: range, anchors: Iterable[int], spacing: int = STRIDE) -> list[int]:
    inside = {anchor for anchor in anchors if anchor in shot}
    found = {shot[0]}
    for first, last in pairwise(sorted({shot[0], shot[-1], *inside})):
        offsets = _offsets(last - first, spacing)
        runs_backward = last in inside and first not in inside
        found.update(last - n if runs_backward else first + n for n in offsets)
    return sorted(found)


def _offsets(distance: int, spacing: int) -> list[int]:
    """Whole strides, so that a longer video keeps the clips of a shorter one. The last two clips
    share what is left: a clip of two or three frames is far from what the model knows."""
    offsets = [*range(0, distance, spacing), distance]
    if len(offsets) > 2:
        offsets[-2] = (offsets[-3] + distance + 1) // 2
    return offsets
