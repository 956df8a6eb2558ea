"""The reading and writing options that the subcommands share, as library calls."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from ..video_core.media.formats import Encoding
from ..video_core.ops.crop import parse_crop
from ..video_core.ops.resize import output_size
from ..video_core.read.read import read_video
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.host import Host
from ..video_core.video import Video
from ..video_core.write.batch import convert_folder, is_folder_job
from ..video_core.write.write import check_destination, write_video
from .batch_settings import format_batch_settings
from .distributed import DistributedHost


def read(path: Path, arguments: Namespace, host: Host) -> Video:
    """Masks and depth go with the cropped picture, and so are not cropped again."""
    given = vars(arguments)
    return read_video(
        path,
        start=arguments.start,
        duration=arguments.duration,
        deinterlace=arguments.deinterlace,
        deinterlace_rate=given.get("deinterlace_rate") or "field",
        crop=None if path in other_inputs(arguments) else given.get("crop"),
        folder_rate=arguments.fps,
        host=host,
    )


def write(video: Video, path: Path, arguments: Namespace, host: Host) -> None:
    encoding = Encoding(arguments.codec, arguments.quality, arguments.crf, arguments.bit_depth)
    write_video(video, path, encoding, overwrite=arguments.overwrite, host=host)


def convert(
    arguments: Namespace,
    job: Callable[[Video], Video],
    host: DistributedHost,
    may_downscale: bool = True,
) -> None:
    """Run a job from IN to OUT, which may be folders. Processes share out a folder's videos."""

    def convert_one(source: Path, destination: Path, others: Sequence[Path]) -> None:
        check_destination(destination, [source, *others], arguments.overwrite)
        # One frame settles the size, so a wrong one is refused before the whole file is read.
        is_sized = {arguments.scale, arguments.height, arguments.width} != {None}
        if is_sized and (not arguments.crop or parse_crop(arguments.crop)):
            first = read_video(source, duration=1e-3, crop=arguments.crop)
            output_size(first, arguments.scale, arguments.height, may_downscale, arguments.width)
        result = job(read(source, arguments, host))
        check_destination(destination, others, arguments.overwrite, len(result))
        write(result, destination, arguments, host)

    if not is_folder_job(arguments.input, arguments.output):
        return convert_one(arguments.input, arguments.output, other_inputs(arguments))
    if other_inputs(arguments):
        raise DamvsrError("Keyframes, depth and masks belong to one video, and IN is a folder.")
    settings = format_batch_settings(arguments)
    convert_folder(arguments.input, arguments.output, host.alone(convert_one), settings, host)


def other_inputs(arguments: Namespace) -> list[Path]:
    given = vars(arguments)
    pictures = (path for _, path in given.get("keyframe", ()))
    return [*pictures, *filter(None, map(given.get, ("depth", "mask")))]
