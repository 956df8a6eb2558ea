"""A whole video's clips, sampled when they are asked for and kept in the store."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ...video_core.frame_buffer import FrameBuffer
from ...video_core.runtime.host import Host
from ...video_core.runtime.precision import dtype_for
from ...video_core.video import Video
from ..control.control import Control
from ..keyframes.plan import listed
from ..keyframes.references import References, report_bare_shots
from ..loading.models import Svd
from ..presets import Preset
from .budget import grids_that_fit
from .cache import ClipStore
from .clips import Clip, ClipPlan
from .cost import cost_on_cpu
from .engine import Engine
from .keys import ClipKeys
from .sampler import ClipSampler, Stored
from .tiles import OFFICIAL_SIZE, SMALLEST_AREA, Tiling
from .validate import check_job


class LatentClips:
    def __init__(
        self,
        model: Svd,
        references: References,
        controls: Sequence[Control],
        preset: Preset,
        seed: int = 0,
        tiling: Tiling | None = None,
        store: ClipStore | None = None,
        host: Host | None = None,
    ) -> None:
        """Nothing is sampled yet, but whatever would stop the job is refused now."""
        self.model, self.references, self.preset, self.seed = model, references, preset, seed
        self.store, self.host = store or ClipStore(), host or Host()
        self.source, size = references.keyframes.video, references.keyframes.size
        self.plan = ClipPlan(references, preset.sampling.bidirectional)
        check_job(model, references, controls, preset, self.plan.clips)
        report_bare_shots(references, self.host)
        controls = [control for control in controls if control.strength]
        self.guides = [control.shown(self.source.cuts, self.host) for control in controls]
        dtype = dtype_for(model.precision, self.host.device, torch.float16)
        tiling = tiling or Tiling()
        grids = grids_that_fit(tiling, size, model, controls, dtype, self.host)
        engines = [Engine(model, controls, preset.sampling, grid, self.host) for grid in grids]
        self.grid, self.planned_bytes = engines[0].grid, engines[0].planned_bytes
        for notice in self._notices(tiling):
            self.host.notify(notice)
        self.sampler = ClipSampler(engines, references, in_chains=not preset.restores)
        self.keys = ClipKeys(engines[0], self.plan, references, self.guides, preset.role, seed)
        self.buffers = {video: FrameBuffer(video) for video in (self.source, *self.guides)}

    def _notices(self, tiling: Tiling) -> Iterator[str]:
        if not tiling.size and math.prod(self.grid.size) < SMALLEST_AREA * self.model.tile_area:
            yield (
                "To fit the memory, tiles are {}x{}: smaller than the model knows, which can cost "
                "quality.".format(*self.grid.size)
            )
        if self.plan.unused:
            yield (
                f"The {self.preset.name} preset samples one way, so it does not use the picture "
                f"for frame {listed(self.plan.unused)}: choose another preset."
            )
        if self.host.device.type == "cpu" and self.model.tile_area == math.prod(OFFICIAL_SIZE):
            yield f"This is slow: {cost_on_cpu(self.grid.frame, self.preset.sampling, tiling)}."

    def sample_all(self) -> None:
        total = sum(len(clip.frames) for clip in self.plan.clips)
        self.host.begin("Sampling", -(-total // self.host.ranks))
        done, frames = set[Clip](), 0
        with self.working():
            for stage in self.plan.stages():
                for clip in self.host.share(stage):
                    for sampled, _ in self._with_ancestors(clip):
                        frames += len(sampled.frames) * (sampled not in done)
                        done.add(sampled)
                        self.host.reach(frames)
                self.host.meet()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Files stay open, and tiles that were made smaller stay so, only until the block ends."""
        self.store.trim()
        try:
            yield
        finally:
            self.sampler.reset()
            for buffer in self.buffers.values():
                buffer.close()

    def release(self) -> None:
        """The job has finished, so the store may drop its clips."""
        self.store.release(self.keys.job)

    def stored(self, clip: Clip) -> Stored:
        return deque(self._with_ancestors(clip), maxlen=1)[0][1]

    def frames_of(self, video: Video, clip: Clip) -> list[Tensor]:
        """In the order of sampling."""
        return self.buffers[video].hold(clip.frames[0], clip.frames[-1])[:: clip.step]

    def _with_ancestors(self, clip: Clip) -> Iterator[tuple[Clip, Stored]]:
        """The clips that it starts from come first. A chain may be too long for recursion."""
        pending = [clip]
        while pending:
            if waiting := [x for x in self.plan.parents(pending[-1]) if not self._fetch(x)]:
                pending += waiting
            else:
                ready = pending.pop()
                yield ready, self._fetch(ready) or self._find_or_sample(ready)

    def _fetch(self, clip: Clip) -> Stored | None:
        key = self.keys.known.get(clip)
        return self.store.fetch(key, self.keys.job) if key else None

    def _find_or_sample(self, clip: Clip) -> Stored:
        runs = [self.frames_of(video, clip) for video in (self.source, *self.guides)]
        place = f"{self.seed} {clip.start - clip.shot_start} {clip.end - clip.shot_start}"
        key = self.keys.of(clip, place, runs)
        if not (stored := self._fetch(clip)):
            parents = {parent.end: self.stored(parent) for parent in self.plan.parents(clip)}
            self.store.keep(key, stored := self.sampler.sample(clip, place, runs, parents))
        elif (size := tuple(stored["tile"].tolist())) != self.grid.size:
            self.host.notify(
                f"Frames {clip.frames[0]} to {clip.frames[-1]} are from a run that ran out of "
                f"memory and used tiles of {size[0]}x{size[1]}."
            )
        return stored
