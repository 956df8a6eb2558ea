"""Round trips through real codecs. Clips are (T, 3, H, W) in 0-1."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from io import BytesIO
from typing import Literal

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..media.filters import FilterChain
from ..media.images import to_picture
from ..runtime.errors import explained

Codec = Literal["h264", "hevc", "vp9", "mpeg4", "mpeg2video"]

SMALLEST_HEVC_SIDE = 80
"""On a frame of one coding tree unit, x265 gives another result on each run."""
EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def compress(clip: Tensor, crf: int, codec: Codec = "h264", preset: str = "fast") -> Tensor:
    """At 4:2:0. `crf` is on x264's scale, from 0 to 51, and `preset` is x264's or x265's."""
    least = SMALLEST_HEVC_SIDE if codec == "hevc" else 0
    frames = _as_frames(_padded(clip, 2, least), "yuv420p")
    return _as_clip(_recoded(list(frames), codec, *_encoder(codec, crf, preset)), clip)


def interlace(clip: Tensor, crf: int, deinterlacer: str, top_first: bool) -> Tensor:
    """Each frame becomes a field, goes through interlaced MPEG-2, and is made a frame again."""
    order, later = ("tff", 1) if top_first else ("bff", 0)
    fields = _padded(clip[[*range(len(clip)), -1]], 4, 16)
    weave = fields[:-1:2].clone()
    weave[..., later::2, :] = fields[1::2, :, later::2]
    by_field = FilterChain(f"setfield={order}", "scale=interl=1", "format=yuv420p")
    woven = list(by_field.run(_as_frames(weave, "yuv444p")))
    name, options = _encoder("mpeg2video", crf, "")
    decoded = _recoded(woven, "mpeg2video", name, options | {"flags": "+ilme+ildct"})
    return _as_clip(FilterChain(f"{deinterlacer}=mode=1:parity={order}").run(decoded), clip)


def compress_frames(clip: Tensor, quality: int) -> Tensor:
    """Each frame as a JPEG picture."""
    frames = []
    for frame in clip.permute(0, 2, 3, 1):
        to_picture(frame).save(file := BytesIO(), "JPEG", quality=quality)
        frames.append(np.array(Image.open(file)))
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255


def _recoded(
    frames: list[av.VideoFrame], codec: Codec, name: str, options: dict[str, str]
) -> list[av.VideoFrame]:
    with explained(f"compress a clip with {codec}"):
        encoder, decoder = av.CodecContext.create(name, "w"), av.CodecContext.create(codec, "r")
        assert isinstance(encoder, av.VideoCodecContext)
        assert isinstance(decoder, av.VideoCodecContext)
        encoder.height, encoder.width = frames[0].height, frames[0].width
        encoder.pix_fmt, encoder.options = "yuv420p", {**options}
        encoder.framerate, encoder.time_base = Fraction(25), Fraction(1, 25)
        encoder.thread_count = decoder.thread_count = 1
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
        packets = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
        return [frame for packet in [*packets, None] for frame in decoder.decode(packet)]


def _encoder(codec: Codec, crf: int, preset: str) -> tuple[str, dict[str, str]]:
    if codec == "h264":
        # Its AVX-512 rate control reads memory that it never wrote.
        return "libx264", {"crf": str(crf), "preset": preset, "x264-params": "cpu-independent=1"}
    if codec == "hevc":
        quiet = "log-level=none:pools=none:frame-threads=1"
        return "libx265", {"crf": str(crf), "preset": preset, "x265-params": quiet}
    if codec == "vp9":
        return "libvpx-vp9", {"crf": str(crf * 63 // 51), "b": "0", "cpu-used": "5"}
    # H.264's step doubles every six; MPEG-2's and MPEG-4's grow in proportion.
    quantiser = str(min(max(round(2 ** ((crf - 10) / 6)), 1), 31))
    return codec, {"qmin": quantiser, "qmax": quantiser}


def _padded(clip: Tensor, multiple: int, least: int) -> Tensor:
    bottom, right = (max(-side % multiple, least - side) for side in clip.shape[-2:])
    return F.pad(clip, (0, right, 0, bottom), mode="replicate")


def _as_frames(clip: Tensor, pixel_format: str) -> Iterator[av.VideoFrame]:
    for pixels in clip.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).contiguous():
        frame = av.VideoFrame.from_ndarray(pixels.numpy())
        yield frame.reformat(format=pixel_format, interpolation=EXACT, threads=1)


def _as_clip(frames: Iterable[av.VideoFrame], like: Tensor) -> Tensor:
    arrays = [frame.to_ndarray(format="rgb24", interpolation=EXACT, threads=1) for frame in frames]
    count, _, height, width = like.shape
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)[:count, :, :height, :width] / 255
