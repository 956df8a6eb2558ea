"""One job over every video in a folder and its subfolders."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path, PurePosixPath

from ..media.formats import CONTAINERS
from ..runtime.errors import DamvsrError, explained, unless_out_of_memory
from ..runtime.files import check_name_lengths, stamp_of
from ..runtime.host import Host
from ..runtime.listing import is_directory
from .batch_contents import Contents
from .batch_record import Record

Convert = Callable[[Path, Path, Sequence[Path]], None]
"""Takes a video, its result, and the files that the result must not replace."""


def is_folder_job(source: Path, destination: Path) -> bool:
    """A folder that is to become one file holds frames; one that is to become a folder, videos."""
    with explained(f"read '{source}'"):
        return is_directory(source) and (
            destination.is_dir() or destination.suffix.lower() not in CONTAINERS
        )


def convert_folder(
    source: Path, destination: Path, convert: Convert, settings: str, host: Host
) -> None:
    """Results made from the same file and `settings` are skipped, so a second run resumes.

    Every file is named as made, done already, skipped or failed. Failures are raised at the end.
    """
    with explained(f"write to '{destination}'"):
        check_name_lengths(destination)
        if destination.exists() and destination.samefile(source):
            raise DamvsrError(
                f"Cannot write to '{destination}': the results need a folder of their own."
            )
        contents, record = Contents(source, destination), Record(destination)
    if not contents.videos and not contents.unreadable:
        raise DamvsrError(
            f"'{source}' holds no videos; if it holds frames, name an output such as 'out.mp4'."
        )
    names = _result_names(contents, record)
    # A video that got the last run killed must not stand in the way of the others again.
    videos = sorted(contents.videos, key=lambda v: "running" in record.entries.get(names[v], ()))
    host.meet()  # all have read the same record
    failed = [] if host.rank else list(contents.unreadable)
    for line in () if host.rank else (*contents.skipped, *contents.unreadable.values()):
        host.notify(line)

    def make(video: Path, name: str, heading: str) -> None:
        job = f"{stamp_of(video)} {settings}"
        if record.is_done(name, job):
            return host.notify(f"{heading}: done already")
        host.notify(heading + f" -> {name}" * (name != contents.name_of(video)))
        with record.running(name):
            convert(video, destination / name, videos)
        record.note(name, contents.name_of(video), job)

    for number, video in host.share(list(enumerate(videos, 1))):
        heading = f"[{number}/{len(videos)}] {contents.name_of(video)}"
        try:
            with unless_out_of_memory(), explained(f"convert '{video}'"):
                make(video, names[video], heading)
                continue
            host.notify(f"Cannot convert '{video}': memory ran out.")
        except DamvsrError as error:
            host.notify(str(error))
        except Exception as error:  # libraries fail in many ways when memory is short
            host.notify(f"Cannot convert '{video}': {error!r}.")
        failed.append(video)
    host.meet()  # a launcher stops every process as soon as one reports a failure
    if failed:
        total = len(videos) + len(contents.unreadable)
        listed = ", ".join(f"'{contents.name_of(path)}'" for path in failed)
        raise DamvsrError(f"{len(failed)} of {total} videos failed: {listed}.")


def _result_names(contents: Contents, record: Record) -> dict[Path, str]:
    """Each video's own name where that kind of file can be written, otherwise as MP4.

    No two differ only in case, and a video keeps the name that an earlier run gave it.
    """
    own = {video: PurePosixPath(contents.name_of(video)) for video in contents.videos}
    taken = {str(folder).casefold() for name in own.values() for folder in name.parents}
    wanted = Counter(_usual_name(name).casefold() for name in own.values())
    earlier = {str(entry.get("source")): name for name, entry in record.entries.items()}
    names: dict[Path, str] = {}

    def give(video: Path, choices: Iterable[str]) -> None:
        free = (name for name in choices if name.casefold() not in taken)
        if video not in names and (name := next(free, None)):
            names[video] = name
            taken.add(name.casefold())

    for video, name in own.items():
        given = [earlier[str(name)]] if str(name) in earlier else _by_stamp(video, name, record)
        give(video, (str(name.parent / Path(each).name) for each in given))
    for video, name in own.items():
        if (usual := _usual_name(name)) == str(name) or wanted[usual.casefold()] == 1:
            give(video, [usual])
    for video, name in own.items():
        suffix = PurePosixPath(_usual_name(name)).suffix
        stem = name.with_suffix("") if suffix == name.suffix else name
        numbered = (f"{stem}.{number}{suffix}" for number in count(2))
        give(video, chain([f"{stem}{suffix}"], numbered))
    return names


def _usual_name(video: PurePosixPath) -> str:
    kind = CONTAINERS.get(video.suffix.lower())
    return str(video if kind and kind.muxer != "image2" else video.with_suffix(".mp4"))


def _by_stamp(video: Path, name: PurePosixPath, record: Record) -> list[str]:
    """An entry of version 0.3 names no source, but its job starts with the source's stamp."""
    with suppress(OSError):
        entries = (
            (each, record.entries.get(each, {})) for each in (_usual_name(name), f"{name}.mp4")
        )
        stamp = str(stamp_of(video))
        return [n for n, e in entries if "source" not in e and e.get("job", "").startswith(stamp)]
    return []
