"""Telling the user what reading decided about a video, and what its result will lack."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..timeline import Timeline
from .deinterlace import Scan
from .presentation import Shape
from .probe import Probe
from .sources import Source

MOST_SPANS = 8


def findings(
    source: Source, probe: Probe, canvas: Shape, scan: Scan, stored: Timeline, start: float
) -> Iterator[str]:
    """One sentence each. `start` is the range's, so that times are the source's."""

    def times(frames: Sequence[range]) -> str:
        seconds = (
            [start + float(stored.time(index)) for index in (span.start, span.stop)]
            for span in _joined(frames)
        )
        spans = ["{:.2f}-{:.2f} s".format(*span) for span in seconds]
        more = f" and {len(spans) - MOST_SPANS} more places" * (len(spans) > MOST_SPANS)
        return ", ".join(spans[:MOST_SPANS]) + more

    yield from source.notes
    if held := np.flatnonzero(np.isin(probe.ticks[:-1], list(source.damaged))).tolist():
        places = times([range(index, index + 1) for index in held])
        yield f"The video is damaged near {places}; holding the frame before the damage."

    if scan.kind != "progressive":
        rate = float(scan.timeline(stored).rate)
        yield f"The video is {scan.kind}; restoring it to {rate:.5g} fps."
    elif scan.combed_shots:
        shots = times(scan.stretches(scan.combed_shots, len(stored)))
        yield f"The video is interlaced at {shots}; deinterlacing that at the same rate."
    elif scan.is_misflagged:
        yield "The video is flagged as interlaced but shows no combing; leaving it as it is."
    if scan.clean_shots:
        shots = times(scan.stretches(scan.clean_shots, len(stored)))
        yield f"It is progressive at {shots}; showing each of those frames twice."

    if others := [frames for frames, each in probe.runs if not each.shape.is_like(canvas)]:
        yield f"The frame has another shape at {times(others)}; fitting it between black bars."
    if any(each.profile for _, each in probe.runs):
        yield "The frames have an ICC profile; converting them to sRGB."
    if any(each.is_linear for _, each in probe.runs):
        yield "The frames hold linear light; converting them to sRGB, which clips values above 1."
    if len({probe.colours[gamut].is_hdr for gamut in probe.gamuts}) > 1:
        kind = "HDR" if probe.colour.is_hdr else "SDR"
        yield f"The video changes between SDR and HDR; the result is tagged {kind} throughout."
    if probe.not_carried:
        yield f"The result will lack the video's {' and '.join(sorted(probe.not_carried))}."


def _joined(spans: Sequence[range]) -> list[range]:
    joined: list[range] = []
    for span in spans:
        follows = bool(joined) and joined[-1].stop == span.start
        joined.append(range(joined.pop().start, span.stop) if follows else span)
    return joined
