"""Finding the videos, and the pairs of videos, in a data set's folder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..runtime.errors import DamvsrError, explained
from ..runtime.listing import (
    VIDEO_SUFFIXES,
    files_in,
    is_directory,
    name_pattern,
    numbered_images,
    path_exists,
)

Split = Literal["train", "test"]

WIDE, TELE = "wide", "tele"
PAIR_FOLDERS = (("LR", "HR"), ("LQ", "GT"), (WIDE, TELE))
"""RealVSR as EAVSR's code names it and as it is distributed, then MVSR4x."""


def sequences_in(folder: Path) -> list[Path]:
    """Video files and folders of frames. WebP files are taken for images."""
    videos = [path for path in files_in(folder, VIDEO_SUFFIXES) if path.suffix.lower() != ".webp"]
    with explained(f"read '{folder}'"):
        visible = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
        inner = list(filter(is_directory, visible))
    return videos + [path for path in inner if _holds_frames(path)]


def _holds_frames(folder: Path) -> bool:
    """Images that differ only in their numbers, and that no camera took one by one."""
    images = numbered_images(folder)
    if len(set(map(name_pattern, images))) != 1:
        return False
    with (
        explained(f"read the picture '{images[0]}'"),
        suppress(UnidentifiedImageError),  # such as DPX, which only FFmpeg reads
        Image.open(images[0]) as first,
    ):
        return ExifTags.Base.Make not in first.getexif()
    return True


def match_sequences(first: Path, second: Path) -> list[tuple[Path, Path]]:
    """Each sequence of the first folder, with the second's of the same name."""
    sequences, others = _by_name(first), _by_name(second)
    for name, path in sequences.items():
        if name not in others:
            raise DamvsrError(f"'{second}' has nothing to match '{path}'.")
    return [(path, others[name]) for name, path in sequences.items()]


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in sequences_in(folder):
        if (other := named.setdefault(name_of_sequence(path), path)) != path:
            raise DamvsrError(f"'{other}' and '{path}' need different names.")
    if not named:
        raise DamvsrError(f"'{folder}' holds no videos or folders of frames.")
    return named


def results_and_truths(result: Path, truth: Path | None) -> Sequence[tuple[Path, Path | None]]:
    """One video or folder of frames, or a folder of those."""
    with explained(f"read '{result}'"):
        may_hold_sequences = is_directory(result)
    if not may_hold_sequences or not sequences_in(result):
        return [(result, truth)]
    if len(numbered_images(result)) > 1 and _holds_frames(result):
        raise DamvsrError(
            f"'{result}' holds both frames and '{sequences_in(result)[0].name}': "
            "give what is to be scored a folder of its own."
        )
    if truth:
        return match_sequences(result, truth)
    return [(path, None) for path in _by_name(result).values()]


def name_of_sequence(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def pairs_in(folder: Path, split: Split) -> list[tuple[Path, Path]]:
    """The (small, large) sequences of a split, or none if the folder has no such layout.

    A test split has folders of its own, such as LR_test, or else a list of its sequences.
    """
    for small, large in PAIR_FOLDERS:
        if split == "test" and (folder / f"{small}_test").is_dir():
            return match_sequences(folder / f"{small}_test", folder / f"{large}_test")
        if (folder / small).is_dir() and (folder / large).is_dir():
            pairs, tested = match_sequences(folder / small, folder / large), _tested(folder)
            if (folder / f"{small}_test").is_dir():  # RealVSR has them in both folders
                tested |= _by_name(folder / f"{small}_test").keys()
            return [p for p in pairs if (name_of_sequence(p[0]) in tested) == (split == "test")]
    return []


def _tested(folder: Path) -> set[str]:
    """The lines of test.txt, and the sequences in MVSR4x's own list of frames."""
    text, array = folder / "test.txt", folder / "test_mvsr4x.npy"
    with explained(f"read the list of test sequences in '{folder}'"):
        lines = (
            text.read_text("utf-8-sig", errors="replace").splitlines() if path_exists(text) else []
        )
        try:
            frames = list(np.load(array, allow_pickle=False)) if path_exists(array) else []
        except (ValueError, EOFError, TypeError) as error:
            raise DamvsrError(f"'{array}' is not a list of names.") from error
    return {line.strip() for line in lines} | {str(frame)[:3] for frame in frames}


class Sized(Protocol):
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    def __len__(self) -> int: ...


def check_pair(small: Sized, large: Sized, scale: int, path: Path) -> None:
    """The small one may be stored at the large one's size, as both of the paper's sets are."""
    sizes = (large.width, large.height), (large.width // scale, large.height // scale)
    if len(small) != len(large) or (small.width, small.height) not in sizes:
        raise DamvsrError(
            f"'{path}' must have {len(large)} frames, and its truth's size or 1/{scale} of it, "
            f"not {len(small)} of {small.width}x{small.height}."
        )
