"""Between ComfyUI's VIDEO and the library's Video."""

import io
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from comfy_api.latest import Input, InputImpl
from torch import Tensor

from ...video_core.conversions import float_pixels, frame_rate
from ...video_core.media.colour import Colour
from ...video_core.media.tracks import Tracks
from ...video_core.read.read import read_video
from ...video_core.read.replay import replayed
from ...video_core.read.sources import open_source
from ...video_core.video import Frames, Video
from .deferred import VideoSocket, in_colour_space
from .held import holding, is_short
from .host import HOST
from .preview import previewed
from .report import report
from .wording import counted, described

CHUNK = 4


def from_socket(video: Input.Video) -> Video:
    if isinstance(video, VideoSocket):
        return video.video
    # Newer hosts can crop or resize a file's video, which the file itself does not show.
    is_edited = getattr(video, "has_pending_frame_edits", bool)()
    if isinstance(video, InputImpl.VideoFromFile) and not is_edited:
        source = video.get_stream_source()
        start, duration = video.get_active_trim_window()
        media = source.getvalue() if isinstance(source, io.BytesIO) else Path(source)
        read = read_video(media, start=start, duration=duration or None, host=HOST)
        # The host reports the stored size, where the container may crop it or the shape change.
        stored = open_source(media, Fraction(25)).first().presentation.size
        if sorted(video.get_dimensions()) in (sorted(stored), sorted((read.width, read.height))):
            return read
    frames, audio = _frames_and_audio(video)
    tracks = None
    if audio:
        audio = Tracks.from_waveform(audio["waveform"][0], int(audio["sample_rate"]))
        tracks = audio.between(Fraction(0), frames.timeline.duration)
    whole = replace(frames, tracks=tracks, colour=Colour(depth=video.get_bit_depth()))
    return in_colour_space(whole, getattr(video, "get_color_space", str)())


def _frames_and_audio(video: Input.Video) -> tuple[Video, Any]:
    """Newer hosts decode their cropped and joined videos a little at a time."""
    own, inherited = (getattr(kind, "decode_chunked", None) for kind in (type(video), Input.Video))
    if inherited in (None, own) or isinstance(video, InputImpl.VideoFromComponents):
        parts = video.get_components()
        with HOST.interruptible():
            return Video.from_batch(_with_alpha(parts), exact_rate(parts.frame_rate)), parts.audio

    def play() -> Frames:
        for chunk in video.decode_chunked(CHUNK):
            yield from map(float_pixels, _with_alpha(chunk).permute(0, 3, 1, 2))

    return replayed(play, exact_rate(video.get_frame_rate()), HOST), video.get_audio()


def _with_alpha(parts: Any) -> Tensor:
    images, alpha = parts.images, getattr(parts, "alpha", None)
    if alpha is None or images.shape[-1] != 3:
        return images
    return torch.cat([images, alpha.reshape(*images.shape[:3], 1)], -1)


def exact_rate(rate: Fraction | float) -> Fraction:
    """ComfyUI's rates are floats or averages, even when they come as fractions."""
    return frame_rate(rate).limit_denominator(1001)


def from_any_socket(frames: Input.Video | Tensor) -> Video:
    """A VIDEO, an IMAGE batch or a MASK batch."""
    if not isinstance(frames, Tensor):
        return from_socket(frames)
    images = frames if frames.ndim == 4 else frames.reshape(-1, *frames.shape[-2:], 1)
    with HOST.interruptible():
        return Video.from_batch(images)


def to_socket(video: Video) -> Input.Video:
    """Nothing is computed until a node pulls the frames, so every node can refuse first."""
    report().summary.append(described(video))
    return VideoSocket(holding(previewed(video)) if is_short(video) else previewed(video))


def to_image_socket(video: Video) -> Tensor:
    report().summary.append(f"{video.width}x{video.height}, {counted(len(video), 'image')}")
    return previewed(video).to_batch(HOST)
