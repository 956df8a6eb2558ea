"""Telling interlaced and telecined frames from progressive ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..runtime.choices import Deinterlace
from .combing import FAINTEST, CombMeter, Floats, Measures
from .deinterlace import Scan

CYCLE = 5
"""3:2 pulldown spreads four film frames over five."""
CLEAN_SLOPE = 0.05
"""Among interlaced shots, one that leans further towards their field order is taken for one."""


class FieldDetector:
    """Decides by the frames that show combing, and those that move and show none.

    Flags only lower the evidence needed: they are often wrong.
    """

    def __init__(self, choice: Deinterlace) -> None:
        self.choice, self.combs = choice, CombMeter()
        self.flagged = 0

    def add(self, luma: NDArray[np.uint8], flagged: bool) -> None:
        """Some columns of the next frame, with all their rows."""
        if self.choice != "off":
            self.combs.add(luma)
            self.flagged += flagged

    def scan(self, rate: Fraction, top_cuts: tuple[int, ...], bottom_cuts: tuple[int, ...]) -> Scan:
        if self.combs.previous is None:  # switched off, or too few rows
            return Scan("progressive", True, top_cuts, bottom_cuts)
        seen, (votes, weave_votes, is_clean, slope) = self.combs.measures(), self.combs.verdicts()
        top_first = bool((votes if votes.any() else weave_votes).sum() >= 0)
        top_first = self.choice == "tff" or (self.choice != "bff" and top_first)
        order = 1 if top_first else -1
        first_cuts, second_cuts = [top_cuts, bottom_cuts][::order]
        scan = Scan("interlaced", top_first, first_cuts, second_cuts)
        if self.choice in ("tff", "bff"):
            return scan
        first, second = [seen.top_change, seen.bottom_change][::order]
        may_be_film = 29 < rate < 31 and weave_votes.any()
        if self.choice == "telecine" or (may_be_film and _is_pulldown(first, second)):
            return _telecined(scan, seen, first)

        def is_interlaced(frames: slice, least: int = 5, share: float = 0.3) -> bool:
            combed = np.count_nonzero(votes[frames])
            needed = max(least, share * (combed + is_clean[frames].sum()), combed / 2)
            return bool(order * votes[frames].sum() >= needed)

        def is_progressive(frames: slice) -> bool:
            inner = slice(frames.start + 1, frames.stop)  # the first is measured across the cut
            if votes[inner].any() or is_clean[inner].sum() < max(5, len(votes[inner]) / 2):
                return False
            return bool(np.median(order * slope[inner]) < CLEAN_SLOPE)

        def shots(breaks: Sequence[int], test: Callable[[slice], bool]) -> tuple[int, ...]:
            return tuple(a for a, b in pairwise((*breaks, len(votes))) if test(slice(a, b)))

        is_flagged = 2 * self.flagged > len(votes)
        if is_interlaced(slice(None)) or (is_flagged and is_interlaced(slice(None), 1, 0.2)):
            return replace(scan, clean_shots=shots(scan.breaks, is_progressive))
        if combed_shots := shots((0, *first_cuts), is_interlaced):
            return replace(scan, kind="progressive", combed_shots=combed_shots)
        # The order now only picks the field whose cuts count, and a stray vote should not.
        top_first = bool(weave_votes.sum() >= 0)
        cuts = (top_cuts, bottom_cuts) if top_first else (bottom_cuts, top_cuts)
        return Scan("progressive", top_first, *cuts, is_misflagged=is_flagged)


def _telecined(scan: Scan, seen: Measures, changes: Floats) -> Scan:
    best = np.min([seen.own, seen.if_top_first, seen.if_bottom_first], axis=0)
    openings = (cut for cut in (0, *scan.first_cuts) if cut + 1 < len(best))
    return replace(
        scan,
        kind="telecined",
        kept=_without_repeats(changes),
        rematched=(seen.if_top_first if scan.top_first else seen.if_bottom_first) < seen.own,
        combed_shots=tuple(c for c in openings if seen.own[c] > 1.5 * best[c + 1] + FAINTEST),
    )


def _is_pulldown(first: Floats, second: Floats) -> bool:
    """Whether each field, on its own, stands still once in every five frames."""
    count = (len(first) - 1) // CYCLE * CYCLE
    if count < 2 * CYCLE:
        return False
    noise = np.quantile(first[1:], 0.1) + FAINTEST
    for field, other in ((first, second), (second, first)):
        cycles, others = (changes[1 : count + 1].reshape(-1, CYCLE) for changes in (field, other))
        moving = cycles.max(1) > 4 * noise
        repeats = cycles.min(1) < noise + cycles.max(1) / 10
        alone = np.any(3 * cycles + noise < others, axis=1).astype(float)
        if moving.sum() < 2 or repeats[moving].mean() < 0.9 or alone[moving].mean() < 0.5:
            return False
    return True


def _without_repeats(changes: Floats) -> NDArray[np.bool_]:
    """Field matching keeps first fields, so each cycle's repeat is where that changed least."""
    kept = np.ones(len(changes), bool)
    levels = np.log(changes + FAINTEST)
    levels[0] = np.median(levels)  # the first frame has none before it
    # The cadence of the cycles on each side settles it where noise or a cut hides the repeat.
    around = np.pad(levels, CYCLE, constant_values=np.median(levels))
    changes = levels + 0.4 * (around[: -2 * CYCLE] + around[2 * CYCLE :])
    for start in range(0, len(changes), CYCLE):
        if len(cycle := changes[start : start + CYCLE]) > CYCLE // 2:
            kept[start + cycle.argmin()] = False
    return kept
