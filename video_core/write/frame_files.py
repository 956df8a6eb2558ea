"""Finishing a job as numbered PNG files."""

import itertools
import os
import re
import shutil
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..runtime.errors import DamvsrError
from ..runtime.files import move_over
from ..runtime.host import Host
from .checksums import PNG_END, png_chunk
from .segments import Segments

HEADER_END = 33
"""The signature and IHDR, after which any reader finds text without decoding the picture."""


@dataclass(frozen=True)
class FramePattern:
    """A name such as `shot/%05d.png`, counted from 0. Any other percent sign is itself."""

    folder: Path
    prefix: str
    digits: int
    suffix: str

    @classmethod
    def parse(cls, path: Path) -> "FramePattern":
        found = re.fullmatch(r"(.*)%(\d?\d?)d(.*)", path.name, re.DOTALL)
        if not found:
            raise DamvsrError(
                "A name for PNG frames needs a place for the number, as in 'frames/%05d.png'."
            )
        return cls(path.parent, found[1], int(found[2] or 1), found[3])

    def path(self, index: int) -> Path:
        return self.folder / f"{self.prefix}{index:0{self.digits}d}{self.suffix}"

    def existing(self) -> dict[int, Path]:
        shape = re.compile(f"{re.escape(self.prefix)}([0-9]+){re.escape(self.suffix)}", re.I)
        matches = (shape.fullmatch(path.name) for path in self.folder.glob("*"))
        # A name in another case is the same file on some disks, so the disk is asked.
        paths = {int(found[1]): self.path(int(found[1])) for found in matches if found}
        return {index: path for index, path in paths.items() if os.path.lexists(path)}

    def surplus(self, count: int) -> list[Path]:
        """The frames after the first `count` of an earlier, longer result, while unedited."""
        return list(itertools.takewhile(_is_signed, map(self.path, itertools.count(count))))


def unpack_frames(
    segments: Segments, pattern: FramePattern, metadata: Mapping[str, str], host: Host
) -> Path:
    """The folder beside the segments in which the frames wait until all are there."""
    staging = segments.folder / "frames"
    shutil.rmtree(staging, ignore_errors=True)  # a stopped job may have used other names
    staging.mkdir()
    texts = b"".join(_text_chunk(*item) for item in metadata.items())
    for index, packet in segments.packets():
        data = memoryview(packet)
        picture = b"".join([data[:HEADER_END], texts, data[HEADER_END : -len(PNG_END)]])
        with (staging / pattern.path(index).name).open("wb") as file:
            file.writelines([picture, _signed_end(picture)])
        host.pulse()
    return staging


def place_frames(staging: Path, pattern: FramePattern, overwrite: bool, host: Host) -> None:
    if not pattern.folder.exists():
        staging.rename(pattern.folder)
        return
    frames = list(staging.iterdir())
    surplus = pattern.surplus(len(frames)) if overwrite else []
    for path in frames:
        move_over(path, pattern.folder / path.name)
    for path in reversed(surplus):
        path.unlink()
    if surplus:
        host.notify(f"Removed the last {len(surplus)} frames of the earlier, longer result.")
    if others := [path for index, path in pattern.existing().items() if index >= len(frames)]:
        host.notify(
            f"{len(others)} numbered images from '{min(others)}' on are no part of this result, "
            "and are left as they are."
        )


def _text_chunk(key: str, text: str) -> bytes:
    keyword = key.encode("latin-1", "replace")[:79]
    if text.isascii():
        return png_chunk(b"tEXt", keyword + b"\0" + text.encode())
    return png_chunk(b"iTXt", keyword + bytes(5) + text.encode())


def _signed_end(picture: bytes) -> bytes:
    """A note of who wrote the picture. Its checksum no longer fits once the picture is edited."""
    return png_chunk(b"tEXt", b"Software\0damvsr %08x" % zlib.crc32(picture)) + PNG_END


def _is_signed(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    data, size = path.read_bytes(), len(_signed_end(b""))
    return data[-size:] == _signed_end(data[:-size])
