"""Sampled clips on disk, each under a hash of everything that determines it."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ...video_core.runtime.errors import explained
from ...video_core.runtime.files import replacing
from ...video_core.runtime.fingerprint import fingerprint
from ...video_core.write.segments import ABANDONED_AFTER

JOB_DIGITS = 16
"""Windows allows a whole path 260 characters."""
KEY, CLAIMS = "[0-9a-f]" * 64, "[0-9a-f]" * JOB_DIGITS + "*.job"
CHECKSUM = "checksum"


@dataclass(frozen=True)
class ClipStore:
    """A job claims every clip that it touches until it finishes. Of the unclaimed ones, the most
    recently used are kept, up to `limit` gigabytes."""

    folder: Path = field(default_factory=lambda: user_cache_path("damvsr", False) / "clips")
    limit: float = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder))

    def fetch(self, key: str, job: str) -> dict[str, Tensor] | None:
        """None if the clip is missing or damaged."""
        with explained(f"use the clip store '{self.folder}'"):
            self._create()
            self._claims(job).mkdir(exist_ok=True)
            (self._claims(job) / key).touch()
            os.utime(self._claims(job))
            with suppress(FileNotFoundError, SafetensorError, KeyError):
                os.utime(self._path(key))
                tensors = load(self._path(key).read_bytes())
                return tensors if _is_intact(key, tensors, tensors.pop(CHECKSUM, None)) else None
        return None

    def keep(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        partial = self.folder / f"{key}.{os.getpid()}.clip"
        with explained(f"store a clip in '{self.folder}'"), replacing(self._path(key), partial):
            self._create()
            contents = {name: value.contiguous() for name, value in tensors.items()}
            partial.write_bytes(save({**contents, CHECKSUM: _checksum(key, tensors)}))

    def release(self, job: str) -> None:
        shutil.rmtree(self._claims(job), ignore_errors=True)
        self.trim()

    def trim(self) -> None:
        # Another process may be trimming too, and whatever is left waits for the next time.
        with suppress(OSError):
            for claims in self.folder.glob(CLAIMS):
                if time.time() - claims.stat().st_mtime > ABANDONED_AFTER:
                    shutil.rmtree(claims)
            clips = [(path.stat(), path) for path in self.folder.glob(f"{KEY}*.clip")]
            claimed = {claim.name for claim in self.folder.glob(f"{CLAIMS}/*")}
            room = self.limit * 1e9
            for status, path in sorted(clips, key=lambda clip: -clip[0].st_mtime_ns):
                if path.name.partition(".")[0] not in claimed:
                    room -= status.st_size
                    if room < 0:
                        path.unlink()

    def _create(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # clips show the user's video

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.clip"

    def _claims(self, job: str) -> Path:
        return self.folder / f"{job[:JOB_DIGITS]}.job"


def _checksum(key: str, tensors: Mapping[str, Tensor]) -> Tensor:
    digest = fingerprint(key, *((name, tensors[name]) for name in sorted(tensors)))
    return torch.tensor(list(bytes.fromhex(digest)), dtype=torch.uint8)


def _is_intact(key: str, tensors: Mapping[str, Tensor], checksum: Tensor | None) -> bool:
    if checksum is not None:
        return checksum.tolist() == _checksum(key, tensors).tolist()
    # Version 0.3 stored no checksum, so only impossible values give damage away.
    return all(value.isfinite().all() for value in tensors.values())
