"""Discriminators that learn quickly, for runs of a few thousand steps.

Both read the list that `Vgg16` returns: the images (N, 3, H, W) in 0-1, then each stage's features.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from ..metrics.vgg import WIDTHS
from ..ops.blur import blur

SLOPE = 0.2
LAYER_GAIN = 1.3
"""Compensates for the leaky ReLU, so that activations keep their scale at a spectral norm of 1."""
DETAIL_GAIN = 8
"""Brings the high frequencies of a typical image near unit variance."""


class _SpectralConv(nn.Module):
    """A convolution with spectral normalization (Miyato et al., 2018), then a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, bias=False)
        spectral_norm(self.conv)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            weight = self.conv.weight * LAYER_GAIN
        padding = (weight.shape[-1] - 1) // 2
        return F.leaky_relu_(F.conv2d(x, weight, None, self.conv.stride, padding), SLOPE)


class _LogitHead(nn.Conv2d):
    """A sum of eight outputs, since cuDNN has no tensor-core kernel for one."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).float().sum(1)


class StageDiscriminator(nn.Module, ABC):
    """The non-saturating loss of Goodfellow et al., 2014, averaged over maps of logits."""

    stages: tuple[int, ...]
    """The indices of the tensors that `forward` takes, in the list that `Vgg16` returns."""

    @abstractmethod
    def forward(self, *inputs: Tensor) -> list[Tensor]:
        """Return maps (N, h, w) of the logit that the image is real."""

    def compute_generator_loss(self, generated: Sequence[Tensor]) -> Tensor:
        logits = self(*(generated[stage] for stage in self.stages))
        return torch.stack([F.softplus(-logit).mean() for logit in logits]).mean()

    def compute_own_loss(self, generated: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        """`generated` gets no gradient from this loss."""
        logits = self(*(torch.cat([generated[i], real[i]]).detach() for i in self.stages))
        halves = (logit.chunk(2) for logit in logits)
        return torch.stack([(F.softplus(a) + F.softplus(-b)).mean() for a, b in halves]).mean()


class PixelDiscriminator(StageDiscriminator):
    """A U-Net on the image and its amplified high frequencies, with logits at 1/8 and 1/2 size."""

    stages = (0,)

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = [channels << level for level in range(4)]
        self.stem = nn.Conv2d(8, channels, 3, padding=1, bias=False)
        self.down = nn.ModuleList(_SpectralConv(*pair, 4, 2) for pair in pairwise(widths))
        self.middle = _SpectralConv(widths[3], widths[3])
        self.up = nn.ModuleList(_SpectralConv(*pair) for pair in pairwise(widths[:0:-1]))
        self.tail = _SpectralConv(widths[1], widths[1])
        self.coarse_head, self.fine_head = _LogitHead(widths[3]), _LogitHead(widths[1])

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        (images,) = inputs
        detail = DETAIL_GAIN * (images - blur(blur(images)))
        luma = detail.mean(1, keepdim=True)
        x = torch.cat([2 * images - 1, detail, (4 * luma).tanh(), luma.abs()], 1)
        levels = [F.leaky_relu_(self.stem(x.contiguous(memory_format=torch.channels_last)), SLOPE)]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        x = coarse = levels[3] + self.middle(levels[3])
        for layer, skip in zip(self.up, levels[2:0:-1], strict=True):
            with torch.autocast(x.device.type, enabled=False):  # it would convert to float32
                x = F.interpolate(x, skip.shape[-2:])
            x = layer(x) + skip
        return [self.coarse_head(coarse), self.fine_head(self.tail(x))]


class FeatureDiscriminator(StageDiscriminator):
    """Heads on VGG16's unit-normalized relu3_3 and relu4_3, after Sauer et al., 2021."""

    stages = (3, 4)

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = 4 * channels
        self.heads = nn.ModuleList(
            nn.Sequential(
                _SpectralConv(WIDTHS[stage], width, 1),
                _SpectralConv(width, width),
                _SpectralConv(width, width),
                _LogitHead(width),
            )
            for stage in self.stages
        )

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [
            head(x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt())
            for head, x in zip(self.heads, inputs, strict=True)
        ]
