"""A file or a folder of frames, as a Video."""

import math
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import av
import torch

from ..conversions import frame_rate
from ..media.colour import check_matrix
from ..media.demux import CHANGED, Media, name_of
from ..media.side_data import check_dolby_vision
from ..media.tracks import Tracks
from ..ops.crop import crop_margins, parse_crop
from ..runtime.choices import DEINTERLACE_CHOICES, DEINTERLACE_RATES, Deinterlace, DeinterlaceRate
from ..runtime.devices import converting_device, upload
from ..runtime.errors import DamvsrError, check_choice, explained
from ..runtime.files import stamp_of
from ..runtime.host import Host
from ..runtime.limits import check_input_size
from ..runtime.threads import prefetch, queue_length
from ..timeline import Timeline
from ..video import Frames, OnAnyDevice, Video
from .decoder import IrregularStream
from .notices import findings
from .presentation import Presentation, Presenter, Shape, canvas_for
from .probe import Probe
from .sources import Decoded, Source, open_source


def read_video(
    path: str | PathLike[str] | bytes,
    *,
    start: float = 0,
    duration: float | None = None,
    deinterlace: Deinterlace = "auto",
    deinterlace_rate: DeinterlaceRate = "field",
    crop: str | Sequence[int] | None = None,
    folder_rate: Fraction | float | str = 25,
    host: Host | None = None,
) -> Video:
    """Open a video file, its contents, or a folder of numbered frames shown at `folder_rate`.

    The range, in seconds, is decoded once now to count its frames and find its cuts and fields.
    Frames come out upright and progressive: one for each field, or for each frame. `crop` is "auto"
    for black borders, or the margins left, top, right and bottom. The host is told what is decided.
    """
    host = host or Host()
    if not isinstance(path, str | PathLike | bytes):
        raise DamvsrError(f"A video is read from a path or bytes, not this {type(path).__name__}.")
    media: Media = path if isinstance(path, bytes) else Path(path)
    name = name_of(media)
    if not _is_range(start, duration):
        raise DamvsrError("A range must start at 0 seconds or later and have a positive duration.")
    check_choice("Deinterlacing", deinterlace, DEINTERLACE_CHOICES)
    check_choice("The deinterlacing rate", deinterlace_rate, DEINTERLACE_RATES)
    margins = parse_crop(crop) if crop else (0, 0, 0, 0)
    source, stamp = open_source(media, frame_rate(folder_rate)), _stamp(media)
    first = source.first().frame
    check_dolby_vision(first, name)
    origin = first.pts or 0
    begin, end = (
        origin + (seconds - 5e-4) / source.time_base
        for seconds in (start, start + (duration or math.inf))
    )

    def in_range(frames: Generator[Decoded]) -> Generator[Decoded]:
        with closing(frames):
            for frame, presentation in frames:
                if (frame.pts or 0) >= end:
                    return
                if (frame.pts or 0) >= begin:
                    check_input_size(frame.width, frame.height, name)
                    check_matrix(frame, name)
                    yield Decoded(frame, presentation)

    def probed(frames: Generator[Decoded]) -> Probe:
        probe = Probe(first, deinterlace)
        host.begin("Reading", source.expected_frames if is_whole else None)
        with explained(f"read {name}"), closing(prefetch(in_range(frames), 4)) as ahead:
            for count, decoded in enumerate(ahead, 1):
                probe.add(*decoded)
                host.reach(count)
        return probe

    is_whole = not start and duration is None
    try:
        # A range's cache key would count the packets read ahead, and so the machine's cores.
        probe = probed(source.decode_in_parallel() if is_whole else source.decode(start))
    except IrregularStream:
        source = open_source(media, frame_rate(folder_rate))
        first = source.first().frame
        probe = probed(source.decode())
    if not len(probe):
        raise DamvsrError(f"Cannot read {name}: it has no frames in the range from {start:g} s.")
    if is_whole and source.held_until:
        probe.ticks[-1] = max(probe.ticks[-1], source.held_until)

    stored = Timeline.measured(probe.ticks, source.time_base, source.rate)
    scan = probe.fields.scan(stored.rate, probe.top.cuts(), probe.bottom.cuts())
    kind = "partly interlaced" if scan.kind == "progressive" and scan.combed_shots else scan.kind
    scan = scan.at_frame_rate() if deinterlace_rate == "frame" else scan
    timeline, alpha = scan.timeline(stored), probe.is_transparent
    canvas = canvas_for(probe.shapes)
    for finding in findings(source, probe, canvas, scan, stored, start):
        host.notify(finding)
    # Each by the first result frame that it applies to.
    runs = [(scan.result_index(frames.start), each) for frames, each in probe.runs]

    changed = f"Cannot read {name}: {CHANGED}."

    @contextmanager
    def decoding_from(number: int) -> Iterator[Iterator[av.VideoFrame]]:
        """A seek is trusted only if it finds the very frame that the probe saw there."""
        tick = probe.ticks[number]
        seeks = [float((tick - origin) * source.time_base)] if source.can_seek else []
        for near in (*seeks, start):
            with closing(in_range(source.decode(near))) as decoded:
                frames = (each.frame for each in decoded)
                while (found := next(frames, None)) and (found.pts or 0) < tick:
                    host.pulse()
                if found and found.pts == tick:
                    yield chain([found], frames)
                    return
        raise DamvsrError(changed)

    def read(index: int, device: torch.device) -> Frames:
        if _stamp(media) != stamp:
            raise DamvsrError(changed)
        present = Presenter(canvas, alpha, converting_device(device))
        wanted = len(timeline) - index
        if wanted <= 0:
            return
        with explained(f"read {name}"), decoding_from(scan.first_needed(index)) as decoded:
            restored = islice(scan.restore(decoded, index, host.pulse), wanted)
            tensors = (
                present(frame, runs[bisect_right(runs, number, key=lambda run: run[0]) - 1][1])
                for number, frame in enumerate(restored, index)
            )
            with closing(prefetch(tensors, queue_length(canvas.width, canvas.height))) as ahead:
                for pixels in ahead:
                    yield upload(pixels, device)
                    wanted -= 1
        if wanted:
            raise DamvsrError(changed)

    turn = runs[0][1].orientation
    cache_key = (source.digest.hexdigest(), probe.ticks[0], scan.decisions, turn, probe.colour)
    video = Video(
        canvas.width,
        canvas.height,
        timeline,
        OnAnyDevice(read),
        cache_key if _is_plain(runs, canvas) else (*cache_key, canvas, *runs),
        alpha=alpha,
        colour=probe.colour,
        pixel_aspect=canvas.pixel_aspect,
        scan=kind,
        cuts=scan.cuts(len(timeline)),
        tracks=_tracks(media, source, probe.ticks[0], None if is_whole else timeline.duration),
        origins=(media,) if isinstance(media, Path) else (),
    )
    return crop_margins(video, margins, host)


def _is_range(start: float, duration: float | None) -> bool:
    try:
        return 0 <= start < math.inf and (duration is None or duration > 0)
    except TypeError:
        return False


def _is_plain(runs: list[tuple[int, Presentation]], canvas: Shape) -> bool:
    """Whether every frame is only turned like the first, and brought to the largest size."""
    return all(
        each.orientation == runs[0][1].orientation
        and each.shape.is_like(canvas)
        and not (each.crop or each.is_recoloured)
        for _, each in runs
    )


def _stamp(media: Media) -> object:
    return stamp_of(media) if isinstance(media, Path) and media.is_file() else None


def _tracks(media: Media, source: Source, tick: int, duration: Fraction | None) -> Tracks | None:
    if not source.has_tracks:
        return None
    jumps = tuple(offset * source.time_base for offset in source.offsets)
    return Tracks(media, tick * source.time_base, duration, jumps)
