"""Sorting everything under a folder into videos and the rest."""

from contextlib import closing
from fractions import Fraction
from itertools import islice
from pathlib import Path

from ..media.images import is_still
from ..read.sources import open_source
from ..runtime.errors import DamvsrError, explained
from ..runtime.listing import (
    FRAME_SUFFIXES,
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    counting_order,
    is_directory,
)
from .segments import FOLDER

MOST_IMAGES_NAMED = 10


class Contents:
    def __init__(self, root: Path, results: Path) -> None:
        self.root, self.results = root, results.resolve()
        self.videos: list[Path] = []
        self.skipped: list[str] = []
        """A sentence for each file, or for a folder's many images."""
        self.unreadable: dict[Path, str] = {}
        self._add_folder(root, ())

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _add_folder(self, folder: Path, above: tuple[Path, ...]) -> None:
        with explained(f"read '{folder}'"):
            paths, above = sorted(folder.iterdir(), key=counting_order), (*above, folder.resolve())
        images = []
        for path in paths:
            try:
                with explained(f"read '{path}'"):
                    if why := self._why_left_out(path, above):
                        self.skipped.append(f"Skipped '{self.name_of(path)}': {why}.")
                    elif path.is_dir():
                        self._add_folder(path, above)
                    elif path.suffix.lower() in VIDEO_SUFFIXES:
                        self.videos.append(path)
                    elif _is_picture(path):
                        images.append(f"'{self.name_of(path)}'")
                    elif _is_video(path):
                        self.videos.append(path)
                    else:
                        self.skipped.append(f"Skipped '{self.name_of(path)}': it is not a video.")
            except DamvsrError as error:
                self.unreadable[path] = str(error)
        if len(images) > MOST_IMAGES_NAMED:
            self.skipped.append(
                f"Skipped {len(images)} images, {images[0]} to {images[-1]}: "
                "a folder of frames needs a job of its own."
            )
        else:
            self.skipped += [f"Skipped {name}: it is a picture." for name in images]

    def _why_left_out(self, path: Path, above: tuple[Path, ...]) -> str | None:
        if path.name.startswith("."):
            return "it is hidden"
        if not is_directory(path):
            return None
        if path.name == FOLDER:
            return "it holds unfinished jobs"
        if path.resolve() == self.results:
            return "the results go there"
        is_loop = any(folder.is_relative_to(path.resolve()) for folder in above)
        return "it links to a folder that holds it" if is_loop else None


def _is_picture(path: Path) -> bool:
    suffix = path.suffix.lower()
    return is_still(path) if suffix in IMAGE_SUFFIXES else suffix in FRAME_SUFFIXES


def _is_video(path: Path) -> bool:
    """By its contents. A file that cannot be opened at all raises."""
    if not path.is_file():
        return False
    path.open("rb").close()
    try:
        with closing(open_source(path, Fraction(25)).decode()) as frames:
            return len(list(islice(frames, 2))) > 1
    except DamvsrError:
        return False
