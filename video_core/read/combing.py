"""Measuring, frame by frame, whether a frame's two fields show different moments.

There are two tests. Fine detail fools each in its own way, so they must agree unless the second
leaves no doubt.

- Weaving: in interlaced video, a field fits one of the last frame's as well as its own partner.
- Regression: the difference between odd and even rows is then a copy of the change from frame to
  frame, half as strong and with the field order's sign. Rolling text fails this.
"""

from array import array
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

ROWS = 16
"""Of the window over which rows are averaged. Windows overlap by half."""
FAINTEST = 0.05
"""Combing or change, in squared 8-bit levels, averaged over the frame."""
CHANGE, COMB, GRADIENT, COMB_CHANGE = range(4)

ONE_FIELD_SLOPES = (0.7, 1.25)
"""Around 1, the slope where only one field changed, as in telecine. None is steeper."""


class Measures(NamedTuple):
    """One value for each frame."""

    own: Floats
    """Combing as the frame is."""
    if_top_first: Floats
    """Combing with the last frame's bottom field."""
    if_bottom_first: Floats
    top_change: Floats
    bottom_change: Floats
    mean_change: Floats
    """Of the windows' means."""
    comb_change: Floats
    samples: Floats
    """In effect, how many windows changed."""
    pairing: Floats
    """0 if the rows come in equal pairs, and 1 if each is as like the one above as that below."""


class Verdicts(NamedTuple):
    """One value for each frame. Orders are 1 for the top field first, and -1 for the bottom."""

    votes: NDArray[np.int8]
    """The order of a combed frame, otherwise 0."""
    weave_votes: NDArray[np.int8]
    """The same, by weaving alone."""
    is_clean: NDArray[np.bool_]
    """Whether it moves and shows no combing."""
    slope: Floats


def _filters() -> NDArray[np.float32]:
    """For the mean, the odd rows less the even, and the gradient; then their lower halves."""
    phase = np.pi * (np.arange(ROWS) + 0.5) / ROWS
    hann = 2 * np.sin(phase) ** 2
    filters = np.stack([hann, hann * (-1) ** np.arange(1, ROWS + 1), np.sin(2 * phase)]) / ROWS
    return np.concatenate(np.split(filters, 2, axis=1)).astype(np.float32)


FILTERS = _filters()


class CombMeter:
    def __init__(self) -> None:
        self.previous: tuple[Floats, Floats, Floats] | None = None
        self.values, self.products = array("f"), array("f")

    def add(self, luma: NDArray[np.uint8]) -> None:
        """Some columns of the next frame, with all their rows."""
        if len(luma) < ROWS:
            self.values.extend([0] * len(Measures._fields))
            self.products.extend([0] * 16)
            return
        top, bottom = (luma[row : len(luma) // 2 * 2 : 2].astype(np.float32) for row in (0, 1))
        blocks = luma[: len(luma) - len(luma) % (ROWS // 2)].reshape(-1, ROWS // 2, luma.shape[1])
        halves = (FILTERS @ blocks.astype(np.float32)).transpose(1, 0, 2)
        bands = (halves[:3, :-1] + halves[3:, 1:]).reshape(3, -1)
        before, self.previous = self.previous, (top, bottom, bands)
        if before is None or before[0].shape != top.shape:
            before = self.previous
        last_top, last_bottom, last_bands = before

        changes = bands[:2] - last_bands[:2]
        terms = np.concatenate([changes[:1], bands[1:] + last_bands[1:], changes[1:]])
        # Weighted by the change, so that still detail and noise have no say.
        products = (terms * np.abs(changes[0])) @ terms.T
        self.products.frombytes(products.tobytes())
        total = float(np.vdot(changes[0], changes[0]))
        own = _steps(top, bottom)
        steps = sorted(map(_energy, own))
        weaves = own, _steps(top, last_bottom), _steps(last_top, bottom)
        self.values.extend(_combing(*weave) for weave in weaves)
        self.values.extend(map(_energy, (top - last_top, bottom - last_bottom, *changes)))
        self.values.append(total**3 / max(float(products[CHANGE, CHANGE]) ** 2, 1e-12))
        self.values.append(steps[0] / max(steps[1], 1e-9))

    def measures(self) -> Measures:
        return Measures(*np.asarray(self.values).reshape(-1, len(Measures._fields)).T)

    def verdicts(self) -> Verdicts:
        """The thresholds were chosen on clips of benchmarks/interlacing.py, with other seeds."""
        seen = self.measures()
        near, far = np.sort([seen.if_top_first, seen.if_bottom_first], axis=0)
        weave_order = np.sign(seen.if_bottom_first - seen.if_top_first)
        # How much better the partner fits than the last frame's field, against the order's effect.
        partners_lead = (near - seen.own) / np.maximum(far - near, 1e-9)
        weaves = (far > 1.2 * near + FAINTEST) & (partners_lead < 0.25)

        products = np.asarray(self.products, float).reshape(-1, 4, 4) + 1e-6 * np.eye(4)
        gradient = products[:, GRADIENT, None]
        # The same, without what a vertical shift of the whole picture accounts for.
        rest = products - gradient * gradient.transpose(0, 2, 1) / gradient[..., GRADIENT, None]
        is_vertical = rest[:, CHANGE, CHANGE] < products[:, CHANGE, CHANGE] / 2
        signed_slope, correlation = _regression(products, COMB)
        order, slope = np.sign(signed_slope), np.abs(signed_slope)
        rest_slope, rest_correlation = _regression(rest, COMB)

        shift = products[:, CHANGE, GRADIENT] / products[:, GRADIENT, GRADIENT] * ROWS / np.pi
        # Lines of text correlate a little with their own gradient, so vertical motion needs more.
        leans = ~is_vertical & (order * rest_slope > 0.03)
        agree = (weaves & leans) | ((slope > 0.1) & (correlation > 0.35) & (partners_lead < 0.5))
        agree &= order == weave_order
        # At two rows a frame, text keeps its bars on one field. Real fields would pair the rows.
        agree &= ~(is_vertical & (np.abs(np.abs(shift) - 2) < 0.5) & (seen.pairing > 0.25))
        by_chance = 1 / np.sqrt(np.maximum(seen.samples, 1))
        is_sure = (slope > 0.2) & (correlation > np.maximum(0.65, 3 * by_chance))
        # What another deinterlacer left behind is beyond chance too, but faint.
        is_sure |= leans & (slope > 0.1) & (rest_correlation > np.maximum(0.3, 4 * by_chance))
        looks_combed = (agree | is_sure) & (slope < ONE_FIELD_SLOPES[1])

        # A thin bar or a title that appears brings its own rows' difference with it.
        appearing, likeness = _regression(products, COMB_CHANGE)
        is_graphic = (likeness > correlation) & (~is_vertical | (likeness > 0.9))
        is_graphic &= np.abs(appearing) < ONE_FIELD_SLOPES[0]
        # Doubled rows differ by the gradient. So do fields that move by a row, at a slope of 1/2.
        is_doubled = (seen.pairing < 0.1) & ((slope < 0.3) | (slope > 0.6))
        changes = seen.mean_change > FAINTEST
        is_combed = changes & looks_combed & ~is_graphic & ~is_doubled
        # Noise changes the rows' difference as much as their mean.
        moves = changes & (is_vertical | (seen.mean_change > 2 * seen.comb_change))
        votes, weave_votes = np.array([order * is_combed, weave_order * weaves], np.int8)
        return Verdicts(votes, weave_votes, moves & ~looks_combed, signed_slope)


def _steps(top: Floats, bottom: Floats) -> tuple[Floats, Floats]:
    """From each row of the bottom field to the rows above and below it."""
    return bottom - top, bottom[:-1] - top[1:]


def _combing(above: Floats, below: Floats) -> float:
    """How far rows stand out, in the same direction, from both their neighbours."""
    # The sum of the positive products, as half of all of them plus half of their sizes.
    pairs = (above, below), (np.abs(above), np.abs(below))
    teeth = sum(float(np.vdot(a[:-1], b)) + float(np.vdot(a[1:], b)) for a, b in pairs) / 2
    return teeth / (2 * below.size)


def _energy(values: Floats) -> float:
    return float(np.vdot(values, values)) / values.size


def _regression(products: Floats, term: int) -> tuple[Floats, Floats]:
    """The slope of that term against the change, and the size of their correlation."""
    change, other = (np.maximum(products[:, each, each], 1e-6) for each in (CHANGE, term))
    together = products[:, CHANGE, term]
    return together / change, np.abs(together) / np.sqrt(change * other)
