"""Putting files in place without losing any, and telling whether one has changed."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import DamvsrError, explained
from .listing import numbered_images, path_exists


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """A name to write to. The file takes the name `path` only once it is whole and on the disk."""
    partial = partial or path.with_name(f".{_shorten_name(path.name)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        move_over(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _shorten_name(name: str) -> str:
    """`name`, or its hash if adding a suffix could exceed the usual limit of 255 bytes."""
    encoded = os.fsencode(name)
    return name if len(encoded) <= 240 else hashlib.sha256(encoded).hexdigest()


def move_over(new: Path, old: Path) -> None:
    """Rename a file. It takes the owner and permissions of any that it replaces."""
    if old.is_file():
        status = old.stat()
        if sys.platform != "win32":
            for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.chown(new, *owner)
        made = new.stat()
        with suppress(OSError):  # FAT and many network shares have no permissions
            shutil.copystat(old, new)  # unlike copymode, it takes access lists too
        with suppress(OSError):
            os.utime(new, ns=(made.st_atime_ns, made.st_mtime_ns))
    new.replace(old)


def stamp_of(path: Path) -> tuple[int, int]:
    """It changes when the file does, and survives a copy that keeps dates."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def state_of(source: Path) -> list[str]:
    """It changes when a file or a folder's frames do; on Unix, even if size and date stay."""
    states = []
    for path in _files_of(source):
        with suppress(OSError):
            status = path.stat()
            states.append(f"{path.name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return states


def check_replaceable(
    output: Path, targets: Iterable[Path], sources: Iterable[Path], overwrite: bool
) -> None:
    """Refuse an output whose files exist, or are, link to or lie among a source's."""
    with explained(f"write '{output}'"):
        check_name_lengths(output)
        taken = [target for target in targets if path_exists(target) or target.is_symlink()]
        if folder := next(filter(Path.is_dir, [output, *taken]), None):
            raise DamvsrError(f"Cannot write '{folder}': it is a folder.")
        touched = _identities([*taken, output.parent] if output.suffix.lower() == ".png" else taken)
        inputs = [*sources]
        if taken:
            inputs += [path for source in inputs if source.is_dir() for path in _files_of(source)]
        if touched and touched & _identities(inputs):
            raise DamvsrError(f"Cannot write '{output}': that would change the input.")
        if taken and not overwrite:
            raise DamvsrError(f"'{min(taken)}' exists already; --overwrite replaces it.")


def check_name_lengths(path: Path) -> None:
    """Raise OSError if the file system rejects a component of `path` that is yet to be created.

    `stat` stops at the first missing directory, so each name is tried in the last existing one.
    """
    for ancestor in path.parents:
        if path_exists(ancestor):
            for name in path.relative_to(ancestor).parts:
                path_exists(ancestor / name)
            return


def _files_of(source: Path) -> list[Path]:
    return numbered_images(source) if source.is_dir() else [source]


def _identities(paths: Iterable[Path]) -> set[object]:
    """The same for every name of a file, through links of either kind."""
    found: set[object] = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            # Some network drives number no files.
            found.add((status.st_dev, status.st_ino) if status.st_ino else path.resolve())
    return found
