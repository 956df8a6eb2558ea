"""Path queries, and the videos and the frames in a folder."""

import errno
import re
import stat
from itertools import pairwise
from pathlib import Path

from .errors import explained

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".dpx", ".tga")
FRAME_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *(".exr", ".jp2", ".j2k", ".j2c", ".jfif", ".avif", ".qoi", ".sgi", ".ppm", ".pgm", ".pnm"),
)
"""With those that only a folder of frames may hold, which FFmpeg decodes."""
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".webp", ".apng", ".wmv", ".asf"),
    *(".flv", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".m2v", ".dv", ".mxf", ".3gp"),
    *(".ogv", ".y4m", ".mod", ".rm", ".rmvb", ".m2t", ".tp", ".trp", ".f4v", ".divx", ".xvid"),
    *(".3g2", ".ogm", ".m1v", ".mpv", ".mpe", ".qt", ".tod", ".vro", ".wtv", ".dvr-ms", ".nut"),
    *(".mjpeg", ".h264", ".264", ".hevc", ".h265", ".ivf", ".evo", ".dif"),
)


def _read_file_mode(path: Path) -> int:
    """`st_mode`, or 0 if `path` is absent. Other errors, such as EACCES and ENAMETOOLONG, raise.

    Since Python 3.14 `Path.exists`, `is_file` and `is_dir` return False for those too.
    """
    try:
        return path.stat().st_mode
    except ValueError:  # a null character
        return 0
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return 0
        raise


def path_exists(path: Path) -> bool:
    return bool(_read_file_mode(path))


def is_regular_file(path: Path) -> bool:
    return stat.S_ISREG(_read_file_mode(path))


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(_read_file_mode(path))


def counting_order(path: Path) -> list[str | int]:
    """A key that sorts 9 before 10."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Visible files of those kinds, in counting order."""
    with explained(f"read '{folder}'"):
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
        files = [p for p in paths if p.suffix.lower() in suffixes and is_regular_file(p)]
    return sorted(files, key=counting_order)


def numbered_images(folder: Path) -> list[Path]:
    """The folder's frames. A stray thumbnail or cover among them is left out."""
    images = files_in(folder, FRAME_SUFFIXES)
    numbered = [path for path in images if re.search(r"\d", path.stem)] or images
    # Renders come with previews, and either may be the whole sequence.
    common = [path for path in numbered if path.suffix.lower() in IMAGE_SUFFIXES]
    rare = [path for path in numbered if path.suffix.lower() not in IMAGE_SUFFIXES]
    return max(common, rare, key=len)


def gaps_in(frames: list[Path]) -> list[tuple[Path, Path]]:
    """The neighbours in one sequence that have numbers missing between them."""
    gaps = []
    for pair in pairwise(frames):
        before, after = ([int(run) for run in re.findall(r"\d+", path.stem)] for path in pair)
        steps = [b - a for a, b in zip(before, after, strict=False) if a != b]
        if len(steps) == 1 and steps[0] > 1:
            gaps.append(pair)
    return gaps


def name_pattern(picture: Path) -> str:
    """The frames of one sequence share it: the name, with # for each number."""
    return re.sub(r"\d+", "#", picture.name.casefold())
