"""Scoring videos in one pass, keeping only each frame's scores."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import sub
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..ops.downscale import to_8_bits
from ..ops.raft import load_flow
from ..ops.resize import check_shape, resize
from ..runtime.errors import DamvsrError, check_choice
from ..runtime.host import Host
from ..video import Video, check_video
from .dover import Views
from .fidelity import WINDOW, psnr, ssim
from .harm import pulse, sharpness, stray
from .learned import LEARNED, UnavailableError, load_metric
from .protocols import LABELS, NEED_SOURCE, NEED_TRUTH, OF_WORST_FRAME, PROTOCOLS, format_score
from .sharpness import MIN_FRAME_SIZE, compute_acutance, compute_speckle
from .steadiness import Motion

Values = Iterator[tuple[str, float]]

OVER_TIME: dict[str, Callable[["Moment"], Tensor]] = {
    "flicker": lambda moment: moment.result - moment.truth,
    "ewarp": lambda moment: moment.result,
    "ewarp-truth": lambda moment: moment.truth,
}
"""Each is the warping error of this. Raw E_warp rewards blur; that of the error does not."""
BASELINE_METRICS = {"acutance": compute_acutance, "speckle": compute_speckle}
"""Each takes a result frame and the bicubic upscale of its source frame."""
MIN_FRAME_SIZES = {"ssim": WINDOW, **dict.fromkeys(BASELINE_METRICS, MIN_FRAME_SIZE)}


@dataclass
class Moment:
    result: Tensor
    truth: Tensor
    """The result again, if there is no truth."""
    source: Tensor | None

    @cached_property
    def sharpnesses(self) -> tuple[float, float]:
        return sharpness(self.result), 0 if self.source is None else sharpness(self.source)


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    skipped: dict[str, str] = field(default_factory=dict)
    """Each metric that could not be measured, and why."""
    frames: dict[str, list[float]] = field(default_factory=dict)
    """Every frame's value, of the metrics that are the worst frame's."""

    def __str__(self) -> str:
        return "\n".join([*map(self._line, self.values), *self.excuses()])

    def _line(self, name: str) -> str:
        value, frames = self.values[name], self.frames.get(name)
        where = f" at frame {frames.index(value)}" if frames else ""
        return f"{LABELS[name]}: {format_score(value)}{where}"

    def excuses(self) -> list[str]:
        return [f"{LABELS[name]} is skipped: {why}." for name, why in self.skipped.items()]

    @classmethod
    def mean(cls, all_scores: Sequence["Scores"]) -> "Scores":
        """A metric that any of them lacks is left out, as its mean would be of other videos."""
        skipped = {name: why for scores in all_scores for name, why in scores.skipped.items()}
        values = defaultdict(list)
        for name, value in (item for scores in all_scores for item in scores.values.items()):
            if name not in skipped:
                values[name].append(value)
        return cls(_summary(values), skipped)


def table(each: dict[str, Scores]) -> str:
    """A row for each video and for their mean, then what was skipped."""
    mean = Scores.mean(list(each.values()))
    rows = [["", *(LABELS[name] for name in mean.values)]]
    for title, scores in [*each.items(), ("mean", mean)]:
        rows.append([title, *(format_score(scores.values[name]) for name in mean.values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(["  ".join(map(str.rjust, row, widths)) for row in rows] + mean.excuses())


def evaluate(
    result: Video,
    truth: Video | None = None,
    *,
    source: Video | None = None,
    protocol: str = "all",
    metrics: Sequence[str] | None = None,
    weights: str | PathLike[str] | None = None,
    raft: str | PathLike[str] | None = None,
    host: Host | None = None,
) -> Scores:
    """Each metric's mean over the frames, which are rounded to 8 bits. Alpha is ignored.

    `source` is what the result was made from. `metrics` replaces the protocol's list. `weights` is
    the folder of the learned metrics' files, and `raft` a flow network in place of Lucas-Kanade.
    """
    check_video(result, *(each for each in (truth, source) if each is not None))
    folder, flow = (Path(path) if path else None for path in (weights, raft))
    scorer = Scorer(truth is not None, protocol, metrics, folder, flow, host or Host())
    return scorer.score(result, truth, source)


class Scorer:
    """Loads the metrics once, for any number of videos."""

    def __init__(
        self,
        has_truth: bool,
        protocol: str,
        metrics: Sequence[str] | None,
        weights: Path | None,
        raft: Path | None,
        host: Host,
    ) -> None:
        check_choice("The protocol", protocol, PROTOCOLS)
        if not set(metrics or ()) <= LABELS.keys():
            raise DamvsrError(f"The metrics must be among {', '.join(LABELS)}.")
        rules = PROTOCOLS[protocol]
        self.names = list(metrics or (rules.with_truth if has_truth else rules.without_truth))
        if not self.names:
            raise DamvsrError(f"The {protocol} protocol needs a truth to compare with.")
        self.host, self.flow = host, load_flow(raft).to(host.device)
        self.skipped: dict[str, str] = {}
        self.measures: dict[str, Any] = {
            "psnr": partial(psnr, luma=rules.luma),
            "ssim": partial(ssim, luma=rules.luma),
        }
        for name in self.names:
            if name in NEED_TRUTH and not has_truth:
                self.skipped[name] = "it needs a truth"
            elif name in LEARNED:
                try:
                    self.measures[name] = load_metric(name, weights, host.device)
                except UnavailableError as reason:
                    self.skipped[name] = str(reason)

    @torch.no_grad()
    def score(self, result: Video, truth: Video | None, source: Video | None = None) -> Scores:
        if truth is not None and _shape(result) != _shape(truth):
            raise DamvsrError(
                f"The result has {_shape(result)}, but the truth has {_shape(truth)}."
            )
        skipped = dict(self.skipped)
        if source is not None:
            check_shape(result.width, result.height, source, "The result")
            if len(source) != len(result):
                raise DamvsrError(
                    f"The result has {len(result)} frames, but its source has {len(source)}."
                )
        else:
            skipped |= {name: "it needs the source" for name in self.names if name in NEED_SOURCE}
        for name in self.names:
            least = LEARNED[name].smallest_side if name in LEARNED else MIN_FRAME_SIZES.get(name, 0)
            if min(result.width, result.height) < least:
                skipped.setdefault(name, f"it needs frames at least {least} pixels a side")
        names = [name for name in dict.fromkeys(self.names) if name not in skipped]
        values = defaultdict(list)
        for name, value in self._values(names, result, truth, source) if names else ():
            if math.isfinite(value):
                values[name].append(value)
        for name in names:
            if name not in values:
                why = "no frame follows another" if name in OVER_TIME else "no frame has a score"
                skipped[name] = why
        scores = _summary({name: values[name] for name in names if name in values})
        return Scores(scores, skipped, {n: values[n] for n in OF_WORST_FRAME if n in values})

    def _values(
        self, names: list[str], result: Video, truth: Video | None, source: Video | None
    ) -> Values:
        cuts = set(next(each for each in (truth, source, result) if each is not None).cuts)
        views = Views(len(result), self.measures["dover"].clips) if "dover" in names else None
        previous = None
        self.host.begin("Scoring", len(result))
        with closing(self._moments(result, truth, source)) as moments:
            for index, moment in enumerate(moments):
                previous = None if index in cuts else previous
                yield from self._of_frame(names, moment.result, moment.truth)
                yield from _harm(names, previous or moment, moment)
                yield from _compute_baseline_metrics(names, moment)
                if previous:
                    yield from self._over_time(names, previous, moment)
                if views:
                    views.add(index, moment.result.cpu())
                previous = moment
                self.host.reach(index + 1)
        if views:
            yield "dover", self.measures["dover"].score(views)

    def _moments(
        self, result: Video, truth: Video | None, source: Video | None
    ) -> Generator[Moment]:
        with ExitStack() as stack:

            def rounded(video: Video | None) -> Iterator[Tensor]:
                frames = () if video is None else stack.enter_context(closing(video.frames()))
                return (to_8_bits(frame[:3].to(self.host.device)) for frame in frames)

            truths, sources = rounded(truth), rounded(source)
            for frame in rounded(result):
                yield Moment(frame, next(truths, frame), next(sources, None))

    def _of_frame(self, names: list[str], result: Tensor, truth: Tensor) -> Values:
        for name in names:
            if name in ("psnr", "ssim"):
                yield name, self.measures[name](result, truth)
            elif name in LEARNED and name != "dover":
                batches = (result[None], truth[None]) if name in NEED_TRUTH else (result[None],)
                yield name, float(self.measures[name](*batches))

    def _over_time(self, names: list[str], previous: Moment, current: Moment) -> Values:
        if wanted := [name for name in names if name in OVER_TIME]:
            motion = Motion.between(previous.truth, current.truth, self.flow)
            for name in wanted:
                yield name, motion.error(OVER_TIME[name](previous), OVER_TIME[name](current))


def _harm(names: list[str], previous: Moment, current: Moment) -> Values:
    if "stray" in names and current.source is not None:
        yield "stray", stray(current.result, current.source)
    if "pulse" in names:
        changes = map(sub, current.sharpnesses, previous.sharpnesses)
        yield "pulse", pulse(*changes)


def _compute_baseline_metrics(names: list[str], moment: Moment) -> Values:
    if moment.source is not None and (selected := [n for n in names if n in BASELINE_METRICS]):
        _, height, width = moment.result.shape
        baseline = to_8_bits(resize(moment.source, width, height))
        for name in selected:
            yield name, BASELINE_METRICS[name](moment.result, baseline)


def _shape(video: Video) -> str:
    return f"{len(video)} frames of {video.width}x{video.height}"


def _summary(values: dict[str, list[float]]) -> dict[str, float]:
    return {
        name: max(each) if name in OF_WORST_FRAME else fmean(each) for name, each in values.items()
    }
