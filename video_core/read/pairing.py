"""Finding the same moments in two videos, one of which may be a trial of a range of the other."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import inf
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..media.formats import CONTAINERS
from ..ops.compare import known_offset
from ..runtime.choices import Deinterlace
from ..runtime.errors import DamvsrError
from ..runtime.host import Host
from ..video import Video
from .read import read_video
from .sources import open_source

PROBES = 48
"""The most frames of a trial that are looked for."""
THUMBNAIL = (27, 48)
ALIKE, SAME = 0.1, 0.005
"""Distances between thumbnails, which are 1 less their correlation."""
SLACK = 0.5
"""Seconds by which headers may misstate a length."""


def read_pair(
    paths: Sequence[Path],
    start: float,
    duration: float | None,
    deinterlace: Deinterlace,
    folder_rate: Fraction | None,
    host: Host,
) -> list[Video]:
    """The same moments of a source and its result, in either order. The range is the source's.

    A folder of frames with no rate given takes that of the file beside it.
    """
    files = [path for path in paths if not path.is_dir()]
    is_untimed = folder_rate is None and len(files) == 1
    if is_untimed:
        folder_rate = read_video(files[0], duration=2, deinterlace=deinterlace).timeline.rate
    rate = folder_rate or Fraction(25)
    sources = [open_source(path, rate) for path in paths]
    lengths = [source.stated_seconds or inf for source in sources]

    def likeness_to_a_result(side: int) -> tuple[bool, int, float, int]:
        is_writable = paths[side].is_dir() or paths[side].suffix.lower() in CONTAINERS
        area = sources[side].first().presentation.shape.area
        return is_writable, area, -round(min(lengths[side], 1e9)), side

    result = max(range(2), key=likeness_to_a_result)

    def read(starts: Sequence[float], seconds: float | None) -> list[Video]:
        videos = [
            read_video(
                path,
                start=starts[side],
                duration=seconds,
                deinterlace="off" if side == result else deinterlace,
                folder_rate=rate,
                host=host,
            )
            for side, path in enumerate(paths)
        ]
        return _with_one_timeline(videos, paths.index(files[0]) if is_untimed else None)

    if start or duration is not None:
        # A trial is shorter than its source by at least its start.
        if abs(lengths[0] - lengths[1]) < min(start / 2 or SLACK, SLACK):
            return read((start, start), duration)
        trial = lengths.index(min(lengths))
        if start < max(lengths):
            pair = read([start * (side != trial) for side in range(2)], duration)
            opening = pair[trial].between(0, (len(pair[trial]) + 1) // 2)
            if _place(opening, pair[1 - trial], [0], SAME, host) == 0:
                return pair
    return aligned(read((0, 0), None), host, start, duration)


def aligned(
    pair: Sequence[Video], host: Host, start: float = 0, duration: float | None = None
) -> list[Video]:
    """Both, cut to where the shorter lies in the longer, and to that range of the longer."""
    order = 1 if pair[0].timeline.duration <= pair[1].timeline.duration else -1
    part, whole = pair[::order]
    is_whole = not start and duration is None
    if is_whole and known_offset(*pair) is not None:
        return list(pair)
    first: int | None = 0
    if len(starts := _starts(part, whole)) > 1:
        stated = whole.timeline.index_at(start)
        likely = [stated, 0] if stated in starts else [0]
        if (first := _place(part, whole, likely, ALIKE, host)) is None:
            host.notify("The shorter video is not found in the longer, so they are paired by time.")
            first = likely[0]
    if is_whole and not first:
        return list(pair)
    offset = float(whole.timeline.time(first or 0))
    end, begin = offset + float(part.timeline.duration), max(start, offset)
    stop = min(end, (start or offset) + (duration or inf))
    spans = [
        [video.timeline.index_at(seconds - lead) for seconds in (begin, stop)]
        for video, lead in ((part, offset), (whole, 0))
    ]
    if any(a >= b for a, b in spans):
        raise DamvsrError(
            f"The shorter video shows {offset:g} to {end:g} s of the longer, "
            f"which has no frames in the range from {start:g} s."
        )
    if offset:
        host.notify(f"The shorter video starts at {offset:g} s of the longer.")
    return [part.between(*spans[0]), whole.between(*spans[1])][::order]


def _with_one_timeline(videos: list[Video], timed: int | None) -> list[Video]:
    """A folder has no times and a GIF rounds them, so as many frames are paired one by one."""
    first, second = (video.timeline for video in videos)
    is_rounded = abs(first.duration - second.duration) < min(1 / second.rate, Fraction(1, 20))
    if len(first) != len(second) or (timed is None and not is_rounded):
        return videos
    timeline = first if timed == 0 else second
    return [replace(video, timeline=timeline) for video in videos]


def _starts(part: Video, whole: Video) -> range:
    """The frames of `whole` from which `part` fits, give or take half a frame."""
    spare = whole.timeline.duration - part.timeline.duration + 1 / whole.timeline.rate / 2
    return range(max(whole.timeline.index_at(float(spare)), 1))


def _place(
    part: Video, whole: Video, likely: Sequence[int], furthest: float, host: Host
) -> int | None:
    """The frame of `whole` at which `part` starts. Where little moves, a likely one wins."""
    count = min(len(part), part.segment_length, PROBES)
    host.begin("Matching", len(whole))
    probes = torch.stack([_signature(frame) for frame in part.between(0, count).frames()])
    distances = torch.empty(len(whole), count)
    for index, frame in enumerate(whole.frames()):
        distances[index] = (probes - _signature(frame)).square().sum(1) / 2
        host.reach(index + 1)
    times, offsets = (v.timeline.ticks[:-1] * float(v.timeline.time_base) for v in (whole, part))
    moments = times[: len(_starts(part, whole)), None] + offsets[:count]
    shown = np.searchsorted(times, moments + 2e-3) - 1
    costs = distances.numpy()[shown, np.arange(count)].mean(1)
    if (least := costs.min()) > furthest:
        return None
    return next((each for each in likely if costs[each] <= 1.1 * least + 1e-6), int(costs.argmin()))


def _signature(frame: Tensor) -> Tensor:
    """Of length 1 unless the frame is flat, then with its level, which tells flat ones apart."""
    thumbnail = F.adaptive_avg_pool2d(frame, THUMBNAIL)
    thumbnail = thumbnail[:3] * thumbnail[3:] if len(frame) == 4 else thumbnail
    levels = thumbnail.mean((1, 2), keepdim=True)
    pattern = (thumbnail - levels).flatten()
    return torch.cat([pattern / (pattern.norm() + 0.5), 0.3 * levels.flatten()])
