"""A Video, as a file or as numbered frames."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from os import PathLike
from pathlib import Path

import av

from ..media.colour import has_alpha
from ..media.formats import ANIMATIONS, Encoding, container_for
from ..runtime.errors import DamvsrError, check_type, explained
from ..runtime.files import check_name_lengths, check_replaceable, replacing, stamp_of
from ..runtime.host import Host
from ..runtime.limits import check_output_size
from ..video import Video, check_video
from .animations import write_animation
from .encoder import Encoder
from .frame_files import FramePattern, place_frames, unpack_frames
from .mux import mux
from .remux import Remuxer
from .segments import Segments


def write_video(
    video: Video,
    path: str | PathLike[str],
    encoding: Encoding | None = None,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, str] | None = None,
    host: Host | None = None,
) -> None:
    """Compute the video and save it. The suffix picks the container; `dir/%05d.png` writes frames.

    Nothing appears under `path` until all is done. A call that was stopped, made again with the
    same video and settings, goes on from its last finished segment.
    """
    check_video(video)
    if not isinstance(path, str | PathLike):
        raise DamvsrError(f"The output must be a path, not this {type(path).__name__}.")
    path, host, encoding = Path(path), host or Host(), encoding or Encoding()
    metadata = metadata or {}
    check_type("The encoding", encoding, Encoding, "Encoding(...)")
    check_output_size(video.width, video.height)
    check_destination(path, video.origins, overwrite, len(video))
    container = container_for(path)
    encoder = Encoder.choose(video, container, encoding)
    if video.alpha and not has_alpha(av.VideoFormat(encoder.pixel_format)):
        host.notify(
            "This format has no alpha, so the video is laid over black; .mov and .webm keep it."
        )
    is_frames = container.muxer == "image2"
    with explained(f"write '{path}'"):
        # A new folder of frames appears whole, so the work is kept outside it.
        beside = path.parent.parent if is_frames and not path.parent.exists() else path.parent
        with host.interruptible():
            segments = Segments(video, encoder, beside, host.hides_unfinished_jobs)
        tracks = video.tracks if container.audio_encoders else None
        remuxer = Remuxer(tracks, container, host) if tracks else None
        replaced = _state_of_destination(path, len(video))

        def confirm() -> None:
            """Hours may have passed."""
            segments.confirm_sources()
            check_destination(path, video.origins, overwrite, len(video))
            if not _state_of_destination(path, len(video)) <= replaced:
                raise DamvsrError(
                    f"Something else wrote '{path}' while the job ran: it is left as it is, and "
                    "running the job again replaces it."
                )

        segments.folder.mkdir(parents=True, exist_ok=True)
        with nullcontext() if host.rank else segments.claimed(path):
            _render(segments, host)
            if host.rank:
                return
            if is_frames:
                pattern = FramePattern.parse(path)
                staging = unpack_frames(segments, pattern, metadata, host)
                confirm()
                place_frames(staging, pattern, overwrite, host)
            else:
                with replacing(path, segments.folder / "whole") as partial:
                    if container.muxer in ANIMATIONS:
                        write_animation(
                            segments, container.muxer, encoding.quality, partial, metadata, host
                        )
                    else:
                        mux(segments, remuxer, container, partial, metadata, host)
                    confirm()
    video.clean_up()


def _render(segments: Segments, host: Host) -> None:
    missing, count = segments.missing(host), len(segments.video)
    if len(missing) < len(segments.paths):
        first = missing[0] * segments.video.segment_length if missing else count
        host.notify(f"Resuming at frame {first} of {count}.")
    host.meet()  # all have seen the same segments missing
    try:
        if host.ranks > 1 and segments.video.shared_work:
            segments.video.shared_work()
        else:
            segments.complete(host.share(missing), host)
        host.meet()
        # The first makes what is left, such as segments that another put on a disk of its own.
        if not host.rank and (missing := segments.missing(host)):
            segments.complete(missing, host)
    finally:
        segments.confirm_sources()


def check_destination(
    path: Path, sources: Iterable[Path], overwrite: bool, count: int | None = None
) -> None:
    """Refuse a name that is of no known kind, is taken, or is a source's own.

    `count` is the number of frames, where it is known yet.
    """
    with explained(f"write '{path}'"):
        targets = _taken(path, count or 1)
        if container_for(path).muxer == "image2":
            pattern = FramePattern.parse(path)
            check_name_lengths(pattern.path((count or 1) - 1))
            if count and overwrite:
                targets += pattern.surplus(count)
    check_replaceable(path, targets, sources, overwrite)


def _taken(path: Path, count: int) -> list[Path]:
    if container_for(path).muxer != "image2":
        return [path]
    return [frame for index, frame in FramePattern.parse(path).existing().items() if index < count]


def _state_of_destination(path: Path, count: int) -> set[tuple[Path, tuple[int, int]]]:
    return {(file, stamp_of(file)) for file in _taken(path, count) if file.exists()}
