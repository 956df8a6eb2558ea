"""Convolutional building blocks. Attribute names are the official checkpoint's keys."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .convolution import LINEAR, RELU, convolve
from .eavsr.architecture import Architecture


class Conv(nn.Conv2d):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 3,
        slope: float = LINEAR,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, groups=groups, bias=bias)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, self.slope, self.groups)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def pair(first: nn.Module, second: nn.Module) -> nn.Sequential:
    """Layers 0 and 2: the checkpoint numbers the activation between them."""
    return named(**{"0": first, "2": second})


def local_mean(x: Tensor, side: int) -> Tensor:
    """A box blur by plain sums, which no device rounds to TF32 as it would a convolution."""
    padded = F.pad(x, [side // 2] * 4, mode="replicate")
    return padded.unfold(2, side, 1).mean(-1).unfold(3, side, 1).mean(-1)


class Doubling(Conv):
    """A convolution, a x2 pixel shuffle and a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, 4 * outputs, slope=0.1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        # With the kernels sorted by phase, the shuffle moves whole pixels, not single values.
        order = torch.arange(self.out_channels, device=x.device).view(-1, 4).T.flatten()
        y = convolve(
            x, self.weight[order], None if self.bias is None else self.bias[order], self.slope
        )
        count, _, height, width = x.shape
        rows = y.permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3)
        return rows.reshape(count, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


class ImageNetInput(nn.Module):
    """Base of the networks that were pretrained on ImageNet-normalised pictures."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def normalise(self, rgb: Tensor) -> Tensor:
        return (rgb - self.mean) / self.std


class VggEncoder(ImageNetInput):
    """Eq. 1 and table A. As released, the last ReLU gives way to a narrowing convolution."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.model = named(
            conv1_1=Conv(3, 64, slope=RELU),
            conv1_2=Conv(64, 64, slope=RELU),
            conv2_1=Conv(64, 128, slope=RELU),
            conv2_2=Conv(128, 128, slope=RELU),
            conv3_1=Conv(128, 256),
        )
        self.tail = Conv(256, features)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.tail(self.model(self.normalise(rgb)))


class DetailEncoder(nn.Module):
    """Eq. 1 on what is left of a frame once its local mean is taken away."""

    GAIN = 8
    """Brings typical detail near unit variance."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.tail = Conv(3, features, bias=False)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.tail((rgb - local_mean(rgb, 5)) * self.GAIN)


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        channels, bias = architecture.channels, architecture.bias
        self.res = pair(
            Conv(channels, channels, slope=RELU, bias=bias), Conv(channels, channels, bias=bias)
        )
        self.ca = None
        if architecture.attention:
            squeezed = max(channels // 16, 1)
            gate = pair(Conv(channels, squeezed, 1, RELU), Conv(squeezed, channels, 1))
            self.ca = named(conv_du=gate)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.res(x)
        if self.ca is None:
            return residual.add_(x)
        gate = self.ca(residual.mean((2, 3), keepdim=True)).sigmoid()
        return torch.addcmul(x, residual, gate)


class ResidualGroup(nn.Module):
    def __init__(self, blocks: int, architecture: Architecture) -> None:
        super().__init__()
        last = Conv(architecture.channels, architecture.channels, bias=architecture.bias)
        self.rg = nn.Sequential(*(Block(architecture) for _ in range(blocks)), last)

    def forward(self, x: Tensor) -> Tensor:
        return self.rg(x).add_(x)


def trunk(inputs: int, blocks: int, architecture: Architecture) -> nn.Module:
    """R of eq. 2."""
    first = Conv(inputs, architecture.channels, slope=0.1, bias=architecture.bias)
    return named(main=pair(first, ResidualGroup(blocks, architecture)))
