"""What a folder job has made from what, kept beside its results."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..media.demux import is_cut_short, open_media
from ..runtime.errors import DamvsrError
from ..runtime.files import replacing, state_of

NAME = ".damvsr-done.json"
COARSEST_DATES = 2
"""Seconds, on FAT."""

Entry = dict[str, Any]
"""A result's `source` and `job`, its own `state` and `digest`, and whether it is `running`."""


class Record:
    """Results are named by their place in the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / NAME
        self.entries = self._read()
        """As they were when the job began."""

    def is_done(self, name: str, job: str) -> bool:
        """Whether that job made the result, and the result is still what it made."""
        entry, result = self.entries.get(name, {}), self.folder / name
        if entry.get("job") != job or not result.is_file():
            return False
        # A result that was copied or touched is read through.
        return entry.get("state") == state_of(result) or entry.get("digest") == _digest(result)

    def note(self, name: str, source: str, job: str) -> None:
        result = self.folder / name
        fields = {"source": source, "job": job, "state": state_of(result)}
        self._update(name, fields | {"digest": _digest(result)})

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        """The mark stays only if the process is killed, as the system does when RAM runs out."""
        self._update(name, {"running": True})
        try:
            yield
        finally:
            self._update(name, {"running": None})

    def _update(self, name: str, fields: Entry) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")), replacing(self.path) as partial:
            entries = self._read()
            entries[name] = {k: v for k, v in (entries.get(name, {}) | fields).items() if v}
            partial.write_text(json.dumps({key: entry for key, entry in entries.items() if entry}))

    def _read(self) -> dict[str, Entry]:
        with suppress(OSError, ValueError, TypeError):
            return {
                name: self._migrated(name, entry) if isinstance(entry, str) else dict(entry)
                for name, entry in dict(json.loads(self.path.read_text())).items()
            }
        return {}

    def _migrated(self, name: str, job: str) -> Entry:
        """Version 0.3 noted only the job. Its result counts if it is whole and is no newer."""
        result = self.folder / name
        with suppress(OSError, DamvsrError), open_media(result):
            is_newer = result.stat().st_mtime > self.path.stat().st_mtime + COARSEST_DATES
            if not is_newer and not is_cut_short(result):
                return {"job": job, "state": state_of(result)}
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
