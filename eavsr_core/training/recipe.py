"""The settings of an EAVSR run. Files are named relative to the working folder."""

import random
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from ...video_core.training.degradation import MILD, Damage, Share
from ...video_core.training.losses import AppearanceSettings
from ...video_core.training.motion import RESIZE_FACTORS
from ...video_core.training.recipe import Schedule, Settings, read_settings
from ..networks.eavsr.architecture import Architecture
from ..networks.gated import GatedArchitecture


class Shape(Settings):
    clips: PositiveInt
    frames: PositiveInt
    side: int = Field(ge=8, multiple_of=2)
    """Of the low-resolution frames."""
    scored: PositiveInt | None = None
    """Only this many frames in a row are scored. Neighbours teach much the same, at full price."""
    first_scored: NonNegativeInt | None = None
    """The index of the first scored frame. By default it is random."""
    scale: Literal[2, 4] | None = None
    """2 in a recipe for a gated x4 network trains an x2 output layer on the same trunk."""

    @model_validator(mode="after")
    def _check_scored_frames(self) -> Self:
        if self.first_scored and self.first_scored + (self.scored or self.frames) > self.frames:
            raise ValueError(
                f"first_scored + scored must be at most frames, which is {self.frames}"
            )
        return self

    def pick_scored_frames(self, rng: random.Random) -> slice:
        count, first = min(self.scored or self.frames, self.frames), self.first_scored
        if first is None:
            first = rng.randint(0, self.frames - count) if self.scored else 0
        return slice(first, first + count)


class Pool(Settings):
    """Clips that are made once and cropped many times, as making one costs more than a step."""

    clips: PositiveInt
    frames: PositiveInt
    side: int = Field(ge=8, multiple_of=2)
    renew_every: PositiveInt | None = None
    """Steps after which the oldest clip is replaced. By default, whenever a new one is ready."""


class Loss(AppearanceSettings):
    pixel: Literal["charbonnier", "l1"] = "charbonnier"
    correct_colour: bool = False
    """Eq. 14. This and the next are the switches of table 4."""
    align_position: bool = False
    """Eq. 15-17."""
    raft: Path | None = None
    """Weights for the flow of eq. 15. Without them it is Lucas-Kanade's."""
    keep_detail: bool = False
    """Correct the colour after aligning, and at the input's size. The paper does neither."""
    steadiness: NonNegativeFloat = 0
    """The weight of flicker: how much the error changes from frame to frame, along the motion."""
    clean: NonNegativeFloat = 0
    """More weight for the pixels of clips that were only downscaled, so good video stays good."""
    harm: NonNegativeFloat = 0
    """The weight of each frame's worst patch, where it is further from the truth than bicubic."""
    harm_margin: NonNegativeFloat = 0
    """In 8-bit levels: harm that is not penalized. Without it, that loss keeps every edge soft."""
    flat: NonNegativeFloat = 0
    """The weight of errors in flat areas, where the eye finds noise and blocks first."""
    sharpen_target: NonNegativeFloat = 0
    """The unsharp mask's amount on the target of a clip that has lost fine detail."""
    denoise_target: NonNegativeFloat = 0
    """In 8-bit levels: fine detail of this RMS is halved in the target of a degraded clip."""


class Recipe(Schedule):
    architecture: Architecture = Architecture()
    gated: GatedArchitecture | None = None
    """A network like the bundled ones, in place of `architecture`."""
    pool: Pool | None = None
    batches: list[Shape] = Field(min_length=1)
    """Taken in turn. Short clips teach most per second; long ones keep the recurrence stable."""
    optimiser: Literal["soap", "muon", "adam"] = "soap"
    alignment_rate: NonNegativeFloat = 1
    """MultiAdaSTN's share of the learning rate."""
    output_rate: NonNegativeFloat = 1
    """That of the layer that makes the pixels, whose weights are small."""
    max_gradient_norm: NonNegativeFloat = 0.05
    """0 for no limit."""
    borrow: Literal["all", "spynet"] = "all"
    """What is taken from the model that the run starts from."""
    vgg16: Path | None = None
    """ImageNet weights for the encoder to start from."""
    damaged: Share = 0.35
    """The share of clips that suffer `damage` as well as being downscaled."""
    damage: Damage = MILD
    drawings: NonNegativeInt = 20
    """Synthetic pictures of lettering and line art, added to the footage."""
    detail_bias: Share = 1
    """At 1 a part of a picture is picked in proportion to its detail, and at 0 regardless of it."""
    resize_factors: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        RESIZE_FACTORS, min_length=1
    )
    """Each image is used at these fractions of its size."""
    fast_pans: Share = 0
    """The fraction of clips from images whose background moves fast, with motion blur."""
    color_jitter: Share = 0
    """The fraction of clips whose saturation, exposure and black level are changed."""
    loss: Loss = Loss()
    # Checkpoints do not store the remaining fields, so they may change when a run resumes.
    soft_footage: Path | None = Field(None, exclude=True)
    """A directory of real low-quality images or videos, for validation only."""
    cuda_graphs: bool = Field(False, exclude=True)
    compile: bool = Field(False, exclude=True)
    """Fuse the comparison of VGG16's features with torch.compile. It applies on CUDA only."""
    export_fp16: bool = Field(False, exclude=True)

    @property
    def network(self) -> Architecture | GatedArchitecture:
        return self.gated or self.architecture

    @property
    def scales(self) -> list[int]:
        """The network's scale, then that of any second output layer."""
        return sorted(
            {self.network.scale, *(b.scale for b in self.batches if b.scale)}, reverse=True
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        loss = self.loss
        if len(self.scales) > 1 and not (self.gated and self.gated.scale == 4):
            raise ValueError("batches of another scale need 'gated' with scale = 4")
        if self.precision == "fp16" and (self.cuda_graphs or loss.pixel_gan or loss.feature_gan):
            raise ValueError(
                "'cuda_graphs', 'pixel_gan' and 'feature_gan' need bf16 or fp32, got fp16"
            )
        has_other_loss = (
            loss.perceptual or loss.adversarial or loss.align_position or loss.correct_colour
        )
        if self.cuda_graphs and (not self.gated or has_other_loss):
            raise ValueError(
                "'cuda_graphs' needs 'gated', and none of the losses 'perceptual', 'adversarial', "
                "'align_position' and 'correct_colour'"
            )
        if self.gated and self.architecture != Architecture():
            raise ValueError("with 'gated', leave out 'architecture'")
        if (pool := self.pool) and any(
            shape.frames > pool.frames or shape.side > pool.side for shape in self.batches
        ):
            raise ValueError("the pool's clips must be as long and as large as any batch's")
        return self


def read_recipe(path: Path) -> Recipe:
    return read_settings(path, Recipe)
