"""A short video as a file that any browser plays and seeks in, encoded in haste."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..media.formats import MP4, Encoding
from ..runtime.errors import DamvsrError, explained
from ..runtime.files import replacing
from ..runtime.host import Host
from ..video import Video
from .encoder import Encoder
from .mux import mux
from .remux import Remuxer
from .segments import Segments

HASTE = ("preset", "superfast"), ("g", "12")


def write_preview(video: Video, path: Path, crf: float, host: Host) -> None:
    """As one segment, with the audio if MP4 can hold that."""
    video = replace(video, cache_key=(path.name,), segment_length=len(video))
    encoder = Encoder.choose(video, MP4, Encoding("h264", crf=crf, bit_depth=8))
    segments = Segments(video, replace(encoder, options=encoder.options + HASTE), path.parent)
    remuxer = None
    with suppress(DamvsrError):
        remuxer = Remuxer(video.tracks, MP4, host) if video.tracks else None
    with explained(f"write '{path}'"):
        segments.folder.mkdir(parents=True, exist_ok=True)
        with segments.claimed(path), replacing(path) as partial:
            segments.complete([0], host)
            mux(segments, remuxer, MP4, partial, {}, host)
