"""The library's Video as a VIDEO that any of ComfyUI's nodes can take."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO, Any

import torch
from comfy_api.latest import Input, InputImpl, Types
from torch import Tensor

from ...video_core.media.colour import BT2020_MATRIX, BT2020_PRIMARIES, HLG, PQ
from ...video_core.media.formats import Encoding
from ...video_core.ops.crop import cropped
from ...video_core.video import Video
from ...video_core.write.write import write_video
from .host import HOST

HDR_TRANSFERS = {"HDR": HLG, "HDR PQ": PQ}


def in_colour_space(video: Video, name: str | None) -> Video:
    """Newer hosts name HDR. As there, a name tags the pixels and does not convert them."""
    if name is None or name not in HDR_TRANSFERS:
        return video
    wide = replace(video.colour, matrix=BT2020_MATRIX, primaries=BT2020_PRIMARIES)
    return replace(video, colour=replace(wide, transfer=HDR_TRANSFERS[name]))


def as_tags(metadata: dict[str, Any] | None) -> dict[str, str]:
    return {key: json.dumps(value) for key, value in (metadata or {}).items()}


class VideoSocket(Input.Video):
    """The base class answers every question by computing all the frames, so each is overridden."""

    def __init__(self, video: Video) -> None:
        self.video = video

    def get_dimensions(self) -> tuple[int, int]:
        return self.video.width, self.video.height

    def get_frame_count(self) -> int:
        return len(self.video)

    def get_frame_rate(self) -> Fraction:
        return self.video.timeline.rate

    def get_duration(self) -> float:
        return float(self.video.timeline.duration)

    def get_bit_depth(self) -> int:
        return min(self.video.colour.depth, 10)

    def get_color_space(self) -> str:
        names = {transfer: name for name, transfer in HDR_TRANSFERS.items()}
        return names.get(self.video.colour.transfer, "sRGB")

    def get_container_format(self) -> str:
        return "mp4"

    def get_components(self) -> Types.VideoComponents:
        images = self.video.to_batch(HOST)
        return self._components(images, self.get_audio())

    def get_audio(self) -> Any:
        audio = self.video.tracks and self.video.tracks.waveform()
        return audio and {"waveform": audio[0][None], "sample_rate": audio[1]}

    def decode_chunked(
        self, chunk_frames: int = 16, dtype: torch.dtype = torch.float32
    ) -> Iterator[Any]:
        """Only newer hosts call it. Their own class makes each chunk."""
        with closing(self.video.frames()) as frames:
            for start in range(0, len(self.video), chunk_frames):
                images = torch.stack([x.permute(1, 2, 0) for x in islice(frames, chunk_frames)])
                piece = InputImpl.VideoFromComponents(self._components(images))
                (chunk,) = piece.decode_chunked(chunk_frames, dtype)
                yield type(chunk)(images=chunk.images, start_frame=start, alpha=chunk.alpha)

    def _components(self, images: Tensor, audio: Any = None) -> Types.VideoComponents:
        return Types.VideoComponents(
            images=images[..., :3],
            alpha=images[..., 3:] if self.video.alpha else None,
            frame_rate=self.video.timeline.rate,
            audio=audio,
        )

    def as_trimmed(
        self,
        start_time: float | None = None,
        duration: float | None = None,
        strict_duration: bool = False,
    ) -> Input.Video | None:
        whole, timeline = self.get_duration(), self.video.timeline
        start = start_time or 0
        start = max(whole + start, 0) if start < 0 else start
        end = start + duration if duration else whole
        first, stop = timeline.index_at(start), timeline.index_at(end)
        if first >= stop or (strict_duration and end > whole + 1e-3):
            return None
        return VideoSocket(self.video.between(first, stop))

    def as_cropped(self, x: int = 0, y: int = 0, width: int = 0, height: int = 0) -> Input.Video:
        """By ComfyUI's rule: within the frame, on even pixels, and an empty crop is none."""
        columns, rows = (
            range(max(start, 0) // 2 * 2, whole)[: max(length, 0)]
            for start, length, whole in (
                (x, width, self.video.width),
                (y, height, self.video.height),
            )
        )
        if min(len(columns), len(rows)) < 2 or (len(columns), len(rows)) == self.get_dimensions():
            return self
        return VideoSocket(cropped(self.video, *(s[: len(s) // 2 * 2] for s in (columns, rows))))

    def save_to(
        self,
        path: str | IO[bytes],
        format: Any = "auto",
        codec: Any = "auto",
        metadata: dict[str, Any] | None = None,
        bit_depth: int | None = None,
        crf: float | None = None,
        color_space: str | None = None,
        preset: str | None = None,
        **_newer_options: Any,
    ) -> None:
        kind, name = (getattr(choice, "value", choice) for choice in (format, codec))
        is_path = isinstance(path, str | Path)
        suffix = Path(str(path)).suffix if is_path else f".{'mp4' if kind == 'auto' else kind}"
        if name == "auto":
            # Concatenate Video saves its inputs as MKV, and copies their streams into MP4.
            name = "h264" if suffix.lower() == ".mkv" else None
        encoding = Encoding(name, crf=crf, bit_depth=bit_depth)
        if preset == "ultrafast":  # a preview, which the browser must be able to play
            encoding = replace(encoding, quality="draft", bit_depth=8)

        video = in_colour_space(self.video, color_space)

        def write(file: Path) -> None:
            write_video(
                video, file, encoding, overwrite=True, metadata=as_tags(metadata), host=HOST
            )

        if isinstance(path, str | Path):
            return write(Path(path))
        with tempfile.TemporaryDirectory() as scratch:
            write(file := Path(scratch, f"video{suffix}"))
            with file.open("rb") as saved:
                shutil.copyfileobj(saved, path)
