"""Encoding a run of frames into one segment file."""

import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count
from math import ceil
from pathlib import Path

import av
import numpy as np

from ..media.colour import Colour
from ..media.formats import ANIMATIONS, CODECS, HARDWARE_CODECS, Container, Encoding
from ..media.pixels import FromTensor
from ..runtime.choices import QUALITIES
from ..runtime.errors import DamvsrError
from ..runtime.files import replacing
from ..video import Video

os.environ.setdefault("SVT_LOG", "1")  # otherwise the AV1 encoder prints a banner per segment

PRORES_PROFILES = ("proxy", "standard", "hq", "hq")
NARROWEST_HEVC = 64
"""On narrower frames x265 writes outside its buffers."""
FEWEST_AV1_BLOCKS, NARROWEST_AV1 = 4, 3
"""With fewer blocks of 8x8 pixels SVT-AV1 does too. It refuses a shorter side."""
BASELINE_SIZE = (1280, 720)
"""Every hardware encoder accepts 8-bit frames of this size, so a failure is the device's."""


@dataclass(frozen=True)
class Encoder:
    """Every setting that shapes a segment's bytes."""

    KEY = "Encoder name pixel_format options colour size rate pixel_aspect"
    name: str
    pixel_format: str
    options: tuple[tuple[str, str], ...]
    colour: Colour
    size: tuple[int, int]
    rate: Fraction
    pixel_aspect: Fraction

    @classmethod
    def choose(cls, video: Video, container: Container, asked: Encoding) -> "Encoder":
        is_deep = (asked.bit_depth or video.colour.depth) > 8 and container.muxer not in ANIMATIONS
        name = asked.codec or _default_codec(container, video, is_deep)
        if name == "hevc" and video.width < NARROWEST_HEVC:
            raise DamvsrError(
                f"hevc needs frames at least {NARROWEST_HEVC} pixels wide: choose another codec."
            )
        blocks, side = (
            ceil(video.width / 8) * ceil(video.height / 8),
            min(video.width, video.height),
        )
        if name == "av1" and (blocks < FEWEST_AV1_BLOCKS or side < NARROWEST_AV1):
            raise DamvsrError(
                f"av1 cannot encode frames as small as {video.width}x{video.height}: "
                "choose another codec."
            )
        if name.partition("_")[0] not in container.codecs:
            raise DamvsrError(
                f"That kind of file cannot hold {name}; it can hold {', '.join(container.codecs)}."
            )
        codec, level = CODECS[name], QUALITIES.index(asked.quality)
        keeps_alpha = video.alpha and container.muxer != "mp4"
        pixel_format = ((keeps_alpha and codec.transparent) or codec.opaque)[is_deep]
        if codec.encoder not in av.codecs_available:
            raise DamvsrError(f"This FFmpeg has no {name}: choose another codec.")
        if is_deep and pixel_format not in _pixel_formats(codec.encoder):
            raise DamvsrError(
                f"This FFmpeg writes {name} in 8 bits only: choose av1, or that depth."
            )
        # Limited range plays everywhere, and FFmpeg's full-range chroma is half a level off grey.
        colour = replace(video.colour.as_played(video.width, video.height), full_range=False)
        options = dict(codec.options)
        if codec.crfs:
            crf = codec.crfs[level] if asked.crf is None else asked.crf
            crf = crf if name in ("h264", "hevc") else max(round(crf), 1)
            quantizer = min(crf, codec.worst_crf) * codec.crf_multiplier
            options |= dict.fromkeys(codec.crf_options, str(quantizer))
        gaps = np.diff(video.timeline.ticks)[[0, *range(-min(len(video), 3), 0)]]
        if name in ("h264", "hevc") and gaps.max() > 1.5 * gaps.min():
            options["bf"] = "0"  # with B-frames, MP4 would cut a long last frame short
        if name == "hevc":
            options["x265-params"] += _hdr10_parameters(colour)
        if name == "prores":
            options["profile"] = "4444" if video.alpha else PRORES_PROFILES[level]
        if name == "png":
            colour = video.colour  # tagging an untagged picture BT.709 would darken it in viewers
        rate = min(max(video.timeline.rate, Fraction(1)), Fraction(240))
        size = FromTensor(pixel_format, colour).padded_size(video.width, video.height)
        encoder = cls(
            codec.encoder,
            pixel_format,
            tuple(options.items()),
            colour,
            size,
            rate,
            video.pixel_aspect,
        )
        if name in HARDWARE_CODECS:
            encoder.check()
        return encoder

    @property
    def muxer(self) -> str:
        return "nut" if self.name == "png" else "matroska"

    @property
    def reorder_depth(self) -> int:
        """The furthest that a frame is decoded behind its place."""
        return 2 if self.name in ("libx264", "libx265") and ("bf", "0") not in self.options else 0

    def check(self) -> None:
        """Whether a hardware encoder works shows only when it is opened."""
        try:
            self.try_settings()
        except DamvsrError:
            baseline = replace(self, size=BASELINE_SIZE, pixel_format="nv12", rate=Fraction(25))
            try:
                baseline.try_settings()
            except DamvsrError as error:
                raise DamvsrError(
                    f"{self.name} cannot be opened on this machine: it needs a GPU that has this "
                    "encoder, and a current driver; choose another codec."
                ) from error
            raise

    def try_settings(self) -> None:
        context = av.CodecContext.create(self.name, "w")
        assert isinstance(context, av.VideoCodecContext)
        context.options = dict(self.options)
        self._open(context)

    def _open(self, context: av.VideoCodecContext) -> None:
        context.width, context.height = self.size
        context.pix_fmt, context.time_base = self.pixel_format, 1 / self.rate
        context.sample_aspect_ratio, context.thread_type = self.pixel_aspect, "AUTO"
        self.colour.tag(context)
        try:
            context.open()
        except av.FFmpegError as error:
            raise DamvsrError(
                f"{self.name} cannot encode {self.size[0]}x{self.size[1]} {self.pixel_format} "
                "frames on this machine: choose another codec."
            ) from error

    @contextmanager
    def segment(self, path: Path, title: str) -> Iterator[Callable[[av.VideoFrame], None]]:
        """A function that takes each frame. The segment is stamped at a constant rate."""
        with replacing(path) as partial, av.open(f"file:{partial}", "w", self.muxer) as output:
            output.metadata["title"] = title
            stream = output.add_stream(self.name, self.rate, dict(self.options))
            assert isinstance(stream, av.VideoStream)
            self._open(stream.codec_context)
            showing_times, decoding_times = count(), count(-self.reorder_depth)

            def store(frame: av.VideoFrame | None) -> None:
                for packet in stream.encode(frame):
                    packet.dts = next(decoding_times)  # x265's own are junk in very short runs
                    output.mux(packet)

            def encode(frame: av.VideoFrame) -> None:
                frame.pts, frame.time_base = next(showing_times), 1 / self.rate
                store(frame)

            yield encode
            store(None)

    def can_continue(self, segment_path: Path) -> bool:
        """Whether new segments have the same parameter sets, which joining by stream copy needs."""
        frame = av.VideoFrame(*self.size, self.pixel_format)
        for plane in frame.planes:
            plane.update(bytes(plane.buffer_size))
        with tempfile.TemporaryDirectory() as directory:
            with self.segment(probe_path := Path(directory, "probe"), "") as encode:
                encode(frame)
            return self._read_parameter_sets(probe_path) == self._read_parameter_sets(segment_path)

    def _read_parameter_sets(self, segment_path: Path) -> list[bytes]:
        """The extradata of each video stream, without the SEI in which x265 names its version."""
        with av.open(f"file:{segment_path}", "r", self.muxer) as segment:
            records = [stream.codec_context.extradata or b"" for stream in segment.streams.video]
        return list(map(_strip_x265_sei, records)) if self.name == "libx265" else records


def _strip_x265_sei(record: bytes) -> bytes:
    """`record` is an hvcC box: 23 fixed bytes, then one VPS, SPS, PPS and SEI, each in an array."""
    offset = 23
    for _ in ("VPS", "SPS", "PPS"):  # type (1 byte), count (2), length (2), NAL unit
        offset += 5 + int.from_bytes(record[offset + 3 : offset + 5])
    return record[:offset]


def _default_codec(container: Container, video: Video, is_deep: bool) -> str:
    if video.alpha and container.muxer != "mp4":
        return next(name for name in container.codecs if CODECS[name].transparent)
    # Almost no hardware plays 10-bit H.264, and PyAV's own FFmpeg cannot write 10-bit VP9.
    unfit = ["h264", "vp9"] * is_deep + ["hevc"] * (video.width < NARROWEST_HEVC)
    return next(name for name in container.codecs if name not in unfit)


def _pixel_formats(encoder: str) -> set[str]:
    return {each.name for each in av.Codec(encoder, "w").video_formats or ()}


def _hdr10_parameters(colour: Colour) -> str:
    parameters = ""
    if colour.mastering_display:
        *ratios, has_primaries, has_luminance = struct.unpack_from("22i", colour.mastering_display)
        if has_primaries and has_luminance:
            values = [top / bottom for top, bottom in zip(ratios[::2], ratios[1::2], strict=True)]
            red, green, blue, white = (
                f"({round(values[i] * 50000)},{round(values[i + 1] * 50000)})" for i in (0, 2, 4, 6)
            )
            darkest, brightest = (round(value * 10000) for value in values[8:])
            parameters += f":master-display=G{green}B{blue}R{red}WP{white}L({brightest},{darkest})"
    if colour.light_level:
        parameters += ":max-cll={},{}".format(*struct.unpack_from("2I", colour.light_level))
    return parameters
