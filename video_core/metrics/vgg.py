"""LPIPS (Zhang et al., 2018) and DISTS (Ding et al., 2020), as metrics and as losses.

Images are (N, 3, H, W) in 0-1. The two small learned heads are the files that torchmetrics ships.
"""

from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..models.releases import Release
from ..runtime.devices import constant
from ..runtime.weights import check_keys, named_weights, read_weights

VGG16 = Release(
    "vgg16", "VGG16", "timm/vgg16.tv_in1k", ("model.safetensors",), "553 MB", "BSD-3-Clause"
)
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
"""The convolutions between one pooling and the next, as torchvision numbers them."""
WIDTHS = 3, 64, 128, 256, 512, 512
SMALLEST_SIDE = 16

Pooling = Callable[[Tensor], Tensor]


def max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 2)


def l2_pool(x: Tensor) -> Tensor:
    """DISTS's, which does not alias."""
    taps = x.new_tensor([0.25, 0.5, 0.25])
    kernel = taps.outer(taps).expand(x.shape[1], 1, 3, 3)
    return (F.conv2d(x * x, kernel, stride=2, padding=1, groups=x.shape[1]) + 1e-12).sqrt()


class Vgg16(nn.Module):
    """Raises ValueError, saying why, if the file is not VGG16 as torchvision or timm name it."""

    lpips_weights: Tensor
    dists_weights: Tensor

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.features = nn.ModuleDict()
        for layers, (inputs, width) in zip(STAGES, pairwise(WIDTHS), strict=True):
            for layer in layers:
                self.features[str(layer)] = nn.Conv2d(inputs, width, 3, padding=1, device="meta")
                inputs = width
        _load(self, path)
        dists = _head("dists_models/weights.pt")
        shares = torch.stack([dists["alpha"].flatten(), dists["beta"].flatten()]).detach()
        self.register_buffer("dists_weights", shares / shares.sum())
        self.register_buffer("lpips_weights", _lpips_head("vgg"))
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, pool: Pooling) -> list[Tensor]:
        """The images, and then each stage's features."""
        x, features = _normalised(images), [images]
        for stage, layers in enumerate(STAGES):
            x = pool(x) if stage else x
            for layer in layers:
                x = self.features[str(layer)](x).relu_()
            features.append(x)
        return features

    def lpips(self, result: Tensor, truth: Tensor) -> Tensor:
        return self.lpips_between(self(result, max_pool), self(truth, max_pool))

    def dists(self, result: Tensor, truth: Tensor) -> Tensor:
        return self.dists_between(self(result, l2_pool), self(truth, l2_pool))

    def lpips_between(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
        return lpips(ours[1:], theirs[1:], self.lpips_weights)

    def dists_between(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
        """Eq. 4-6 of its paper: how alike each channel is in its mean, and in its structure."""
        likeness = []
        for x, y in zip(map(_pixels, ours), map(_pixels, theirs), strict=True):
            mean_x, mean_y = x.mean(1, keepdim=True), y.mean(1, keepdim=True)
            x, y, mean_x, mean_y = x - mean_x, y - mean_y, mean_x.float(), mean_y.float()
            xx, yy, xy = ((a * b).mean(1, True).float() for a, b in ((x, x), (y, y), (x, y)))
            texture = (2 * mean_x * mean_y + 1e-6) / (mean_x**2 + mean_y**2 + 1e-6)
            likeness.append(torch.cat([texture, (2 * xy + 1e-6) / (xx + yy + 1e-6)], 1))
        return 1 - (torch.cat(likeness, 2) * self.dists_weights).sum((1, 2)).mean()


class AlexNetLpips(nn.Module):
    weights: Tensor

    def __init__(self, path: Path) -> None:
        from torchvision.models import alexnet

        super().__init__()
        with torch.device("meta"):
            self.features = alexnet().features[:-1]
        _load(self, path)
        self.register_buffer("weights", _lpips_head("alex"))

    def forward(self, result: Tensor, truth: Tensor) -> Tensor:
        x, features = _normalised(torch.cat([result, truth])), []
        for layer in self.features:
            x = layer(x)
            features += [x.chunk(2)] * isinstance(layer, nn.ReLU)
        return lpips([pair[0] for pair in features], [pair[1] for pair in features], self.weights)


def lpips(ours: Sequence[Tensor], theirs: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Eq. 1 of its paper, from each stage's features and a weight for every channel."""
    pairs = zip(map(_pixels, ours), map(_pixels, theirs), strict=True)
    squares = [(_unit(x) - _unit(y)).square().mean(1).float() for x, y in pairs]
    return (torch.cat(squares, 1) * weights).sum(1).mean()


@constant
def _get_imagenet_statistics() -> Tensor:
    return torch.tensor(IMAGENET)[..., None, None]


def _normalised(images: Tensor) -> Tensor:
    mean, deviation = _get_imagenet_statistics(images).to(images.dtype)
    return ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)


def _load(network: nn.Module, path: Path) -> None:
    wanted = network.state_dict()
    weights = {k: v.float() for k, v in named_weights(read_weights(path)).items() if k in wanted}
    check_keys(wanted, weights)
    network.load_state_dict(weights, assign=True)


def _lpips_head(name: str) -> Tensor:
    head = _head(f"lpips_models/{name}.pth")
    return torch.cat([head[f"lin{stage}.model.1.weight"].flatten() for stage in range(5)])


def _pixels(x: Tensor) -> Tensor:
    """(N, H x W, C)."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def _unit(pixels: Tensor) -> Tensor:
    return pixels * ((pixels * pixels).sum(2, keepdim=True) + 1e-8).rsqrt()


def _head(name: str) -> dict[str, Tensor]:
    path = distribution("torchmetrics").locate_file(f"torchmetrics/functional/image/{name}")
    return named_weights(read_weights(Path(str(path))))
