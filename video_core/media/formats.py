"""The codecs and containers that can be written, and what each is given by default."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..runtime.choices import BIT_DEPTHS, QUALITIES, Quality
from ..runtime.errors import DamvsrError, check_choice


@dataclass(frozen=True)
class Codec:
    encoder: str
    opaque: tuple[str, str]
    """The pixel formats for 8 bits and for more."""
    transparent: tuple[str, str] | None = None
    crfs: tuple[int, int, int, int] | None = None
    """For each of the qualities."""
    options: dict[str, str] = field(default_factory=dict)
    worst_crf: int = 63
    crf_options: tuple[str, ...] = ("crf",)
    """The options that take it."""
    crf_multiplier: int = 1
    """From a CRF of at most `worst_crf` to the value of those options."""


YUV_420 = ("yuv420p", "yuv420p10le")
X264 = "stitchable=1:cpu-independent=1"
"""Without the second, its AVX-512 rate control gives other bytes on each run."""

_VENDOR_OPTIONS = {
    # Not rc=vbr with cq: at an automatic level it caps HEVC near 20 Mb/s and AV1 near 30 Mb/s.
    "nvenc": ({"preset": "p5", "rc": "constqp"}, ("qp",)),
    "amf": ({"rc": "cqp"}, ("qp_i", "qp_p")),
    "qsv": ({}, ("global_quality",)),
}
AV1_QINDEX_ENCODERS = ("av1_nvenc", "av1_amf")
"""They take a quantizer index of 0-255, which is 4 times the 0-63 of software AV1 encoders."""


def _describe_hardware_codec(name: str) -> Codec:
    options, crf_options = _VENDOR_OPTIONS[name.partition("_")[2]]
    codec = Codec(
        name,
        ("nv12", "p010le"),
        crfs=(30, 24, 19, 13),
        options={**options, "bf": "0"},  # the vendors differ in how far they reorder B-frames
        worst_crf=51,
        crf_options=crf_options,
    )
    if name in AV1_QINDEX_ENCODERS:  # these CRFs give about the same quantizer steps
        return replace(codec, crfs=(30, 19, 10, 4), worst_crf=63, crf_multiplier=4)
    return codec


HARDWARE_CODECS = {
    name: _describe_hardware_codec(name)
    for vendor in _VENDOR_OPTIONS
    for name in (f"h264_{vendor}", f"hevc_{vendor}", f"av1_{vendor}")
}
"""NVIDIA's, AMD's and Intel's. Each goes into the containers that take its kind."""

CODECS = {
    # Stitchable: segments that are encoded apart get the same headers.
    "h264": Codec("libx264", YUV_420, None, (26, 20, 16, 10), {"x264-params": X264}, 51),
    "hevc": Codec(
        "libx265", YUV_420, None, (28, 22, 17, 11), {"x265-params": "log-level=none:open-gop=0"}, 51
    ),
    "av1": Codec("libsvtav1", YUV_420, None, (42, 31, 22, 12), {"preset": "7"}),
    "vp9": Codec(
        "libvpx-vp9", YUV_420, ("yuva420p",) * 2, (40, 30, 20, 10), {"cpu-used": "3", "row-mt": "1"}
    ),
    "prores": Codec("prores_ks", ("yuv422p10le",) * 2, ("yuva444p10le",) * 2),
    "ffv1": Codec("ffv1", ("bgr0", "gbrp16le"), ("bgra", "gbrap16le")),
    "png": Codec(
        "png", ("rgb24", "rgb48be"), ("rgba", "rgba64be"), options={"compression_level": "3"}
    ),
    **HARDWARE_CODECS,
}
VIDEO_CODECS = [name for name in CODECS if name != "png"]
"""Those that can be asked for. PNG follows from the output's name."""


@dataclass(frozen=True)
class Container:
    muxer: str
    codecs: tuple[str, ...]
    """The default is the first that keeps the video's alpha."""
    audio: tuple[str, ...] | None = ()
    """Codecs that are copied; None for all that FFmpeg will. Others are encoded."""
    audio_encoders: tuple[str, ...] = ()
    """The first that holds a track's channels is used."""
    subtitles: tuple[str, ...] = ()
    """Codecs that are copied. Other text becomes the first."""


MP4 = Container(
    "mp4",
    ("h264", "hevc", "av1", "vp9"),
    ("aac", "mp3", "ac3", "eac3", "alac"),
    ("aac", "ac3", "libopus"),
    ("mov_text",),
)
CONTAINERS = {
    ".mp4": MP4,
    ".m4v": MP4,
    ".mov": Container(
        "mov",
        ("h264", "hevc", "prores"),
        ("aac", "ac3", "eac3", "alac"),
        ("aac", "pcm_s24le"),
        ("mov_text",),
    ),
    ".mkv": Container(
        "matroska",
        ("h264", "hevc", "av1", "ffv1", "vp9", "prores"),
        None,
        ("flac", "pcm_s24le"),
        ("ass", "subrip", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
    ),
    ".webm": Container("webm", ("vp9", "av1"), ("opus", "vorbis"), ("libopus",), ("webvtt",)),
    ".gif": Container("gif", ("ffv1",)),
    ".webp": Container("webp", ("ffv1",)),
    ".png": Container("image2", ("png",)),
}
ANIMATIONS = ("gif", "webp")
"""Muxers whose frames are held losslessly, then encoded in one go."""


@dataclass(frozen=True)
class Encoding:
    """What the user asks for. Whatever is None follows from the container and the video."""

    codec: str | None = None
    quality: Quality = "high"
    crf: float | None = None
    """In the encoder's own scale; it overrides `quality`."""
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        check_choice("The quality", self.quality, QUALITIES)
        if self.codec is not None:
            check_choice("The codec", self.codec, CODECS)
        if self.bit_depth is not None:
            check_choice("The bit depth", self.bit_depth, BIT_DEPTHS)
        if self.crf is not None and not 0 <= self.crf <= 63:
            raise DamvsrError("The CRF must be between 0 and 63.")


def container_for(path: Path) -> Container:
    if path.suffix.lower() not in CONTAINERS:
        raise DamvsrError(
            f"Cannot write '{path}': its name must end in one of {', '.join(CONTAINERS)}."
        )
    return CONTAINERS[path.suffix.lower()]
