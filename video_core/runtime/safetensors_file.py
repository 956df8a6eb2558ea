"""Mapping a safetensors file read-only.

The library maps copy-on-write. Windows charges that in full against memory and the paging file,
and crashes where they do not suffice. A read-only mapping costs neither.
"""

import json
import math
import mmap
import warnings
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

LONGEST_HEADER = 100_000_000
METADATA = "__metadata__"
DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


class UnsupportedDtypeError(ValueError):
    """A tensor's dtype is not in `DTYPES`."""


def read_header(file: IO[bytes]) -> dict[str, Any] | None:
    """None for another kind of file. Raises ValueError."""
    start = file.read(9)
    if start[8:] != b"{":
        return None
    if not 0 < (length := int.from_bytes(start[:8], "little")) <= LONGEST_HEADER:
        raise ValueError("its header is too long")
    return json.loads(b"{" + file.read(length - 1))


def metadata_of(path: Path) -> dict[str, Any]:
    """Raises ValueError."""
    with path.open("rb") as file:
        metadata = (read_header(file) or {}).get(METADATA)
    return metadata if isinstance(metadata, dict) else {}


def mapped_tensors(file: IO[bytes], header: dict[str, Any]) -> dict[str, Tensor]:
    """Of a file whose header has just been read. Writing to them ends the process."""
    origin = file.tell()  # on Windows, mapping a file rewinds it
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    entries = {key: entry for key, entry in header.items() if key != METADATA}
    with warnings.catch_warnings(action="ignore"):  # that they are not writable
        return {key: _tensor(mapping, origin, entry) for key, entry in entries.items()}


def _tensor(mapping: mmap.mmap, origin: int, entry: dict[str, Any]) -> Tensor:
    if entry["dtype"] not in DTYPES:
        raise UnsupportedDtypeError(f"it holds tensors of the unsupported dtype {entry['dtype']!r}")
    (start, stop), shape, dtype = entry["data_offsets"], entry["shape"], DTYPES[entry["dtype"]]
    if start < 0 or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("a tensor does not fill its place")
    if start == stop:
        return torch.empty(shape, dtype=dtype)
    tensor = torch.frombuffer(mapping, dtype=dtype, count=math.prod(shape), offset=origin + start)
    return (tensor.clone() if (origin + start) % dtype.itemsize else tensor).view(shape)
