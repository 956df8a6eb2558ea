"""What MP4, Matroska and AVI headers state and PyAV does not pass on: a length and a crop."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO, NamedTuple

FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
SAMPLE_ENTRY_BYTES = 78
"""The fixed fields of an MP4 video sample entry, which its boxes follow."""

# Element IDs of RFC 9559.
EBML, SEGMENT, CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
TRACKS, TRACK_ENTRY, VIDEO = b"\x16\x54\xae\x6b", b"\xae", b"\xe0"
PIXEL_SIZE = (b"\xb0", b"\xba")
PIXEL_CROP = (b"\x54\xcc", b"\x54\xbb", b"\x54\xdd", b"\x54\xaa")
"""Left, top, right and bottom."""


@dataclass(frozen=True)
class Crop:
    """The columns and rows that are shown of frames of one size."""

    KEY = "Crop size columns rows"
    size: tuple[int, int]
    columns: range
    rows: range


class _Chunk(NamedTuple):
    """An MP4 box or a Matroska element. Its contents may run past the end of the file."""

    kind: bytes
    start: int
    body: int
    stop: int


def cut_short_at(file: BinaryIO) -> int | None:
    """How many bytes can be played, if the file is shorter than it says.

    FFmpeg ends a truncated file early and silently, and frame counts in headers are too often wrong
    to give that away.
    """
    size, head = file.seek(0, os.SEEK_END), _read(file, 0, 8)
    if head.startswith(b"RIFF"):
        return size if size < int.from_bytes(head[4:], "little") < 0xFFFFFFFF else None
    if head.startswith(EBML):
        segments = (each for each in _elements(file, 0, size) if each.kind == SEGMENT)
        return next((size for segment in segments if segment.stop > size), None)
    for box in _boxes(file, 0, size) if head[4:] in FIRST_BOXES else ():
        # Any other kind that runs over is a trailer that a phone appended.
        if box.stop > size and box.kind in (b"moov", b"moof", b"mdat"):
            return size if box.kind == b"mdat" else box.start  # half an index stops FFmpeg
    return None


def stated_crop(file: BinaryIO) -> Crop | None:
    """The first video track's clean aperture (MP4, MOV) or pixel crop (Matroska, WebM)."""
    size, head = file.seek(0, os.SEEK_END), _read(file, 0, 8)
    crop = None
    with suppress(ZeroDivisionError):
        if head.startswith(EBML):
            crop = _pixel_crop(file, size)
        elif head[4:] in FIRST_BOXES:
            crop = _clean_aperture(file, size)
    if crop is None or (len(crop.columns), len(crop.rows)) == crop.size:
        return None
    sides = zip((crop.columns, crop.rows), crop.size, strict=True)
    return crop if all(0 <= span.start < span.stop <= side for span, side in sides) else None


def _clean_aperture(file: BinaryIO, size: int) -> Crop | None:
    for media in _nested(_boxes, file, 0, size, b"moov", b"trak", b"mdia"):
        handlers = _nested(_boxes, file, media.body, media.stop, b"hdlr")
        if not any(_read(file, handler.body + 8, 4) == b"vide" for handler in handlers):
            continue
        for table in _nested(_boxes, file, media.body, media.stop, b"minf", b"stbl", b"stsd"):
            for entry in _boxes(file, table.body + 8, table.stop):
                width, height = struct.unpack(">2H", _read(file, entry.body + 24, 4))
                extras = entry.body + SAMPLE_ENTRY_BYTES
                for box in _nested(_boxes, file, extras, entry.stop, b"clap"):
                    terms = struct.unpack(">4IiIiI", _read(file, box.body, 32))
                    across, down, right, lower = map(Fraction, terms[::2], terms[1::2])
                    columns, rows = _centred(across, right, width), _centred(down, lower, height)
                    return Crop((width, height), columns, rows)
        break
    return None


def _centred(length: Fraction, offset: Fraction, side: int) -> range:
    start = int((side - length) / 2 + offset)
    return range(start, start + round(length))


def _pixel_crop(file: BinaryIO, size: int) -> Crop | None:
    for video in _nested(_elements, file, 0, size, SEGMENT, TRACKS, TRACK_ENTRY, VIDEO):
        numbers = {
            each.kind: int.from_bytes(_read(file, each.body, min(each.stop - each.body, 8)))
            for each in _elements(file, video.body, video.stop)
        }
        width, height, left, top, right, bottom = (
            numbers.get(kind, 0) for kind in (*PIXEL_SIZE, *PIXEL_CROP)
        )
        if max(width, height, left, top, right, bottom) >= 1 << 16:
            return None
        return Crop((width, height), range(left, width - right), range(top, height - bottom))
    return None


def _nested(
    chunks: Callable[[BinaryIO, int, int], Iterator[_Chunk]],
    file: BinaryIO,
    start: int,
    stop: int,
    kind: bytes,
    *inner: bytes,
) -> Iterator[_Chunk]:
    """The chunks at the end of a path of kinds."""
    for chunk in chunks(file, start, stop):
        if chunk.kind == kind:
            chunk = chunk._replace(stop=min(chunk.stop, stop))
            yield from _nested(chunks, file, chunk.body, chunk.stop, *inner) if inner else [chunk]


def _boxes(file: BinaryIO, start: int, stop: int) -> Iterator[_Chunk]:
    while start + 8 <= stop:
        length, kind, long_length = struct.unpack(">I4sQ", _read(file, start, 16))
        length, header = (long_length, 16) if length == 1 else (length, 8)
        if length < 8:
            return  # open-ended
        yield _Chunk(kind, start, start + header, start + length)
        start += length


def _elements(file: BinaryIO, start: int, stop: int) -> Iterator[_Chunk]:
    """Up to the first frames. A recorder leaves the length open until it has finished."""
    while start < stop:
        head = _read(file, start, 17)
        kind = head[: 9 - head[0].bit_length()]
        width = 9 - head[len(kind)].bit_length()
        if len(kind) > 4 or width > 8 or kind == CLUSTER:
            return
        body, unknown = start + len(kind) + width, (1 << 7 * width) - 1
        length = int.from_bytes(head[len(kind) :][:width]) & unknown
        chunk = _Chunk(kind, start, body, stop if length == unknown else body + length)
        yield chunk
        start = chunk.stop


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count).ljust(count, b"\0")
