"""What the three trainings share: the footage, and the frozen networks that encode it."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from ...video_core.models.releases import Release
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.precision import DTYPES
from ...video_core.training.task import Batch, Learner, Task
from ..catalogue import SVD
from ..loading.checkpoints import SvdCheckpoint
from ..loading.models import load_controlnet, load_svd
from ..networks.autoencoder import LATENT_SCALE
from ..networks.controlnet import VideoControlNet
from ..sampling.engine import REFERENCE_NOISE
from ..sampling.prediction import ImageConditioning
from .checkpointing import recompute_activations
from .clips import Clip, Clips
from .recipe import Recipe


@dataclass(frozen=True)
class Files:
    footage: Path
    models: Mapping[Release, Path]
    """Each that the recipe needs."""
    start_from: Path | None = None


class Stage[R: Recipe](Task):
    """Networks that stay frozen are inference's own, in the run's precision."""

    def __init__(
        self, recipe: R, files: Files, device: torch.device, backward: Path | None = None
    ) -> None:
        self.recipe, self.device, self.dtype = recipe, device, DTYPES[recipe.precision]
        self.svd = load_svd(files.models[SVD], backward)
        self.footage_folder, self.clips = files.footage, Clips(files.footage, recipe)
        self.encoder = self.svd.encoder.to(device)
        self.appearance = self.svd.appearance(self.dtype).to(device)
        self.denoiser = self.svd.denoiser(self.dtype).to(device)

    def batch(self, step: int, rng: random.Random) -> Batch:
        return self.clips.batch(rng)

    def held_out(self) -> Iterator[Batch]:
        return (tuple(part.to(self.device) for part in batch) for batch in self.clips.held_out)

    def frozen_controlnet(self, path: Path) -> VideoControlNet:
        controlnet = load_controlnet(path)
        self.check_fits(controlnet.checkpoint, path)
        return controlnet.network(self.dtype).to(self.device)

    def check_fits(self, controlnet: SvdCheckpoint, path: Path) -> None:
        for key, value in self.svd.unet.config.items():
            if key != "sample_size" and controlnet.config[key] != value:
                raise DamvsrError(f"The ControlNet '{path}' is for a UNet with another {key}.")

    def teach(self, model: nn.Module, *through: nn.Module) -> None:
        """Its parameters that require gradients, which reach them `through` frozen networks."""
        recipe = self.recipe
        if recipe.gradient_checkpointing:
            recompute_activations(nn.ModuleList([model, *through]))
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        adam = torch.optim.AdamW(
            trained, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        self.learners = [Learner(model, adam, recipe.max_gradient_norm)]

    def latents(self, frames: Tensor) -> Tensor:
        """Scaled, of (T, 3, H, W) in 0-1."""
        return LATENT_SCALE * self._encoded(2 * frames - 1)

    def conditionings(self, clip: Clip, ends: int) -> list[ImageConditioning]:
        """Of the first frame, and with two `ends` of the last."""
        frames = clip.truth if self.recipe.reference == "truth" else clip.source
        pictures = frames[[0, -1][:ends]]
        noise = torch.randn(frames.shape[1:], generator=clip.generator()).to(self.device)
        latents = self._encoded(2 * pictures - 1 + REFERENCE_NOISE * noise)
        with torch.autocast(self.device.type, enabled=False):
            return list(
                map(ImageConditioning, self.appearance(pictures).split(1), latents.split(1))
            )

    def _encoded(self, pixels: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # it overflows float16
            return torch.cat([self.encoder(frame) for frame in pixels.split(1)])
