"""InvSR (Yue, Liao and Loy, 2025): one step of SD-Turbo, from noise that a small network picks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..loading.checkpoints import Checkpoint
from ..networks.autoencoder import LATENT_SCALE
from . import sd_turbo
from .diffusion import SCALE, DiffusionUpscaler, Noise, bicubic
from .noise_predictor import NOISE_PREDICTOR
from .tiles import Tiles

TIMESTEP = 199
TILES = Tiles(SCALE, side=128, overlap=32, multiple=128)
"""Every tile is generated at SD-Turbo's own 512x512."""
PROMPT_TOKENS = (
    25602, 267, 1400, 268, 18501, 267, 1125, 268, 16157, 267, 279, 330, 267, 8118, 4414,
    267, 613, 890, 4281, 23163, 267, 22146, 17126, 1294, 267, 1878, 2193, 561, 37715,
)  # fmt: skip
"""The prompt of its release, in CLIP's vocabulary, so that no tokenizer is needed:
"Cinematic, high-contrast, photo-realistic, 8k, ultra HD, meticulous detailing, hyper sharpness,
perfect without deformations"."""


@dataclass(frozen=True, eq=False)
class InvSR(DiffusionUpscaler):
    name = "InvSR"
    predictor: Checkpoint
    unet: Checkpoint
    vae: Checkpoint
    text_encoder: Checkpoint

    @cached_property
    def context(self) -> Tensor:
        return sd_turbo.embedded(PROMPT_TOKENS, self.text_encoder)

    def networks(self, dtype: torch.dtype) -> list[nn.Module]:
        return [each.network(dtype) for each in (self.predictor, self.unet, self.vae)]

    def generate(self, networks: Any, tile: Tensor, noise: Noise, dtype: torch.dtype) -> Tensor:
        """The paper's partial inversion, divided through by the root of alpha-bar, and one step."""
        predictor, unet, vae = networks
        sigma = sd_turbo.sigma_at(TIMESTEP)
        predicted = _sampled(predictor(tile.to(dtype), TIMESTEP), noise)
        encoded = _sampled(vae.quant_conv(vae.encoder(bicubic(tile).to(dtype))), noise)
        start = LATENT_SCALE * encoded + sigma * predicted
        scaled = start / (sigma**2 + 1) ** 0.5
        found = unet(scaled.to(dtype), TIMESTEP, self.context.to(tile.device, dtype)).sample
        return vae.decode(((start - sigma * found.float()) / LATENT_SCALE).to(dtype)).sample


def _sampled(moments: Tensor, noise: Noise) -> Tensor:
    mean, log_variance = moments.float().chunk(2, 1)
    return mean + (log_variance.clamp(-30, 20) / 2).exp() * noise(mean)


def load(predictor: Path, base: Path, **sampling: Any) -> InvSR:
    """`base` is SD-Turbo's diffusers folder."""
    return InvSR(NOISE_PREDICTOR.read(predictor), *sd_turbo.read(base), tiles=TILES, **sampling)
