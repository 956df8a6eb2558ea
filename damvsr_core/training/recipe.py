"""The settings of each training. The defaults are the paper's (section 4.1), where it gives any."""

from pathlib import Path
from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from ...video_core.models.releases import Release
from ...video_core.runtime.errors import DamvsrError
from ...video_core.training.degradation import SEVERE, Damage, Share
from ...video_core.training.losses import AppearanceSettings
from ...video_core.training.recipe import Schedule, read_settings, read_toml
from ..catalogue import BACKWARD, CONTROLNET, DEPTH_ESTIMATOR, SVD
from ..keyframes.plan import CLIP_LENGTH
from ..presets import Role
from ..sampling.tiles import LONGEST_SIDE, MULTIPLE, OFFICIAL_SIZE


class Recipe(Schedule):
    trains: str
    learning_rate: PositiveFloat = 8e-5
    curve: Literal["linear", "cosine", "constant"] = "constant"
    precision: Literal["fp32", "bf16", "fp16"] = "bf16"
    max_gradient_norm: PositiveFloat = 1
    gradient_checkpointing: bool = True

    clips: PositiveInt = 1
    """In each process's batch."""
    frames: int = Field(default=CLIP_LENGTH, ge=2)
    width: int = Field(default=OFFICIAL_SIZE[0], gt=0, le=LONGEST_SIDE, multiple_of=MULTIPLE)
    height: int = Field(default=OFFICIAL_SIZE[1], gt=0, le=LONGEST_SIDE, multiple_of=MULTIPLE)
    scale: Literal[1, 2, 4, 8] = 4
    damaged: Share = 1
    damage: Damage = SEVERE
    reference: Literal["truth", "source"] = "truth"
    """With `source` it trains without disentanglement, as in rows a, c and d of table 1."""
    pool: NonNegativeInt = 0
    """Draw on only this many clips, each encoded once and kept. 0 makes every clip afresh."""
    validation_clips: PositiveInt = 4

    @property
    def needs(self) -> list[Release]:
        return [SVD, CONTROLNET]


class DiffusionRecipe(Recipe):
    log_sigma: tuple[float, NonNegativeFloat] = (0.7, 1.6)
    """The mean and deviation of the noise level's logarithm."""
    unconditional: Share = 0.1
    """The share of clips whose references are blanked, as guidance blanks them."""


class ControlNetRecipe(DiffusionRecipe):
    steps: PositiveInt = 60_000
    hint: Role = "rgb"
    hint_channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (16, 32, 96, 256)
    """The widths of the video embedding layers."""

    @property
    def needs(self) -> list[Release]:
        return [SVD, *[DEPTH_ESTIMATOR] * (self.hint == "depth")]


class BackwardRecipe(DiffusionRecipe):
    steps: PositiveInt = 45_000


class DecoderRecipe(Recipe, AppearanceSettings):
    steps: PositiveInt = 10_000
    rank: PositiveInt = 128
    sampling_steps: int = Field(default=8, ge=1, le=100)
    """Those that are run, as the `synthetic` preset runs them."""
    bidirectional: bool = True
    perceptual: NonNegativeFloat = 1
    adversarial: NonNegativeFloat = 0.025

    @property
    def needs(self) -> list[Release]:
        return [*super().needs, *[BACKWARD] * self.bidirectional]


RECIPES: dict[str, type[Recipe]] = {
    "controlnet": ControlNetRecipe,
    "backward": BackwardRecipe,
    "decoder": DecoderRecipe,
}


def read_recipe(path: Path) -> Recipe:
    if (trains := str(read_toml(path).get("trains"))) not in RECIPES:
        raise DamvsrError(f"In the recipe '{path}', 'trains' must be one of {', '.join(RECIPES)}.")
    return read_settings(path, RECIPES[trains])
