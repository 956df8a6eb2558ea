"""Aligned training pairs from a wide-angle and a telephoto recording (EAVSR, section 3)."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby, islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from ..frame_buffer import FrameBuffer
from ..media.images import to_picture
from ..ops.downscale import downscale
from ..runtime.errors import DamvsrError, explained
from ..runtime.fingerprint import fingerprint
from ..runtime.host import Host
from ..video import Video
from .datasets import TELE, WIDE
from .registration import THUMBNAIL, Registered, register, search

LEAST_LIKENESS = 0.9
SHORTEST_SEQUENCE, LONGEST_SEQUENCE = 3, 100


@dataclass(frozen=True)
class Pair:
    index: int
    """In the telephoto recording."""
    sequence: int
    """The index at which its run of pairs began."""
    small: Registered
    large: Tensor


def make_pairs(
    wide: Video,
    tele: Video,
    folder: str | PathLike[str],
    scale: int = 4,
    *,
    zoom: float | None = None,
    delay: float = 0,
    host: Host | None = None,
) -> int:
    """Add sequences to the folder, in MVSR4x's layout. Returns how many frames they hold.

    `zoom` is about the ratio of the focal lengths, and is searched for if not given. The telephoto
    recording starts `delay` seconds after the wide one. Frames that do not match are left out.
    """
    if scale not in (2, 4) or not (zoom is None or 1 <= zoom <= 30) or not math.isfinite(delay):
        raise DamvsrError("The scale must be 2 or 4, the zoom from 1 to 30, and the delay finite.")
    if min(tele.width // scale, tele.height // scale, wide.width, wide.height) < THUMBNAIL:
        raise DamvsrError(
            f"The telephoto recording must be at least {THUMBNAIL * scale} pixels a side, "
            f"and the wide one {THUMBNAIL}."
        )
    # Named by what they were made from, so other recordings add to them and these never repeat.
    name, kept = fingerprint(wide.fingerprint(), tele.fingerprint(), scale, zoom, delay)[:8], 0
    with closing(align(wide, tele, scale, zoom, delay, host or Host())) as pairs:
        for start, run in groupby(pairs, lambda pair: pair.sequence):
            kept += _write(run, Path(folder), f"{name}_{start:06d}")
    if not kept:
        raise DamvsrError(
            "No part of the wide recording matches the telephoto one: check which is which, "
            "the zoom and the delay."
        )
    return kept


@torch.no_grad()
def align(
    wide: Video, tele: Video, scale: int, zoom: float | None, delay: float, host: Host
) -> Generator[Pair]:
    width, height = (side - side % scale for side in (tele.width, tele.height))
    last, cuts = None, set(tele.cuts)
    host.begin("Aligning", len(tele))
    with closing(_simultaneous(wide, tele, delay)) as frames:
        for index, whole, large in frames:
            large = large[:, :height, :width]
            reference = downscale(large[None], scale)[0]
            found = register(whole, reference, last.small.placement) if last else None
            if not found or found.likeness < LEAST_LIKENESS:
                found = register(whole, reference, search(whole, reference, zoom))
            if found.likeness >= LEAST_LIKENESS:
                start = last.sequence if last and last.index == index - 1 else index
                if index in cuts or index - start >= LONGEST_SEQUENCE:
                    start = index
                yield (last := Pair(index, start, found, large))
            host.reach(index + 1)


def _simultaneous(wide: Video, tele: Video, delay: float) -> Generator[tuple[int, Tensor, Tensor]]:
    """Each telephoto frame, with the wide frame that is nearest in time."""
    half = float(1 / wide.timeline.rate) / 2
    with closing(FrameBuffer(wide)) as wides, closing(tele.frames()) as teles:
        for index, large in enumerate(teles):
            time = float(tele.timeline.time(index)) + delay + half
            if time > wide.timeline.duration:
                return
            if (nearest := wide.timeline.index_at(time) - 1) >= 0:
                yield index, wides.at(nearest)[:3], large[:3]


def _write(pairs: Iterator[Pair], folder: Path, name: str) -> int:
    """A sequence appears only once it is whole, and its wide half, which loaders list, last."""
    if len(first := list(islice(pairs, SHORTEST_SEQUENCE))) < SHORTEST_SEQUENCE:
        return 0
    pairs = chain(first, pairs)
    if (folder / WIDE / name).exists():
        return sum(1 for _ in pairs)
    with explained(f"write to '{folder}'"):
        for side in (TELE, WIDE):
            (folder / side).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=folder) as partial:
            for number, pair in enumerate(pairs):
                for side, frame in ((TELE, pair.large), (WIDE, pair.small.frame)):
                    Path(partial, side).mkdir(exist_ok=True)
                    picture = to_picture(frame.permute(1, 2, 0))
                    picture.save(Path(partial, side, f"{number:05d}.png"), compress_level=1)
            for side in (TELE, WIDE):
                if not (folder / side / name).exists():
                    Path(partial, side).rename(folder / side / name)
    return number + 1
