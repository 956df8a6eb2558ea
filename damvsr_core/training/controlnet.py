"""Teaching the video ControlNet (section 3.2). SVD stays frozen."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.weights import write_weights
from ..catalogue import DEPTH_ESTIMATOR
from ..loading.architectures import build
from ..loading.checkpoints import SvdCheckpoint
from ..loading.models import load_controlnet
from ..networks.controlnet import VideoControlNet
from ..sampling.prediction import ImageConditioning
from .clips import Clip
from .denoising import Denoising
from .depth import DepthHints
from .noising import Noised
from .recipe import ControlNetRecipe
from .stage import Files


class ControlNetTask(Denoising[ControlNetRecipe]):
    def __init__(self, recipe: ControlNetRecipe, files: Files, device: torch.device) -> None:
        if (device.type, recipe.precision, recipe.frames) == ("cpu", "bf16", 2):
            raise DamvsrError(
                "On a CPU, PyTorch's bf16 gradients are wrong for temporal convolutions over two "
                "frames: use more frames, or fp32."
            )
        super().__init__(recipe, files, device)
        if files.start_from:
            start = load_controlnet(files.start_from).checkpoint
            self.check_fits(start, files.start_from)
        else:
            start = copy_of_encoder(self.svd.unet, recipe.hint_channels)
        self.config = start.config
        self.controlnet: VideoControlNet = build("controlnet", start.config)
        self.controlnet.load_state_dict(start.tensors)
        self.teach(self.controlnet.to(device), self.denoiser)
        self.depth = None
        if recipe.hint == "depth":
            self.depth = DepthHints(files.models[DEPTH_ESTIMATOR], recipe, device)

    def hint(self, clip: Clip) -> Tensor:
        return self.depth(clip.truth) if self.depth else clip.source

    def error(
        self, clips: Noised, conditionings: Sequence[ImageConditioning], hints: Tensor
    ) -> Tensor:
        inputs = clips.inputs(conditionings[0])
        residuals = self.controlnet(*inputs, self.controlnet.embed(hints.flatten(0, 1)))
        return clips.loss(self.denoiser(*inputs, residuals))

    def export(self, path: Path) -> None:
        write_weights(self.controlnet.state_dict(), path, {"controlnet": json.dumps(self.config)})


def copy_of_encoder(unet: SvdCheckpoint, hint_channels: Sequence[int]) -> SvdCheckpoint:
    """A ControlNet that adds nothing yet: its outputs start at zero."""
    config = {**unet.config, "conditioning_embedding_out_channels": list(hint_channels)}
    network = build("controlnet", config)
    embedding = network.controlnet_cond_embedding
    # At PyTorch's default gain, almost nothing of the hint gets through these seven layers.
    for layer in (embedding.conv_in, *embedding.blocks):
        nn.init.kaiming_normal_(layer.weight)
    tensors = {key: unet.tensors.get(key, value) for key, value in network.state_dict().items()}
    return SvdCheckpoint("controlnet", config, tensors)
