"""Checking the CRCs in Matroska and PNG, which FFmpeg writes but does not check when it reads."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

SEGMENT, VOID = 0x18538067, 0xEC
CRC_HEADER = b"\xbf\x84"
BLOCK = 1 << 20
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def is_intact_matroska(path: Path) -> bool:
    """Each element of the segment starts with a CRC of the rest of it (RFC 8794, 11.3.1)."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        _, length = _element(file)
        file.seek(min(file.tell() + length, size))
        kind, length = _element(file)
        if kind != SEGMENT or file.tell() + length != size:
            return False
        while file.tell() < size:
            kind, length = _element(file)
            if file.tell() + length > size:
                return False
            if kind == VOID:
                file.seek(length, os.SEEK_CUR)
            elif file.read(6) != CRC_HEADER + _crc(file, length - 6).to_bytes(4, "little"):
                return False
        return file.tell() == size


def _element(file: BinaryIO) -> tuple[int, int]:
    """Its id and the length of its contents. Leading zeros give the width of each."""

    def number() -> bytes:
        first = file.read(1) or b"\0"
        return first + file.read(8 - first[0].bit_length())

    kind, length = number(), number()
    return int.from_bytes(kind), int.from_bytes(length) & (1 << 7 * len(length)) - 1


def _crc(file: BinaryIO, length: int) -> int:
    crc = 0
    for done in range(0, length, BLOCK):
        crc = zlib.crc32(file.read(min(length - done, BLOCK)), crc)
    return crc


def png_chunk(kind: bytes, contents: bytes) -> bytes:
    return len(contents).to_bytes(4) + kind + contents + zlib.crc32(kind + contents).to_bytes(4)


PNG_END = png_chunk(b"IEND", b"")


def is_intact_png(data: memoryview) -> bool:
    has_ends = data[:8] == PNG_SIGNATURE and data[-len(PNG_END) :] == PNG_END
    return has_ends and all(zlib.crc32(body) == crc for body, crc in _png_chunks(data))


def _png_chunks(data: memoryview) -> Iterator[tuple[memoryview, int]]:
    start = len(PNG_SIGNATURE)
    while start < len(data):
        end = start + 8 + int.from_bytes(data[start : start + 4])
        yield data[start + 4 : end], int.from_bytes(data[end : end + 4])
        start = end + 4
