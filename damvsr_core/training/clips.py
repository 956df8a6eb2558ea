"""Sharp clips beside their degraded copies. A clip's number determines it."""

import random
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ...video_core.training.degradation import degrade
from ...video_core.training.footage import split_footage
from ...video_core.training.task import Batch
from ..control.control import as_hint
from .recipe import Recipe


class Clip(NamedTuple):
    number: int
    """Held-out clips have the negative ones."""
    truth: Tensor
    source: Tensor
    """Upscaled to the truth's size. Both are (T, 3, H, W) in 0-1."""

    def generator(self) -> torch.Generator:
        """Its own chance, so that a clip that was kept equals one that is made again."""
        return torch.Generator().manual_seed(self.number)


class Clips:
    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.recipe = recipe
        self.seen, self.unseen = split_footage(folder, seed=recipe.seed)
        for recording in self.seen.recordings:
            recording.check_size(recipe.height, recipe.width)
        self._numbered = cache(self._made) if recipe.pool else self._made
        numbers = torch.arange(-recipe.validation_clips, 0).split(recipe.clips)
        self.held_out = [self._stacked(batch.tolist()) for batch in numbers]

    def batch(self, rng: random.Random) -> Batch:
        count = self.recipe.pool or 1 << 62
        return self._stacked([rng.randrange(count) for _ in range(self.recipe.clips)])

    def kept[T](self, work: Callable[[Clip], T]) -> Callable[[Clip], T]:
        """`work`, done only once for each clip of a pool."""
        done: dict[int, T] = {}

        def once(clip: Clip) -> T:
            if clip.number not in done:
                done[clip.number] = work(clip)
            return done[clip.number]

        return once if self.recipe.pool else work

    def _stacked(self, numbers: list[int]) -> Batch:
        truths, sources = zip(*map(self._numbered, numbers), strict=True)
        return torch.tensor(numbers), torch.stack(truths), torch.stack(sources)

    def _made(self, number: int) -> tuple[Tensor, Tensor]:
        recipe, rng = self.recipe, random.Random(f"{self.recipe.seed} clip {number}")
        footage = self.unseen if number < 0 else self.seen
        truth = footage.clip(recipe.frames, recipe.height, recipe.width, recipe.scale, rng)
        small = degrade(truth, recipe.scale, recipe.damaged, rng, recipe.damage)
        return truth, torch.stack([as_hint(x, (recipe.width, recipe.height)) for x in small])


def clips_in(batch: Batch) -> list[Clip]:
    numbers, truths, sources = batch
    return list(map(Clip, numbers.tolist(), truths, sources))
