"""The two trainings that minimise eq. 1."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...video_core.training.task import Batch, Losses, Report
from ..sampling.prediction import ImageConditioning
from .clips import Clip, clips_in
from .noising import Noised, noised
from .recipe import DiffusionRecipe
from .stage import Files, Stage


class Encoded(NamedTuple):
    latents: Tensor
    conditionings: list[ImageConditioning]
    hint: Tensor


class Denoising[R: DiffusionRecipe](Stage[R]):
    ends = 1
    """How many of a clip's ends are references."""

    def __init__(self, recipe: R, files: Files, device: torch.device) -> None:
        super().__init__(recipe, files, device)
        self.encoded = self.clips.kept(self._encode)

    def hint(self, clip: Clip) -> Tensor:
        """(T, 3, H, W) in 0-1."""
        return clip.source

    @abstractmethod
    def error(
        self, clips: Noised, conditionings: Sequence[ImageConditioning], hints: Tensor
    ) -> Tensor:
        """With a batch of conditionings for each end, and hints (N, T, 3, H, W) in -1 to 1."""

    def losses(self, batch: Batch) -> Iterator[Losses]:
        yield {"velocity": self._loss(batch, self.recipe.unconditional)}

    def validate(self) -> Report:
        total = sum(len(batch[0]) * self._loss(batch, 0).item() for batch in self.held_out())
        return Report({"loss": total / self.recipe.validation_clips})

    def _loss(self, batch: Batch, unconditional: float) -> Tensor:
        latents, conditionings, hints = zip(*map(self.encoded, clips_in(batch)), strict=True)
        shown = [
            [conditioning.blank() for conditioning in ends]
            if torch.rand(()) < unconditional
            else ends
            for ends in conditionings
        ]
        by_end = [
            ImageConditioning(
                torch.cat([x.context for x in end]), torch.cat([x.latent for x in end])
            )
            for end in zip(*shown, strict=True)
        ]
        clips = noised(torch.stack(latents), self.recipe.log_sigma)
        return self.error(clips, by_end, 2 * torch.stack(hints).to(self.device) - 1)

    def _encode(self, clip: Clip) -> Encoded:
        return Encoded(
            self.latents(clip.truth), self.conditionings(clip, self.ends), self.hint(clip).cpu()
        )
