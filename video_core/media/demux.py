"""Opening media files that may be anything."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import lru_cache
from math import ceil
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard, Stream

from ..runtime.errors import DamvsrError, explained
from ..runtime.files import stamp_of
from .headers import cut_short_at

Media = Path | bytes
"""A file, or its contents."""

TRUNCATED = "the file is truncated, and no frame of it can be played"
CHANGED = "it changed after it was opened"
HEADERLESS = ("mpegts", "mpeg", "flv")
LONGEST_SEARCH = 10**7
INTERLEAVING = 30
"""Seconds by which one track may run ahead of another in a file."""
MPEGTS_OPTIONS = {"merge_pmt_versions": "1"}
"""Joined broadcast recordings may number their tracks differently."""


def name_of(media: Media) -> str:
    return f"'{media}'" if isinstance(media, Path) else "the video in memory"


@contextmanager
def open_media(media: Media) -> Iterator[InputContainer]:
    """MPEG-TS is opened twice, because PyAV warns if another demuxer is given its options."""
    with _open_container(media) as container:
        if container.format.name != "mpegts":
            yield container
            return
    with _open_container(media, **MPEGTS_OPTIONS) as container:
        yield container


@contextmanager
def _open_container(media: Media, **options: str) -> Iterator[InputContainer]:
    """FFmpeg gets an open file and no protocols, so no name or playlist can lead elsewhere."""
    name = name_of(media)
    with ExitStack() as stack:
        with explained(f"read {name}"):
            file = stack.enter_context(open_binary(media))
            if not file.seek(0, os.SEEK_END):
                raise DamvsrError(f"Cannot read {name}: the file is empty.")
            playable = cut_short_at(file)
            file.seek(0)
        options["protocol_whitelist"] = "none"
        try:
            readable = file if playable is None else _Prefix(file, playable)
            container = av.open(readable, "r", container_options=options)
        except (av.FFmpegError, OSError) as error:
            cause = "it is not a video, or is damaged" if playable is None else TRUNCATED
            raise DamvsrError(f"Cannot read {name}: {cause}.") from error
        yield stack.enter_context(container)


@contextmanager
def open_with_late_tracks(media: Media, until: Fraction | None = None) -> Iterator[InputContainer]:
    """With every track that starts before that time on the file's clock, or else anywhere.

    Broadcasts, DVDs and FLV announce no tracks, and FFmpeg looks only at their first seconds.
    """
    with open_media(media) as container:
        if (format_name := container.format.name) not in HEADERLESS:
            yield container
            return
        began = Fraction(container.start_time or 0, av.time_base)
        seconds = LONGEST_SEARCH if until is None else max(ceil(until - began), 0) + INTERLEAVING
        stamp = stamp_of(media) if isinstance(media, Path) else None
        # The search reads the whole file, so its answer is kept. Contents in memory are not.
        search = _searched_tracks if stamp else _searched_tracks.__wrapped__
        if search(media, stamp, format_name, seconds) == _usable_tracks(container):
            yield container
            return
    with _searched(media, format_name, seconds) as container:
        yield container


@contextmanager
def _searched(media: Media, format_name: str, seconds: int) -> Iterator[InputContainer]:
    options = {"analyzeduration": str(seconds * av.time_base), "probesize": str(1 << 60)}
    if format_name == "mpegts":
        options |= {**MPEGTS_OPTIONS, "scan_all_pmts": "1"}
    # Without nobuffer, FFmpeg would hold in memory all that it looked at.
    with _open_container(media, **options, fflags="+nobuffer") as container:
        with explained(f"read {name_of(media)}"):
            container.seek(0, unsupported_byte_offset=True)
        yield container


@lru_cache(16)
def _searched_tracks(media: Media, stamp: object, format_name: str, seconds: int) -> int:
    with _searched(media, format_name, seconds) as container:
        return _usable_tracks(container)


def _usable_tracks(container: InputContainer) -> int:
    """A track that is announced but not yet seen has no rate or size."""
    rates = [s.codec_context.sample_rate for s in container.streams.audio if s.codec_context]
    widths = [s.codec_context.width for s in container.streams.video if s.codec_context]
    return len(container.streams) - (rates + widths).count(0)


def demux(
    container: InputContainer, streams: Sequence[Stream], media: Media
) -> Iterator[av.Packet]:
    """Those streams' packets. Where the format allows, the others are not even read."""
    for stream in container.streams:
        if stream not in streams:
            stream.discard = Discard.all
    # After the last packet, PyAV trips over any stream that has appeared since the opening.
    with explained(f"read {name_of(media)}"), suppress(IndexError):
        try:
            yield from container.demux(list(streams)) if streams else ()
        except av.InvalidDataError:
            if not is_cut_short(media):
                raise
            for stream in streams:  # as at any end, to drain the decoders
                packet: av.Packet = av.Packet()
                packet.stream, packet.time_base = stream, stream.time_base or Fraction(1)
                yield packet


def is_cut_short(media: Media) -> bool:
    with open_binary(media) as file:
        return cut_short_at(file) is not None


def clock_may_jump(container: InputContainer) -> bool:
    """Broadcast and DVD formats stamp packets from a clock that each recording sets anew."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def is_jump(step: Fraction | float, may_jump: bool) -> bool:
    """Whether a step of so many seconds shows two recordings joined, rather than a pause."""
    return step < -0.25 or (may_jump and step > 10)


def open_binary(media: Media) -> BinaryIO:
    if isinstance(media, bytes):
        return io.BytesIO(media)
    if media.exists() and not media.is_file():
        raise DamvsrError(f"Cannot read {name_of(media)}: it is not a regular file.")
    return media.open("rb")


class _Prefix:
    """A file that ends early."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size, self.tell = file, size, file.tell

    def read(self, count: int) -> bytes:
        return self.file.read(max(min(count, self.size - self.tell()), 0))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self.file.seek(self.size + offset)
        return self.file.seek(offset, whence)


def as_fraction(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)
