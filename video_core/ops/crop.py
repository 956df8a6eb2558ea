"""Cutting away a video's edges: by given margins, or where they are black throughout."""

import re
from collections.abc import Sequence
from contextlib import closing

import torch

from ..runtime.errors import DamvsrError
from ..runtime.host import Host
from ..video import Video

Margins = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
BLACK = 0.11
"""Tape and compression leave a black border up to this bright."""
LIT_SHARE = 0.02
"""A line with more pixels than this above black is part of the picture."""


def cropped(video: Video, columns: range, rows: range) -> Video:
    return video.mapped(
        lambda frame: frame[:, rows.start : rows.stop, columns.start : columns.stop],
        ("cropped", columns, rows),
        width=len(columns),
        height=len(rows),
    )


def parse_crop(crop: str | Sequence[int]) -> Margins | None:
    """None for `auto`."""
    text = ":".join(map(str, crop)) if isinstance(crop, tuple | list) else str(crop).strip()
    if text.lower() == "auto":
        return None
    if not re.fullmatch(r"\d{1,6}(\s*[:,]\s*\d{1,6}){3}", text):
        raise DamvsrError(f"A crop is auto, or LEFT:TOP:RIGHT:BOTTOM in pixels, not '{text}'.")
    left, top, right, bottom = map(int, re.split("[:,]", text))
    return left, top, right, bottom


def crop_margins(video: Video, margins: Margins | None, host: Host) -> Video:
    """Without margins, its black borders are found and the host is told."""
    if margins is None:
        margins = black_borders(video, host)
        found = "Cropping black borders of {}:{}:{}:{} (left, top, right, bottom).".format(*margins)
        host.notify(found if any(margins) else "The video has no black borders to crop.")
    left, top, right, bottom = margins
    columns, rows = range(left, video.width - right), range(top, video.height - bottom)
    if not columns or not rows:
        raise DamvsrError(
            f"A crop of {left}:{top}:{right}:{bottom} leaves nothing of a "
            f"{video.width}x{video.height} video."
        )
    return cropped(video, columns, rows) if any(margins) else video


def black_borders(video: Video, host: Host) -> Margins:
    """Every frame counts, so that a wider shot or a caption in the border is never cut."""
    lit = [torch.zeros(side, dtype=torch.bool) for side in (video.width, video.height)]
    host.begin("Finding borders", len(video))
    with closing(video.frames()) as frames:
        for done, frame in enumerate(frames, 1):
            is_bright = (frame[:3].amax(0) > BLACK).float()
            for axis, lines in enumerate(lit):
                lines |= is_bright.mean(axis) > LIT_SHARE
            host.reach(done)
            if all(lines[0] and lines[-1] for lines in lit):
                break
    (left, right), (top, bottom) = (_dark_ends(lines) for lines in lit)
    return left, top, right, bottom


def _dark_ends(lit: torch.Tensor) -> list[int]:
    """Even, as subsampled chroma needs. That takes the border's soft last line with it."""
    ends = [int(lines.byte().argmax()) for lines in (lit, lit.flip(0))]
    even = [end + end % 2 for end in ends]
    return even if sum(even) < len(lit) else [0, 0]
