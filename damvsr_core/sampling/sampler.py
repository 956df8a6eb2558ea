"""One clip from its references, in smaller tiles if memory runs out, with its drift measured."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, tensor

from ...video_core.runtime.errors import DamvsrError, unless_out_of_memory
from ...video_core.runtime.memory import TileLadder
from ..keyframes.references import References
from ..networks.autoencoder import FRAMES_DECODED_TOGETHER
from . import drift
from .clips import Clip
from .engine import ClipInputs, Engine

Stored = dict[str, Tensor]
"""A clip's `latents`, in the order of sampling, and `tile`; in a chain, `tint` and `correction`."""


class ClipSampler:
    def __init__(self, engines: Sequence[Engine], references: References, in_chains: bool) -> None:
        self.references, self.in_chains, self.host = references, in_chains, engines[0].host
        self.ladder = TileLadder(engines, lambda engine: engine.grid.size, self.host)
        self._latest: dict[int, Tensor] = {}

    def reset(self) -> None:
        self.ladder.rung, self._latest = 0, {}

    def sample(
        self, clip: Clip, seed: str, runs: list[list[Tensor]], parents: Mapping[int, Stored]
    ) -> Stored:
        """`runs` are the source's frames and each guide's. `parents` are by their last frames."""
        source, *guides = runs
        references = [
            self._end_of(parents[index]) if index in parents else self._reference(index, frame)
            for index, frame in zip(clip.referenced, (source[0], source[-1]), strict=False)
        ]
        inputs, frames = ClipInputs(source, references, guides), len(source) - 1
        latents = self._within_memory(
            lambda engine: engine.sample(inputs, seed, lambda done: self.host.pulse(done * frames))
        )
        stored = {"latents": latents, "tile": tensor(self.ladder.current.grid.size)}
        if clip.two_way or not self.in_chains:
            return stored
        tint = parents[clip.start]["tint"] if parents else drift.tint(references[0], source[0])
        correction = drift.correction(self._last_frame(latents), source[-1], tint)
        return {**stored, "tint": tint, "correction": correction}

    def decode(self, latents: Tensor, with_lora: bool = False) -> list[Tensor]:
        return self._within_memory(lambda engine: engine.decode(latents, with_lora))

    def _end_of(self, parent: Stored) -> Tensor:
        return drift.corrected(self._last_frame(parent["latents"]), parent["correction"])

    def _last_frame(self, latents: Tensor) -> Tensor:
        return self.decode(latents.split(FRAMES_DECODED_TOGETHER)[-1])[-1]

    def _reference(self, index: int, frame: Tensor) -> Tensor:
        for _ in range(2):
            with unless_out_of_memory():
                if index not in self._latest:  # the next clip starts from the same picture
                    self._latest = {index: self.references.picture(index, frame, self.host)}
                return self._latest[index]
            self.host.unload(self.ladder.current.model.denoiser(self.ladder.current.dtype))
        raise DamvsrError(f"The image upscaler ran out of memory on frame {index}.")

    def _within_memory[T](self, work: Callable[[Engine], T]) -> T:
        attempts = self.ladder.attempts()
        while True:
            with unless_out_of_memory():
                return work(next(attempts))
