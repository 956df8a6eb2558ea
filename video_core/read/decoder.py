"""Decoding a video stream, with what PyAV does not pass on for each frame."""

import re
from collections.abc import Callable
from fractions import Fraction

import av
from av.sidedata.sidedata import Type as SideData

from ..media.colour import UNSPECIFIED
from ..media.demux import as_fraction
from ..media.icc import changes_colours
from ..runtime.errors import DamvsrError

IS_OF_CODEC: dict[str, Callable[[bytes], object]] = {
    "mpeg2video": lambda packet: b"\0\0\1\xb3" in packet,
    "h264": re.compile(rb"\0+\0\x01\x09.\0+\0\x01", re.S).match,
    "hevc": re.compile(rb"\0+\0\x01\x46\x01.\0+\0\x01", re.S).match,
}
"""By a sequence header, or by the opening delimiter that MPEG-TS requires."""

SLOW_CODECS, SMALLEST_SLOW_FRAME = ("h264", "hevc", "vp9"), 640 * 480
"""These keep to one core, as a rule, unless several frames are decoded at once."""
LONGEST_DELAY = 48
"""Frames: more than threads and reordering hold back together."""


class IrregularStream(Exception):
    """It is damaged, lacks frames or changes its aspect, and only `Decoder` can tell where."""


class Decoder:
    def __init__(self, stream: av.VideoStream, name: str) -> None:
        self.context, self.name = _context_for(stream), name
        self.may_switch = stream.container.format.name == "mpegts" and stream.name in IS_OF_CODEC
        self.has_failed = False
        """Whether the last packet was damaged. Like a player, the frame before it is then held."""
        self.aspect: Fraction | None = None
        self.keyframe_aspects: dict[int | None, Fraction] = {}
        self.icc_profile = b""

    def decode(self, packet: av.Packet) -> list[tuple[av.VideoFrame, Fraction, bytes]]:
        """Frames, each with the stream's pixel aspect for it and any ICC profile to apply."""
        if self.may_switch and packet.size:
            self._check_codec(packet)
        frames, decoded = self.frames_from(packet), []
        # The decoder's aspect changes at a keyframe, a few frames before that comes out.
        if packet.is_keyframe:
            self.keyframe_aspects[packet.pts] = self._latest_aspect()
        for frame in frames:
            if frame.key_frame or self.aspect is None:
                self.aspect = self.keyframe_aspects.pop(frame.pts, self._latest_aspect())
            decoded.append((frame, self.aspect, self._profile(frame)))
        return decoded

    def close(self) -> None:
        """Freeing a decoder holds the GIL, which a thread of its own may need to log an error."""
        self.context.flush_buffers()

    def frames_from(self, packet: av.Packet) -> list[av.VideoFrame]:
        self.has_failed = False
        try:
            return self.context.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            self.has_failed = True
            return []

    def _check_codec(self, packet: av.Packet) -> None:
        """FFmpeg cuts packets wrongly where joined broadcasts differ in codec, and loses frames."""
        own, data = self.context.name, bytes(packet)
        for codec, is_of_it in IS_OF_CODEC.items():
            if codec != own and is_of_it(data):
                raise DamvsrError(
                    f"Cannot read {self.name}: it joins {codec} and {own} video, "
                    "so each recording needs a file of its own."
                )

    def _latest_aspect(self) -> Fraction:
        return as_fraction(self.context.sample_aspect_ratio or 1)

    def _profile(self, frame: av.VideoFrame) -> bytes:
        side_data = frame.side_data.get(SideData.ICC_PROFILE)
        if side_data or self.context.name != "apng":  # APNG attaches it to the first frame only
            self.icc_profile = bytes(side_data or b"")
        if self.icc_profile and self.context.name in ("png", "apng"):
            # FFmpeg drops iCCP if there is a cICP chunk, so any tags come from gAMA and cHRM,
            # which iCCP overrides.
            frame.color_primaries = frame.color_trc = UNSPECIFIED
        if UNSPECIFIED not in (frame.color_primaries, frame.color_trc):
            return b""  # colour tags take precedence
        return self.icc_profile if changes_colours(self.icc_profile) else b""


class ParallelDecoder(Decoder):
    """It decodes several frames at once, and gives what `Decoder` would or raises."""

    def __init__(self, stream: av.VideoStream, name: str) -> None:
        super().__init__(stream, name)
        self.context.thread_type, self.context.options = "AUTO", {"err_detect": "explode"}
        self.stated_aspect, self.frames_due = self._latest_aspect(), 0

    @staticmethod
    def suits(stream: av.VideoStream) -> bool:
        pixels = stream.codec_context.width * stream.codec_context.height
        return stream.name in SLOW_CODECS and pixels >= SMALLEST_SLOW_FRAME

    def frames_from(self, packet: av.Packet) -> list[av.VideoFrame]:
        frames = super().frames_from(packet)
        is_damaged = self.has_failed or packet.is_corrupt or any(each.is_corrupt for each in frames)
        # While a decoder drains, PyAV hides an error and drops the frames behind it.
        self.frames_due += bool(packet.size and not packet.is_discard) - len(frames)
        is_short = not 0 <= self.frames_due <= (LONGEST_DELAY if packet.size else 0)
        if is_damaged or is_short or self._latest_aspect() != self.stated_aspect:
            raise IrregularStream
        return frames


def _context_for(stream: av.VideoStream) -> av.VideoCodecContext:
    own = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    if tags.get("alpha_mode") != "1" or own.name not in ("vp8", "vp9"):
        return own
    # FFmpeg's own decoders ignore WebM's alpha.
    libvpx = av.CodecContext.create("libvpx-vp9" if own.name == "vp9" else "libvpx", "r")
    assert isinstance(libvpx, av.VideoCodecContext)
    libvpx.colorspace, libvpx.color_range = own.colorspace, own.color_range
    libvpx.color_primaries, libvpx.color_trc = own.color_primaries, own.color_trc
    libvpx.sample_aspect_ratio = as_fraction(own.sample_aspect_ratio or 1)
    return libvpx
