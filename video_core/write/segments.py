"""A job's finished pieces, kept on disk so that running it again goes on where it stopped."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import av
from av.container import InputContainer
from filelock import FileLock, Timeout
from tqdm import tqdm

from ..media.pixels import FromTensor
from ..runtime.devices import CPU, converting_device
from ..runtime.errors import DamvsrError
from ..runtime.files import stamp_of, state_of
from ..runtime.fingerprint import key_text
from ..runtime.host import Host
from ..runtime.threads import LONGEST_QUEUE, Worker, queue_length
from ..video import OnAnyDevice, Video
from .checksums import is_intact_matroska, is_intact_png
from .encoder import Encoder

FOLDER = "damvsr-unfinished"
FORMAT = 1
JOB_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{24}(\.lock)?")
ABANDONED_AFTER = 30 * 24 * 3600
KNOWN_LIBAVCODEC_VERSIONS = (63, 24, 100), (63, 1, 102), (62, 28, 103)
"""Those in the wheels of PyAV 19.1 and 19.2, 19.0, and 18.1.1. Their jobs can be resumed."""

Store = Callable[[int, av.VideoFrame], None]
Convert = Callable[[], av.VideoFrame]


class Segments:
    """They are stored under a hash of all that determines them, so stale ones are never found."""

    def __init__(
        self, video: Video, encoder: Encoder, beside: Path, is_hidden: bool = False
    ) -> None:
        self.video, self.encoder = video, encoder
        key = FORMAT, video.fingerprint(), video.segment_length, encoder
        self.folder = _select_job_directory(beside / FOLDER, key, encoder, is_hidden)
        starts = range(0, len(video), video.segment_length)
        self.paths = [self.folder / f"{start:09d}.segment" for start in starts]
        self._checked: dict[Path, tuple[int, int]] = {}
        self._sources = {origin: state_of(origin) for origin in video.origins}
        self._unconfirmed: list[Path] = []
        """Segments that were finished since the sources were last seen unchanged."""

    @contextmanager
    def claimed(self, output: Path) -> Iterator[None]:
        """Keep other jobs from these segments and that output. They go if the block ends well."""
        self._forget_abandoned_jobs()
        name = os.path.normcase(output.relative_to(self.folder.parents[1]))
        output_lock = self.folder.with_name(f".{_short_hash(name)}.lock")
        lock = _lock(self.folder / "lock", "the same video to the same folder")
        is_needed = True
        try:
            with lock, _lock(output_lock, f"'{output}'"):
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows removes it on release instead
                        output_lock.unlink()
            is_needed = False
        finally:
            if not (is_needed and any(map(Path.exists, self.paths))):
                shutil.rmtree(self.folder, ignore_errors=True)
                with suppress(OSError):  # other jobs remain
                    self.folder.parent.rmdir()

    def _forget_abandoned_jobs(self) -> None:
        for job in self.folder.parent.glob("*"):
            if not JOB_ENTRY_NAME.fullmatch(job.name):
                continue
            with suppress(OSError):
                if job != self.folder and time.time() - job.stat().st_mtime > ABANDONED_AFTER:
                    (shutil.rmtree if job.is_dir() else os.remove)(job)

    def missing(self, host: Host) -> list[int]:
        """Those that are yet to be made, or are damaged."""
        numbers = []
        for number, path in enumerate(self.paths):
            if not self._is_whole(number):
                numbers.append(number)
                if path.exists():
                    host.notify(f"'{path}' is damaged, and is made again.")
            host.pulse()
        return numbers

    def _is_whole(self, number: int) -> bool:
        """A file is read through once, and again only if it changes."""
        path = self.paths[number]
        with suppress(FileNotFoundError, av.FFmpegError):
            if self._checked.get(path) == (stamp := stamp_of(path)) or self._reads_back(number):
                self._checked[path] = stamp
                return True
        return False

    def _reads_back(self, number: int) -> bool:
        path, is_png, shown = self.paths[number], self.encoder.name == "png", []
        if not is_png and not is_intact_matroska(path):
            return False
        with self._open(path) as segment:
            if segment.metadata.get("title", _title(path)) != _title(path):
                return False
            for index, packet in self._numbered(segment):
                if is_png and not is_intact_png(memoryview(packet)):
                    return False
                shown.append(index)
        length = self.video.segment_length
        return sorted(shown) == [*range(min(length, len(self.video) - number * length))]

    def confirm_sources(self) -> None:
        """Refuse a source that has changed, and drop the segments that may show the change."""
        for origin, state in self._sources.items():
            if state_of(origin) != state:
                for path in self._unconfirmed:
                    path.unlink(missing_ok=True)
                raise DamvsrError(f"'{origin}' changed while the job ran: run the job again.")
        self._unconfirmed.clear()

    def complete(self, numbers: Sequence[int], host: Host) -> None:
        """Compute those segments on this thread, convert them on a second, encode on a third."""
        video, length = self.video, self.video.segment_length
        runs = [
            range(run[0] * length, min((run[-1] + 1) * length, len(video)))
            for run in _consecutive(numbers)
        ]
        done = before = len(video) - sum(map(len, runs))
        host.begin("Rendering", len(video), done)
        began, has_forecast = time.monotonic(), len(self.paths) < 4
        convert = FromTensor(self.encoder.pixel_format, self.encoder.colour)
        device = converting_device(host.device) if isinstance(video.read, OnAnyDevice) else CPU
        # A card gives a whole window at once, and should not wait for the encoder to take it.
        longest = LONGEST_QUEUE * (1 if device == CPU else 2)
        waiting = queue_length(*self.encoder.size, convert.format.padded_bits_per_pixel, longest)
        unconverted = queue_length(*self.encoder.size, longest=4)
        for run in runs:
            first = self.paths[run.start // length]
            with (
                self._sink(run.start) as store,
                _handing_to(store, max(waiting - unconverted, 1), unconverted) as hand,
                closing(video.frames(run.start, device)) as frames,
            ):
                # A video that is pulled to its very end knows that its job is over.
                for index, frame in zip(run, frames, strict=run.stop == len(video)):
                    hand(index, convert(frame))
                    host.reach(done := done + 1)
                    if not has_forecast and first.exists():
                        pace = (time.monotonic() - began) / (done - before)
                        host.notify(self._forecast(pace * (len(video) - done), first))
                        has_forecast = True

    @contextmanager
    def _sink(self, due: int) -> Iterator[Store]:
        length = self.video.segment_length
        files = sum(map(len, self._sources.values()))
        with ExitStack() as segment:
            encode: Callable[[av.VideoFrame], None]

            def store(index: int, frame: av.VideoFrame) -> None:
                nonlocal encode, due
                if index != due:  # an earlier frame failed or was cancelled: the segment has a gap
                    return
                path = self.paths[index // length]
                if index % length == 0:
                    encode = segment.enter_context(self.encoder.segment(path, _title(path)))
                encode(frame)
                if (index + 1) % length == 0 or index + 1 == len(self.video):
                    segment.close()
                    self._unconfirmed.append(path)
                    if len(self._unconfirmed) * length >= files:  # a long folder is slow to list
                        self.confirm_sources()
                due += 1

            yield store

    def _forecast(self, seconds: float, sample: Path) -> str:
        size = sample.stat().st_size * len(self.paths)
        free = shutil.disk_usage(self.folder).free
        result, peak, free_text = (tqdm.format_sizeof(n, "B") for n in (size, 2 * size, free))
        return (
            f"About {tqdm.format_interval(seconds)} to go. The result will be about {result}, "
            f"and needs {peak} while it is joined; {free_text} is free."
        )

    def packets(self) -> Generator[tuple[int, av.Packet]]:
        """Every packet in decoding order, with the index of the frame that it shows."""
        for number, path in enumerate(self.paths):
            if not self._is_whole(number):
                raise DamvsrError(f"'{path}' is damaged or gone: run the job again.")
            with self._open(path) as segment:
                for index, packet in self._numbered(segment):
                    yield number * self.video.segment_length + index, packet

    def _open(self, path: Path) -> InputContainer:
        return av.open(f"file:{path}", "r", self.encoder.muxer)

    def _numbered(self, segment: InputContainer) -> Iterator[tuple[int, av.Packet]]:
        for packet in segment.demux():
            if packet.pts is not None:
                yield round(packet.pts * packet.time_base * self.encoder.rate), packet


@contextmanager
def _handing_to(
    store: Store, converted: int, unconverted: int
) -> Iterator[Callable[[int, Convert], object]]:
    """That many frames of each kind may wait. Floats are eight times the size of 4:2:0."""
    with Worker[None](converted) as encoder, Worker[None](unconverted) as converter:

        def pass_on(index: int, convert: Convert) -> None:
            encoder.submit(partial(store, index, convert()))

        yield lambda index, convert: converter.submit(partial(pass_on, index, convert))
        converter.finish()
        encoder.finish()


def _select_job_directory(
    parent: Path, key: tuple[object, ...], encoder: Encoder, is_hidden: bool
) -> Path:
    """An existing directory, hidden or not, comes first, so any host resumes any host's job.

    One from another libavcodec is used only if `encoder` can continue its segments.
    """

    def list_directories(libavcodec_version: object) -> tuple[Path, Path]:
        job_hash = _short_hash((*key, libavcodec_version))
        return parent / job_hash, parent / f".{job_hash}"

    visible, hidden = list_directories(av.library_versions["libavcodec"])
    if existing := next(filter(Path.is_dir, (visible, hidden)), None):
        return existing
    for directory in chain.from_iterable(map(list_directories, KNOWN_LIBAVCODEC_VERSIONS)):
        with suppress(av.FFmpegError):  # a damaged segment
            if (path := min(directory.glob("*.segment"), default=None)) and encoder.can_continue(
                path
            ):
                return directory
    return hidden if is_hidden else visible


def _short_hash(value: object) -> str:
    return hashlib.sha256(key_text(value).encode()).hexdigest()[:24]


def _title(segment: Path) -> str:
    """Kept inside a segment, so that it cannot pass for another."""
    return f"{segment.parent.name} {segment.stem}"


def _lock(path: Path, what: str) -> AbstractContextManager[object]:
    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout as error:
        raise DamvsrError(f"Another process is writing {what}.") from error


def _consecutive(numbers: Sequence[int]) -> list[list[int]]:
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [[number for _, number in run] for _, run in runs]
