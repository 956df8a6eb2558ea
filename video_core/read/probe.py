"""One quick pass over a source, to learn what its headers cannot be trusted to say."""

from array import array
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from numpy.typing import NDArray

from ..cuts import THUMBNAIL, CutDetector
from ..media.colour import UNSPECIFIED, Colour, has_alpha
from ..media.side_data import not_carried
from ..runtime.choices import Deinterlace
from .detect_interlace import FieldDetector
from .presentation import Presentation, Shape

COLUMNS_PER_CELL = 2


class Probe:
    def __init__(self, first: av.VideoFrame, deinterlace: Deinterlace) -> None:
        """`first` is the source's first frame, which may hold tags that the later ones lack."""
        self.ticks = array("q", [0])
        """Each frame's start, then the last one's end."""
        self.presentations: dict[int, Presentation] = {}
        """By the index of the frame from which each holds."""
        self.colours = {_gamut(first): Colour.of(first)}
        self.gamuts: Counter[tuple[int, int]] = Counter()
        self.not_carried = set(not_carried(first))
        self.is_transparent = False
        self.fields = FieldDetector(deinterlace)
        self.top, self.bottom = CutDetector(), CutDetector()
        self.reformatter = VideoReformatter()

    def __len__(self) -> int:
        return len(self.ticks) - 1

    def add(self, frame: av.VideoFrame, presentation: Presentation) -> None:
        assert frame.pts is not None
        if presentation != next(reversed(self.presentations.values()), None):
            self.presentations[len(self)] = presentation
        self.ticks[-1] = frame.pts
        self.ticks.append(frame.pts + frame.duration)
        self.gamuts[gamut := _gamut(frame)] += 1
        if gamut not in self.colours:
            self.colours[gamut] = Colour.of(frame)
        self.not_carried.update(not_carried(frame))
        if not self.is_transparent and has_alpha(frame.format):
            self.is_transparent = bool(frame.to_ndarray(format="rgba")[..., 3].min() < 255)
        columns = self.reformatter.reformat(
            frame,
            width=THUMBNAIL[1] * COLUMNS_PER_CELL,
            height=max(frame.height, 2),
            format="yuv444p",
            interpolation="POINT",
            src_colorspace=Colorspace.DEFAULT,
            dst_colorspace=Colorspace.DEFAULT,
            threads=1,
        ).to_ndarray()
        planes = columns.astype(np.uint8, copy=False)
        self.fields.add(planes[0], frame.interlaced_frame)
        self.top.add(_thumbnail(planes[:, ::2]))
        self.bottom.add(_thumbnail(planes[:, 1::2]))

    @property
    def runs(self) -> list[tuple[range, Presentation]]:
        spans = pairwise((*self.presentations, len(self)))
        return [(range(start, stop), self.presentations[start]) for start, stop in spans]

    @property
    def shapes(self) -> Counter[Shape]:
        """How many frames have each."""
        shapes: Counter[Shape] = Counter()
        for frames, presentation in self.runs:
            shapes[presentation.shape] += len(frames)
        return shapes

    @property
    def colour(self) -> Colour:
        """That of most frames. Those brought to sRGB go untagged, like other images."""
        colour = self.colours[self.gamuts.most_common(1)[0][0]]
        if any(each.is_recoloured for each in self.presentations.values()):
            depth = min(colour.depth, 16)
            return replace(colour, primaries=UNSPECIFIED, transfer=UNSPECIFIED, depth=depth)
        return colour


def _gamut(frame: av.VideoFrame) -> tuple[int, int]:
    return frame.color_primaries, frame.color_trc


def _thumbnail(planes: NDArray[np.uint8]) -> NDArray[np.float32]:
    rows = THUMBNAIL[0]
    per_cell = max(planes.shape[1] // rows, 1)
    picked = planes.take(np.arange(rows * per_cell) * planes.shape[1] // (rows * per_cell), 1)
    cells = picked.reshape(3, rows, per_cell, -1).sum(2, dtype=np.float32)
    total = sum(cells[..., phase::COLUMNS_PER_CELL] for phase in range(COLUMNS_PER_CELL))
    return np.ascontiguousarray(total / (255 * per_cell * COLUMNS_PER_CELL), np.float32)
