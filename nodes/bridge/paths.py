"""Names in a workflow, as paths. Workflows are shared, so none may leave ComfyUI's folders."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import folder_paths

from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.listing import FRAME_SUFFIXES, VIDEO_SUFFIXES

EXAMPLES = {"bunny.mp4": "damvsr_example.mp4", "bunny_45.png": "damvsr_example_45.png"}
UNNAMED = "damvsr"
KEPT = {".mp4": 16, ".png": 96}


def offer_examples() -> None:
    """Put the templates' files in the input folder, so that the templates run as they open."""
    for name, known_as in EXAMPLES.items():
        copy = Path(folder_paths.get_input_directory(), known_as)
        with suppress(OSError):  # a read-only folder must not stop the pack from loading
            if not copy.exists():
                shutil.copyfile(Path(__file__).parents[2] / "examples" / name, copy)


def inside(root: str, name: str) -> Path:
    """A link that leads out is refused too. The name is judged first, since on Windows merely
    resolving //host/share would log in there."""
    base, given = Path(root).resolve(), Path(os.path.normpath(Path(root, name)))
    is_within = given.is_relative_to(os.path.normpath(root)) or given.is_relative_to(base)
    if "\0" in name or not is_within or not (path := (base / name).resolve()).is_relative_to(base):
        raise DamvsrError(f"'{name}' is outside ComfyUI's {base.name} folder.")
    return path


def input_path(name: str) -> Path:
    """The name may end in [input], [output] or [temp], as elsewhere in ComfyUI."""
    bare, root = folder_paths.annotated_filepath(name)
    return inside(root or folder_paths.get_input_directory(), bare)


def input_names() -> list[str]:
    """The input folder's videos and folders of frames."""
    root, names = Path(folder_paths.get_input_directory()), []
    for folder, _, files in os.walk(root):
        here = Path(folder).relative_to(root)
        pictures = [name for name in files if name.lower().endswith(FRAME_SUFFIXES)]
        names += [here] if here.name and len(pictures) > 1 else []
        names += [here / name for name in files if name.lower().endswith(VIDEO_SUFFIXES)]
    return sorted(name.as_posix() for name in names)


def output_stem(prefix: str, width: int, height: int) -> Path:
    """The next free numbered name in the output folder, without a suffix."""
    root, prefix = folder_paths.get_output_directory(), re.sub("%date:([^%]*)%", _date, prefix)
    if re.split(r"[/\\]", prefix)[-1].strip() in ("", ".", ".."):  # it names only a folder
        prefix = f"{prefix.strip() or '.'}/{UNNAMED}"
    inside(root, prefix)  # before ComfyUI creates the folder
    folder, name, counter, _, _ = folder_paths.get_save_image_path(prefix, root, width, height)
    return inside(root, str(Path(folder, f"{name}_{counter:05}_")))


def temporary(name: str) -> Path:
    """A place for a file that the page shows. The oldest of its kind make room."""
    path = Path(folder_paths.get_temp_directory(), "damvsr", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Windows keeps a file that is being served
        kept = sorted(path.parent.glob(f"*{path.suffix}"), key=os.path.getmtime, reverse=True)
        for old in kept[KEPT[path.suffix] - 1 :]:
            old.unlink()
    return path


def for_view(path: Path, kind: str = "temp") -> dict[str, Any]:
    """As ComfyUI's /view takes a file of that folder."""
    within = path.resolve().relative_to(Path(folder_paths.get_directory_by_type(kind)).resolve())
    return {"filename": path.name, "subfolder": "/".join(within.parent.parts), "type": kind}


def _date(pattern: re.Match[str]) -> str:
    """As in %date:yyyy-MM-dd%, which the browser fills in only for ComfyUI's own nodes."""
    now = dict(zip("yMdhms", time.localtime(), strict=False))

    def field(letters: re.Match[str]) -> str:
        digits = f"{now[letters[0][0]]:0{len(letters[0])}}"
        return digits[-2:] if letters[0] == "yy" else digits

    return re.sub("yyyy|yy|MM?|dd?|hh?|mm?|ss?", field, pattern[1])
