"""The adversarial loss (Goodfellow et al., 2014), with Real-ESRGAN's U-Net as the discriminator."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from ..ops.warp import stretch

SLOPE = 0.2


class Discriminator(nn.Module):
    """Pictures (N, 3, H, W) in 0-1, at least 8 a side, to each pixel's logit of being real."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        widths = [channels << level for level in range(4)]

        def bounded(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, size, stride, 1, bias=False)
            return nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(SLOPE))

        self.first = nn.Sequential(nn.Conv2d(3, channels, 3, padding=1), nn.LeakyReLU(SLOPE))
        self.down = nn.ModuleList(bounded(*ends, 4, 2) for ends in pairwise(widths))
        self.up = nn.ModuleList(bounded(*ends) for ends in pairwise(widths[::-1]))
        self.last = nn.Sequential(
            bounded(channels, channels),
            bounded(channels, channels),
            nn.Conv2d(channels, 1, 3, padding=1),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        levels = [self.first(pictures)]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        hidden = levels.pop()
        for layer, skip in zip(self.up, reversed(levels), strict=True):
            hidden = layer(stretch(hidden, skip.shape[-2:])) + skip
        return self.last(hidden).float()

    def generator_loss(self, result: Tensor) -> Tensor:
        """Low when the result passes for real. The discriminator gets no gradient from it."""
        self.requires_grad_(False)
        try:
            return F.softplus(-self(result)).mean()
        finally:
            self.requires_grad_(True)

    def own_loss(self, result: Tensor, truth: Tensor) -> Tensor:
        """Low when it tells them apart. The result gets no gradient from it."""
        fake, real = self(torch.cat([result, truth]).detach()).chunk(2)
        return F.softplus(fake).mean() + F.softplus(-real).mean()
