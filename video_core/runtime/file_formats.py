"""Identifying the format of a file that was given as a model, from its content."""

import re
import tarfile
import zipfile
from contextlib import suppress
from typing import IO

ZIP_SIGNATURE = b"PK\3\4"
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
"""The first pickle of a checkpoint in the format that PyTorch wrote before 1.6."""
_HEADER_LENGTH = 4096
_SIGNATURES = {
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": "an ONNX model",
    rb"GGUF": "a GGUF model",
    rb"7767517\s|\x47\x6b\x30\x01": "part of an ncnn model",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"(?s).{257}ustar": "a tar archive",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!": "a compressed archive",
    rb"\x80[\x02-\x05]": "a Python pickle",
}
_SCRIPT_LINE = re.compile(rb"(?m)^(#!|import \w|from [\w.]+ import |(def|class) \w+[(:])")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def describe_unsupported_format(file: IO[bytes]) -> str | None:
    """A noun phrase, or None for safetensors and PyTorch checkpoints, intact or not."""
    file.seek(0)
    header = file.read(_HEADER_LENGTH)
    if header.startswith(ZIP_SIGNATURE):
        return _describe_zip_archive(file)
    if _has_legacy_magic_number(header):
        # torch.load extracts whatever parses as a tar archive, before it reads the magic number.
        file.seek(0)
        return "a tar archive" if tarfile.is_tarfile(file) else None
    if header[4:9] == b"\0\0\0\0{" or not any(header):  # all zeros: a download that never began
        return None
    for pattern, description in _SIGNATURES.items():
        if re.match(pattern, header):
            return description
    if _CONTROL_CHARACTER.search(header):
        return "a file of an unknown format"
    return "a script" if _SCRIPT_LINE.search(header) else "a text file"


def _has_legacy_magic_number(header: bytes) -> bool:
    """Pickle protocol 1 stores it in decimal, and protocol 4 after a frame header."""
    is_binary = header[:1] == b"\x80" and LEGACY_MAGIC_NUMBER.to_bytes(10, "little") in header[:32]
    return is_binary or header.startswith(b"L%dL" % LEGACY_MAGIC_NUMBER)


def _describe_zip_archive(file: IO[bytes]) -> str | None:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        records = {name.partition("/")[2] for name in archive.namelist()}
        if "constants.pkl" in records:
            return "a TorchScript program"
        if "data.pkl" not in records:
            return "a zip archive"
    return None
