"""The forward process and the target of eq. 1, in the terms of SVD's Euler sampler."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..networks.denoiser import TIME_IDS
from ..sampling.prediction import ImageConditioning

Inputs = tuple[Tensor, Tensor, Tensor, Tensor]
"""The sample, time, context and time ids, as the UNet and the ControlNet take them."""


@dataclass(frozen=True)
class Noised:
    latents: Tensor
    """(N, T, 4, h, w), scaled as the networks take them."""
    time: Tensor
    velocity: Tensor

    def inputs(self, conditioning: ImageConditioning) -> Inputs:
        """The conditioning holds a reference for each clip."""
        sample = torch.cat([self.latents, conditioning.latent[:, None].expand_as(self.latents)], 2)
        return (
            sample,
            self.time,
            conditioning.context,
            self.time.new_tensor([TIME_IDS] * len(sample)),
        )

    def reversed(self) -> "Noised":
        return Noised(self.latents.flip(1), self.time, self.velocity.flip(1))

    def loss(self, prediction: Tensor) -> Tensor:
        """Eq. 1."""
        return F.mse_loss(prediction.float(), self.velocity)


def noised(clean: Tensor, log_sigma: tuple[float, float]) -> Noised:
    """Each clip gets its own noise level, whose logarithm has that mean and deviation."""
    mean, deviation = log_sigma
    logarithm = (mean + deviation * torch.randn(len(clean))).to(clean.device)
    sigma, noise = logarithm.exp().view(-1, 1, 1, 1, 1), torch.randn(clean.shape).to(clean.device)
    spread = (sigma**2 + 1).sqrt()
    return Noised((clean + sigma * noise) / spread, logarithm / 4, (noise - sigma * clean) / spread)
