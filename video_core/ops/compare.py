"""Seeing two videos together."""

from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import torch
from torch import Tensor

from ..frame_buffer import FrameBuffer
from ..runtime.choices import LAYOUTS, Layout
from ..runtime.errors import DamvsrError
from ..runtime.host import Host
from ..runtime.limits import check_output_size
from ..video import Frames, Video, check_video
from .resize import output_size, resize

DIVIDER = 2


def compare(first: Video, second: Video, layout: Layout = "wipe", position: float = 0.5) -> Video:
    """`first` on the left and `second` on the right, at the larger one's size.

    A wipe divides the picture at `position`, a share of its width. Timing and audio are the
    second's, for as long as both last. Ranges of one file are matched by their place in it, and
    other videos from their starts.
    """
    check_video(first, second)
    if layout not in LAYOUTS or not 0 <= position <= 1:
        raise DamvsrError(
            f"The layout must be {' or '.join(LAYOUTS)}, and the position from 0 to 1."
        )
    offset = known_offset(first, second) or Fraction(0)
    if not -second.timeline.duration < offset < first.timeline.duration:
        if layout == "wipe":
            raise DamvsrError(
                "The two show different parts of one video: give both the same range."
            )
        offset = Fraction(0)
    start = min(second.timeline.index_at(float(-offset)), len(second) - 1)
    stop = max(second.timeline.index_at(float(first.timeline.duration - offset)), start + 1)
    offset += second.timeline.time(start)
    if stop - start < len(second):
        second = second.between(start, stop)
    width, height = max(
        (output_size(video, 1) for video in (first, second)), key=lambda size: size[1]
    )
    split = round(position * width)
    whole_width = width if layout == "wipe" else 2 * width
    check_output_size(whole_width, height)

    tracks = second.tracks
    if first.tracks and not (tracks and tracks.has_audio()):
        tracks = first.tracks.between(offset, offset + second.timeline.duration)

    def shown_at(index: int) -> int:
        return max(
            first.timeline.index_at(float(second.timeline.time(index) + offset) + 2e-3) - 1, 0
        )

    def opaque(frame: Tensor) -> Tensor:
        return resize(frame[:3] * frame[3:] if len(frame) == 4 else frame, width, height).clamp(
            0, 1
        )

    def read(start: int) -> Frames:
        lefts = FrameBuffer(first.mapped(opaque, "opaque", width=width, height=height, alpha=False))
        with closing(lefts), closing(second.frames(start)) as rights:
            for index, right in enumerate(map(opaque, rights), start):
                left = lefts.at(shown_at(index))
                if layout == "wipe":
                    frame = torch.cat([left[..., :split], right[..., split:]], -1)
                    frame[..., max(split - DIVIDER // 2, 0) : split + DIVIDER // 2] = 1
                    yield frame
                else:
                    yield torch.cat([left, right], -1)

    timing = tuple(
        (each.timeline.time_base, each.timeline.ticks.tobytes()) for each in (first, second)
    )
    cache_key = ("compare", first.cache_key, first.cuts, second.cache_key, timing, layout, split)
    return replace(
        second,
        width=whole_width,
        height=height,
        read=read,
        cache_key=(*cache_key, offset) if offset else cache_key,
        alpha=False,
        pixel_aspect=Fraction(1),
        tracks=tracks,
        segment_length=min(first.segment_length, second.segment_length),
    ).using(first)


def known_offset(first: Video, second: Video) -> Fraction | None:
    """How many seconds into the first the second starts, if both came from one file."""
    if first.tracks and second.tracks and first.tracks.media == second.tracks.media:
        return second.tracks.start - first.tracks.start
    return None


def temporal_profile(video: Video, row: float = 0.5, host: Host | None = None) -> Tensor:
    """One row of pixels from each frame, stacked into (frames, width, 3). Flicker shows as streaks.

    `row` is a share of the height, from the top.
    """
    check_video(video)
    if not 0 <= row <= 1:
        raise DamvsrError("The profile's row must be a share of the height, from 0 to 1.")
    line = min(int(row * video.height), video.height - 1)
    length = min(len(video), video.segment_length)  # saving the video will compute them again
    rows = video.between(0, length).mapped(
        lambda frame: frame[:3, line : line + 1], ("row", line), height=1, alpha=False
    )
    return rows.to_batch(host)[:, 0]
