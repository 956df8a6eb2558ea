"""Load Video and Save Video."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import folder_paths
import torch
from comfy.cli_args import args
from comfy_api.latest import Input, io
from tqdm import tqdm

from ..damvsr_core.keyframes.plan import listed
from ..video_core.media.formats import (
    ANIMATIONS,
    CONTAINERS,
    VIDEO_CODECS,
    Encoding,
)
from ..video_core.read.read import read_video
from ..video_core.read.sources import open_source
from ..video_core.runtime.choices import (
    BIT_DEPTHS,
    DEINTERLACE_CHOICES,
    DEINTERLACE_RATES,
    QUALITIES,
    Deinterlace,
    DeinterlaceRate,
    Quality,
)
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.files import state_of
from ..video_core.runtime.fingerprint import fingerprint
from ..video_core.runtime.listing import VIDEO_SUFFIXES
from ..video_core.video import Video
from ..video_core.write.write import write_video
from . import inputs
from .bridge.deferred import VideoSocket, as_tags
from .bridge.host import HOST
from .bridge.paths import for_view, input_names, input_path, output_stem
from .bridge.report import report, reported
from .bridge.sockets import exact_rate, from_socket
from .bridge.wording import counted, described, rate_text, time_text

HARDWARE = {"cuda": "amf" if torch.version.hip else "nvenc", "xpu": "qsv"}.get(HOST.device.type)
"""The one maker whose encoders are offered."""
CODECS = [name for name in VIDEO_CODECS if name.partition("_")[2] in ("", HARDWARE)]
CODECS_BY_FORMAT = {
    suffix[1:]: ["auto"]
    + [name for name in CODECS if name.partition("_")[0] in kind.codecs]
    * (kind.muxer not in ANIMATIONS)
    for suffix, kind in CONTAINERS.items()
}


class LoadVideo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRLoadVideo",
            display_name="Load Video (damvsr)",
            description="Opens a video or a folder of frames without holding it in memory.",
            search_aliases=["open video", "frame folder", "image sequence", "deinterlace"],
            inputs=[
                io.Combo.Input(
                    "file",
                    input_names(),
                    tooltip="A video, or a folder of numbered frames, in the input folder.",
                    # ComfyUI's own upload button offers only MP4 and WebM, so the page adds ours.
                    extra_dict={"suffixes": VIDEO_SUFFIXES},
                ),
                io.Float.Input(
                    "start", default=0, min=0, max=1e6, step=0.01, tooltip="Seconds to skip."
                ),
                io.Float.Input(
                    "duration",
                    default=0,
                    min=0,
                    max=1e6,
                    step=0.01,
                    tooltip="Seconds to take; 0 is all. Try a short range first.",
                ),
                io.Combo.Input(
                    "deinterlace",
                    list(DEINTERLACE_CHOICES),
                    default="auto",
                    advanced=True,
                    tooltip="auto looks at the frames; tff and bff force a field order.",
                ),
                io.Float.Input(
                    "folder_fps",
                    default=25,
                    min=0.1,
                    max=1000,
                    step=0.001,
                    advanced=True,
                    tooltip="The rate of a folder of frames. Videos keep their own.",
                ),
                io.String.Input(
                    "crop",
                    default="",
                    optional=True,
                    tooltip="auto removes black borders; or pixels, as LEFT:TOP:RIGHT:BOTTOM.",
                ),
                io.Combo.Input(
                    "deinterlace_rate",
                    list(DEINTERLACE_RATES),
                    default="field",
                    optional=True,
                    advanced=True,
                    tooltip="field keeps all the motion, at twice the rate; frame halves the work.",
                ),
            ],
            outputs=[io.Video.Output()],
        )

    @classmethod
    @reported
    def execute(
        cls,
        file: str,
        start: float,
        duration: float,
        deinterlace: Deinterlace,
        folder_fps: float,
        crop: str = "",
        deinterlace_rate: DeinterlaceRate = "field",
    ) -> io.NodeOutput:
        video = read_video(
            input_path(file),
            start=start,
            duration=duration or None,
            deinterlace=deinterlace,
            deinterlace_rate=deinterlace_rate,
            crop=crop.strip(),
            folder_rate=exact_rate(folder_fps),
            host=HOST,
        )
        report().summary += _findings(video)
        return io.NodeOutput(VideoSocket(video))

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        try:
            return (
                file is None or input_path(file).exists() or f"'{file}' is not in the input folder."
            )
        except DamvsrError as error:
            return str(error)

    @classmethod
    def fingerprint_inputs(cls, file: str | None, **_: Any) -> object:
        if file is None:  # linked, so not known yet: NaN never equals the last run's
            return float("nan")
        return fingerprint(*state_of(input_path(file)))


def _findings(video: Video) -> list[str]:
    has_audio = video.tracks and video.tracks.has_audio()
    kind = [video.scan, f"{video.colour.depth}-bit", *["HDR"] * video.colour.is_hdr]
    kind += [*["with alpha"] * video.alpha, "with audio" if has_audio else "no audio"]
    cuts = f", cut at frame {listed(video.cuts)}" if video.cuts else ""
    return [described(video), ", ".join(kind), counted(len(video.shots), "shot") + cuts]


class SaveVideo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRSaveVideo",
            display_name="Save Video (damvsr)",
            description="Saves a video with all its audio and subtitles. A stopped job resumes.",
            search_aliases=["export video", "prores", "hevc", "av1", "png frames", "alpha"],
            inputs=[
                io.Video.Input("video", tooltip="From any node."),
                io.String.Input(
                    "filename_prefix",
                    default="video/damvsr",
                    tooltip="Within the output folder. A number is added.",
                ),
                io.Combo.Input(
                    "format",
                    list(CODECS_BY_FORMAT),
                    default="mp4",
                    tooltip="png writes a folder of frames.",
                ),
                io.Combo.Input(
                    "codec",
                    ["auto", *CODECS],
                    default="auto",
                    tooltip="auto is the most playable that keeps the video's depth and alpha.",
                    extra_dict={"by_format": CODECS_BY_FORMAT},
                ),
                io.Combo.Input(
                    "quality",
                    list(QUALITIES),
                    default=Encoding.quality,
                    tooltip="Lossless codecs ignore it.",
                ),
                io.Combo.Input(
                    "bit_depth",
                    ["auto", *map(str, BIT_DEPTHS)],
                    default="auto",
                    advanced=True,
                    tooltip="auto follows the source.",
                ),
            ],
            outputs=[io.Video.Output(display_name="video", tooltip="The input, once it is saved.")],
            hidden=[io.Hidden.prompt, io.Hidden.extra_pnginfo],
            is_output_node=True,
        )

    @classmethod
    @reported
    def execute(
        cls,
        video: Input.Video,
        filename_prefix: str,
        format: str,
        codec: str,
        quality: Quality,
        bit_depth: str,
    ) -> io.NodeOutput:
        source = from_socket(video)
        stem = output_stem(filename_prefix, source.width, source.height)
        path = stem / "%05d.png" if format == "png" else stem.with_name(f"{stem.name}.{format}")
        encoding = Encoding(
            None if codec == "auto" else codec,
            quality,
            bit_depth=None if bit_depth == "auto" else int(bit_depth),
        )
        workflow = {**(cls.hidden.extra_pnginfo or {}), "prompt": cls.hidden.prompt}
        write_video(
            source,
            path,
            encoding,
            metadata=as_tags(None if args.disable_metadata else workflow),
            host=HOST,
        )
        saved = stem if format == "png" else path
        name = saved.relative_to(Path(folder_paths.get_output_directory()).resolve()).as_posix()
        size = sum(file.stat().st_size for file in (saved.iterdir() if saved.is_dir() else [saved]))
        report().summary += [f"{name}, {tqdm.format_sizeof(size, 'B')}", described(source)]
        report().summary += _pace(source)
        shown = {
            "images": [for_view(stem / "00000.png" if format == "png" else path, "output")],
            "animated": [format != "png"],
            "saved": [f"{name} [output]"],
            "fps": [float(source.timeline.rate)],
        }
        return io.NodeOutput(video, ui=shown)

    @classmethod
    def validate_inputs(cls, format: str | None, codec: str | None) -> bool | str:
        """Before anything runs. A linked input is None."""
        if format is None:
            return True
        if format not in CODECS_BY_FORMAT:
            return f"The format must be one of {', '.join(CODECS_BY_FORMAT)}, not '{format}'."
        offered = CODECS_BY_FORMAT[format]
        # GIF and WebP pass through FFV1, which could always be asked for.
        return codec in (None, *offered, *CONTAINERS[f".{format}"].codecs) or (
            f"For {format} the codec must be one of {', '.join(offered)}, not '{codec}'."
        )


def _pace(video: Video) -> Iterator[str]:
    """Of the rendering that has just ended, and for a trial what the whole source would take."""
    if not (stage := HOST.stage) or stage.report is not report() or not stage.rate:
        return
    yield f"Rendered at {rate_text(stage.rate, 'frame')}"
    with suppress(DamvsrError):
        for origin in video.origins[:1]:
            whole = open_source(origin, video.timeline.rate).stated_seconds or 0
            if whole > 1.05 * video.timeline.duration + 0.1:
                frames = whole * float(video.timeline.rate)
                yield (
                    f"At this rate all {time_text(whole)} of the source would take about "
                    f"{time_text(math.ceil(frames / stage.rate))}"
                )
