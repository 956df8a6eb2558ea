"""Teaching the backward pass (section 3.3.1) to follow the forward pass's rotated attention."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.func import functional_call

from ...video_core.runtime.weights import write_weights
from ..catalogue import CONTROLNET, SVD
from ..loading.adaptations import TRAINED_PROJECTIONS
from ..loading.models import load_svd
from ..sampling.prediction import ImageConditioning
from .denoising import Denoising
from .noising import Noised
from .recipe import BackwardRecipe
from .stage import Files


class BackwardTask(Denoising[BackwardRecipe]):
    """Inference swaps the backward weights in. Here the forward ones are swapped in instead,
    since gradient checkpointing runs the backward UNet again after any swap has ended."""

    ends = 2

    def __init__(self, recipe: BackwardRecipe, files: Files, device: torch.device) -> None:
        super().__init__(recipe, files, device)
        self.controlnet = self.frozen_controlnet(files.models[CONTROLNET])
        start = dict(self.svd.unet.tensors)
        if files.start_from:
            start |= load_svd(files.models[SVD], files.start_from).backward or {}
        self.projections = {
            key: parameter
            for key, parameter in self.denoiser.unet.named_parameters()
            if TRAINED_PROJECTIONS.search(key) and key.endswith("weight")
        }
        self.forward_weights = {f"unet.{key}": x.data for key, x in self.projections.items()}
        for key, parameter in self.projections.items():
            parameter.data = start[key].to(device, torch.float32, copy=True)
            parameter.requires_grad_()
        self.teach(self.denoiser.unet)

    def error(
        self, clips: Noised, conditionings: Sequence[ImageConditioning], hints: Tensor
    ) -> Tensor:
        forward, backward = (
            clips.inputs(conditionings[0]),
            clips.reversed().inputs(conditionings[1]),
        )
        embedded = self.controlnet.embed(hints.flatten(0, 1))
        inputs = *forward, self.controlnet(*forward, embedded), "remember"
        functional_call(self.denoiser, self.forward_weights, inputs, tie_weights=False)  # eq. 3
        embedded = embedded.unflatten(0, hints.shape[:2]).flip(1).flatten(0, 1)
        residuals = self.controlnet(*backward, embedded)
        return clips.reversed().loss(self.denoiser(*backward, residuals, "reverse"))  # eq. 4

    def export(self, path: Path) -> None:
        write_weights({key: value.detach() for key, value in self.projections.items()}, path)
