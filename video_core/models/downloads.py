"""Fetching a release's files, from the Hugging Face hub or from its makers' own address."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import requests
from filelock import FileLock
from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers
from tqdm import tqdm

from ..runtime.errors import DamvsrError, explained
from ..runtime.host import Host
from ..runtime.weights import weight_files
from .backoff import TRANSIENT_STATUSES, Backoff, TransientError
from .releases import CONFIGS, Release, is_damaged_config

MEGABYTE = 10**6
BLOCK = 1 << 16
"""Small, so that Cancel is heard on a slow line."""


@dataclass(frozen=True)
class File:
    path: str
    url: str
    size: int
    version: str
    sha256: str | None
    """The hub gives none for small files."""

    def is_at(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.size and not is_damaged_config(path)


@dataclass(frozen=True)
class Download:
    release: Release
    models: Path
    files: Sequence[File]
    """Those that are not on the disk yet."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def __str__(self) -> str:
        return self.release.described(tqdm.format_sizeof(self.size, "B"))

    def fetch(self, host: Host) -> None:
        done = 0

        def count(more: int) -> None:
            nonlocal done
            done += more
            host.reach(done // MEGABYTE)

        host.begin(self.release.title, self.size // MEGABYTE + 1)
        for file in self.files:
            path = self.release.folder_in(self.models) / file.path
            # huggingface_hub's own function starts a broken download again from its first byte.
            part = path.with_name(f".{path.name}.{file.version[:12]}.partial")
            with explained(f"write '{path}'"):
                path.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(path.with_name(".lock")):
                    if not file.is_at(path):
                        self._append(part, file, count, host)
                        _check_whole(part, file, host)
                        part.replace(path)

    def _append(self, part: Path, file: File, count: Callable[[int], None], host: Host) -> None:
        """A request that fails is repeated from the last byte. Progress resets the backoff."""
        with part.open("ab") as opened:
            count(most_bytes := opened.tell())
            backoff = Backoff(host)
            while (start := opened.tell()) < file.size:
                try:
                    with _get(file.url, self.release, self.models, start) as response:
                        if response.status_code != 206:  # the whole file, not the range
                            opened.truncate(opened.seek(0))
                            count(-start)
                        for block in response.iter_content(BLOCK):
                            count(opened.write(block))
                    return
                except TransientError as error:
                    if opened.tell() > most_bytes:
                        most_bytes, backoff = opened.tell(), Backoff(host)
                    else:
                        backoff.wait_or_raise(error)


def plan_download(release: Release, models: Path, host: Host) -> Download:
    """Ask what the release's files are. Only the best copy of each network is taken."""
    backoff = Backoff(host)
    while True:
        try:
            files = _list_files(release, models)
            break
        except TransientError as error:
            if error.status is None:  # no server has answered yet, so the user may be offline
                raise
            backoff.wait_or_raise(error)
    folder = release.folder_in(models)
    return Download(release, models, [f for f in files if not f.is_at(folder / f.path)])


def _list_files(release: Release, models: Path) -> list[File]:
    if not release.url:
        return _on_the_hub(release, models)
    if release.find([models]):
        return []
    with _get(release.url, release, models) as response:
        size = int(response.headers["Content-Length"])
    return [File(release.places[0], release.url, size, release.sha256, release.sha256)]


def _on_the_hub(release: Release, models: Path) -> list[File]:
    offered, wanted = {}, []
    page = f"{constants.ENDPOINT}/api/models/{release.repository}/tree/main?recursive=true"
    while page:
        with _get(page, release, models) as response:
            for entry in (entry for entry in response.json() if entry["type"] == "file"):
                name, digest = entry["path"], (entry.get("lfs") or {}).get("oid")
                url = hf_hub_url(release.repository, name)
                offered[name] = File(name, url, entry["size"], entry["oid"], digest)
            page = response.links.get("next", {}).get("url", "")
    for place in release.places:
        inside = [name for name in offered if PurePosixPath(name).is_relative_to(place)]
        if not (weights := weight_files(inside)):
            raise DamvsrError(f"{release.address} no longer has weights at '{place}'.")
        beside = (PurePosixPath(weights[0]).with_name(name).as_posix() for name in CONFIGS)
        wanted += [offered[name] for name in (*beside, *weights) if name in inside]
    return wanted


def _check_whole(part: Path, file: File, host: Host) -> None:
    digest = hashlib.sha256()
    with part.open("rb") as opened:
        while block := opened.read(MEGABYTE):
            digest.update(block)
            host.pulse()
    if not file.is_at(part) or file.sha256 not in (None, digest.hexdigest()):
        part.unlink()
        raise DamvsrError(f"'{file.path}' arrived damaged and has been removed: download it again.")


@contextmanager
def _get(url: str, release: Release, models: Path, start: int = 0) -> Iterator[requests.Response]:
    """Only the hub is sent the user's token. A server that goes silent is given up on."""
    is_hub = url.startswith(f"{constants.ENDPOINT}/")
    headers = {"Accept-Encoding": "identity", **(build_hf_headers() if is_hub else {})}
    headers |= {"Range": f"bytes={start}-"} if start else {}
    patience = constants.HF_HUB_DOWNLOAD_TIMEOUT
    try:
        if constants.HF_HUB_OFFLINE:
            raise requests.ConnectionError
        with requests.get(url, headers=headers, stream=True, timeout=patience) as response:
            response.raise_for_status()
            yield response
    except requests.RequestException as error:
        status = error.response.status_code if error.response is not None else None
        if status is None:
            reason = "its server cannot be reached; try again to go on"
        elif is_hub and status in (401, 403):
            reason = "accept its terms on its page and run 'hf auth login'"
        else:
            reason = f"its server answered {status}; try later"
        message = f"Cannot download {release.title}: {reason}, or {release.by_hand(models)}."
        if status is None or status in TRANSIENT_STATUSES:
            raise TransientError(message, error.response) from error
        raise DamvsrError(message) from error
