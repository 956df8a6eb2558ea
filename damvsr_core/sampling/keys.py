"""The hashes that a job's clips are stored under."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from ...video_core.runtime.fingerprint import fingerprint
from ...video_core.video import Video
from ..keyframes.references import References
from ..presets import Role
from .clips import Clip, ClipPlan
from .engine import Engine

FORMAT = 1


@dataclass(frozen=True)
class ClipKeys:
    engine: Engine
    """With the tiles as planned, so that a job that ran out of memory finds its clips again."""
    plan: ClipPlan
    references: References
    guides: Sequence[Video]
    role: Role
    seed: int
    known: dict[Clip, str] = field(default_factory=dict)

    @cached_property
    def job(self) -> str:
        """Jobs that share it have the same clips."""
        source, guides = self.references.keyframes.video, tuple(x.cache_key for x in self.guides)
        with self.engine.host.interruptible():
            videos = self.references.cache_key, len(source), source.cuts, guides
            backward = self.engine.model.digests["backward"]
            return fingerprint(self._settings, backward, self.role, videos)

    def of(self, clip: Clip, place: str, runs: list[list[Tensor]]) -> str:
        """From the frames of its source and guides. Its parents' keys must be known."""
        ending_at = self.plan.ending_at
        with self.engine.host.interruptible():
            origins = tuple(
                self.known[ending_at[at]] if at in ending_at else self.references.cache_key_of(at)
                for at in clip.referenced
            )
            backward = clip.two_way and self.engine.model.digests["backward"]
            frames = tuple(map(tuple, runs))
            key = fingerprint(self._settings, self.role, backward, place, origins, frames)
        self.known[clip] = key
        return key

    @cached_property
    def _settings(self) -> tuple[object, ...]:
        engine, sampling = self.engine, self.engine.sampling
        controls = tuple(
            (c.controlnet.checkpoint.digest, c.scales(sampling)) for c in engine.controls
        )
        place = engine.grid, engine.dtype, engine.host.device.type
        return FORMAT, engine.model.digests["svd"], controls, sampling, self.seed, place
