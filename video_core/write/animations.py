"""Finishing a job as an animated GIF or WebP."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from ..media.filters import FilterChain, Fork
from ..runtime.choices import QUALITIES, Quality
from ..runtime.host import Host
from ..video import Video
from .segments import Segments

WEBP_QUALITIES = (60, 80, 92, 100)
OWN_PALETTE = Fork("palettegen", "paletteuse=dither=bayer")
FIRST_TAG = 0x0110
"""ComfyUI reads `key:text` from the EXIF tags from this one down."""
HAS_ALPHA, HAS_EXIF = 0x10, 0x08


def write_animation(
    segments: Segments,
    muxer: str,
    quality: Quality,
    path: Path,
    metadata: Mapping[str, str],
    host: Host,
) -> None:
    video, is_gif = segments.video, muxer == "gif"
    unit = Fraction(1, 100 if is_gif else 1000)
    ticks = [round(video.timeline.time(index) / unit) for index in range(len(video) + 1)]
    ticks[-1] = max(ticks[-1], ticks[-2] + 1)
    if is_gif:
        encoder, pixels, options = "gif", "pal8", {}
        ending = {"final_delay": str(min(ticks[-1] - ticks[-2], 0xFFFF))}
    else:
        encoder, pixels, ending = "libwebp_anim", "bgra", {}
        options = {"quality": str(WEBP_QUALITIES[QUALITIES.index(quality)])}
    with av.open(f"file:{path}", "w", muxer, container_options={"loop": "0", **ending}) as output:
        stream = output.add_stream(encoder, options=options, time_base=unit)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = video.width, video.height, pixels
        for index, frame in enumerate(_decoded(segments)):
            if ticks[index + 1] > ticks[index]:
                (picture,) = FilterChain(OWN_PALETTE).run([frame]) if is_gif else [frame]
                picture.pts, picture.time_base = ticks[index], unit
                output.mux(stream.encode(picture))
            host.pulse()
        output.mux(stream.encode(None))
    if not is_gif:
        _mend_webp(path, ticks[-1], video.alpha)
        if metadata:
            _tag_webp(path, metadata, video)


def _decoded(segments: Segments) -> Iterator[av.VideoFrame]:
    for _, packet in segments.packets():
        for frame in packet.decode():
            assert isinstance(frame, av.VideoFrame)
            yield frame


def _mend_webp(path: Path, milliseconds: int, alpha: bool) -> None:
    """libwebp guesses the last frame's duration, and overlooks a clear canvas around a sprite."""
    data, chunk, durations = bytearray(path.read_bytes()), 12, []
    while chunk < len(data):
        kind, size = data[chunk : chunk + 4], int.from_bytes(data[chunk + 4 : chunk + 8], "little")
        if kind == b"VP8X" and alpha:
            data[chunk + 8] |= HAS_ALPHA
        if kind == b"ANMF":
            durations.append(slice(chunk + 20, chunk + 23))
        chunk += 8 + size + size % 2
    if durations:
        earlier = sum(int.from_bytes(data[field], "little") for field in durations[:-1])
        data[durations[-1]] = min(milliseconds - earlier, 0xFFFFFF).to_bytes(3, "little")
    path.write_bytes(data)


def _tag_webp(path: Path, metadata: Mapping[str, str], video: Video) -> None:
    exif, chunks = Image.Exif(), bytearray(path.read_bytes()[12:])
    for number, (key, text) in enumerate(metadata.items()):
        exif[FIRST_TAG - number] = f"{key}:{text}"
    if not chunks.startswith(b"VP8X"):  # a still picture lacks the header that has the flags
        sides = b"".join((side - 1).to_bytes(3, "little") for side in (video.width, video.height))
        chunks[:0] = _riff_chunk(b"VP8X", bytes([HAS_ALPHA * video.alpha, 0, 0, 0]) + sides)
    chunks[8] |= HAS_EXIF
    tags = _riff_chunk(b"EXIF", exif.tobytes().removeprefix(b"Exif\0\0"))
    path.write_bytes(_riff_chunk(b"RIFF", b"WEBP" + chunks + tags))


def _riff_chunk(kind: bytes, contents: bytes) -> bytes:
    return kind + len(contents).to_bytes(4, "little") + contents + bytes(len(contents) % 2)
