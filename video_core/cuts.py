"""Finding scene cuts from thumbnails."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

THUMBNAIL = (18, 32)
"""Rows and columns."""
REACH = 4
"""A picture that comes back within this many frames was interrupted by a flash, not cut."""
NEIGHBOURS = 6
STANDS_OUT = 2.2
LEAST_CHANGES = (0.002, 0.15)
"""In mean level, and in the share of pixels that move to another bin of the histogram."""
BINS = 16
UNRELATED_HISTOGRAMS = 0.25
LONGEST_FLASH = 12
"""Frames, for one that lights up the whole picture and then fades."""


class CutDetector:
    """A cut is a change to another picture that lasts, and stands out from the changes around it.

    Standing out is what lets fast pans through. Change is measured twice: pixel by pixel, and by
    histogram, which motion hardly disturbs. A picture that has nothing in common with the last need
    not stand out, so a batch of unrelated images is cut at each.
    """

    def __init__(self) -> None:
        self.recent = np.empty((0, 3, *THUMBNAIL), np.float32)
        self.histograms = np.empty((0, 3 * BINS))
        """Of the last few frames, the latest first."""
        self.changes = array("f")
        self.is_new, self.is_unrelated = array("b"), array("b")
        self.before_flash: tuple[int, NDArray[np.float32]] | None = None

    def add(self, thumbnail: NDArray[np.float32]) -> None:
        """The next frame: (3, rows, columns) in 0-1."""
        bins = (thumbnail.reshape(3, -1).clip(0, 0.999) + np.arange(3)[:, None]) * BINS
        histogram = np.bincount(bins.astype(np.intp).ravel(), minlength=3 * BINS) / bins.size
        changes = np.full((REACH, 2), np.inf, np.float32)
        count = len(self.recent)
        changes[:count, 0] = np.abs(thumbnail - self.recent).sum((1, 2, 3)) / thumbnail.size
        changes[:count, 1] = np.abs(histogram - self.histograms).sum(1) / 2
        self.changes.frombytes(changes.tobytes())
        self.is_new.append(count > 0 and _is_another_picture(self.recent[0], thumbnail))
        is_far = self.is_new[-1] and float(changes[0, 1]) > UNRELATED_HISTOGRAMS
        self.is_unrelated.append(is_far and not _is_found_in(self.recent[0], thumbnail))
        self._watch_for_flash(thumbnail)
        self.recent = np.concatenate([thumbnail[None], self.recent[: REACH - 1]])
        self.histograms = np.concatenate([histogram[None], self.histograms[: REACH - 1]])

    def _watch_for_flash(self, thumbnail: NDArray[np.float32]) -> None:
        now = len(self.is_new)
        if self.before_flash and now - self.before_flash[0] <= LONGEST_FLASH:
            start, picture = self.before_flash
            if not _is_another_picture(picture, thumbnail):
                self.is_new[start:] = array("b", bytes(now - start))
                self.before_flash = None
        elif self.is_new[-1] and (thumbnail[0] > self.recent[0, 0] + 0.1).mean() > 0.7:
            self.before_flash = now - 1, self.recent[0]

    def cuts(self) -> tuple[int, ...]:
        changes = np.asarray(self.changes).reshape(-1, REACH, 2)
        # The least change between any two nearby frames on opposite sides of each boundary.
        lasting = changes.min(1)
        for later in range(1, REACH):
            lasting[:-later] = np.minimum(lasting[:-later], changes[later:, later:].min(1))
        lasting[0] = 0
        padded = np.pad(lasting, ((NEIGHBOURS, NEIGHBOURS), (0, 0)))
        around = sliding_window_view(padded, 2 * NEIGHBOURS + 1, axis=0)
        # The third largest: the largest two may be this cut and the end of a short shot.
        usual = np.sort(around, axis=-1)[..., -3]
        stands_out = ((lasting > STANDS_OUT * usual) & (lasting > LEAST_CHANGES)).any(1)
        lasts = lasting[:, 0] > changes[:, 0, 0] / 2
        is_cut = (stands_out & lasts) | np.asarray(self.is_unrelated, bool)
        return tuple(np.flatnonzero(is_cut & np.asarray(self.is_new, bool)).tolist())


def _is_another_picture(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Rather than the same one moved a little or lit differently, however dark or flat it is.

    Only the inside of what changed is compared: black bars would make any two frames alike.
    """
    rows, columns = (np.abs(first - second).max(0) > 0.004).nonzero()
    if len(rows) < first[0].size / 5:
        return False
    inside = np.s_[:, rows[0] + 1 : rows[-1], columns.min() + 1 : columns.max()]
    pair = np.array([first[inside], second[inside]]).reshape(6, -1)
    a, b = (pair - pair.sum(1, keepdims=True) / pair.shape[1]).reshape(2, -1)
    return bool(a @ b < 0.8 * (np.sqrt((a @ a) * (b @ b)) + 1e-4))


def _is_found_in(earlier: NDArray[np.float32], thumbnail: NDArray[np.float32]) -> bool:
    """Whether the middle of the thumbnail shows anywhere in the earlier one."""
    middle = thumbnail[:, 5:-5, 9:-9]
    middle = middle - middle.mean((1, 2), keepdims=True)
    places = sliding_window_view(earlier, middle.shape)[0]
    places = places - places.mean((3, 4), keepdims=True)
    lengths = np.sqrt(np.square(places).sum((2, 3, 4)) * np.square(middle).sum())
    return bool(((places * middle).sum((2, 3, 4)) > 0.8 * lengths).any())


def cuts_in(frames: Iterable[Tensor]) -> tuple[int, ...]:
    """Each frame is (3 or 4, H, W)."""
    detector = CutDetector()
    for frame in frames:  # on the CPU, since Apple's GPUs pool only sizes that divide
        detector.add(F.adaptive_avg_pool2d(frame[:3].float().cpu(), THUMBNAIL).numpy())
    return detector.cuts()
