"""The perceptual loss (Johnson et al., 2016), on a classifier's weights that the user supplies."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

from ..metrics.vgg import IMAGENET, Vgg16, max_pool
from ..runtime.weights import check_keys, expecting, named_weights, read_weights

VGG19_LAYERS = {"2": 0.1, "7": 0.1, "16": 1.0, "25": 1.0, "34": 1.0}
"""Each stage's last convolution, before its ReLU, as in RealBasicVSR."""
RESNET_LAYERS = {"relu": 1.0, "layer1": 1.0, "layer2": 1.0, "layer3": 1.0}


class Perceptual(nn.Module):
    """From VGG19 or ResNet-18 as torchvision or timm name their weights. It is never trained."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with expecting("VGG19 or ResNet-18", path):
            weights = named_weights(read_weights(path))
            if "features.0.weight" in weights:
                body, self.layers = models.vgg.make_layers(models.vgg.cfgs["E"]), VGG19_LAYERS
                weights = {key.removeprefix("features."): value for key, value in weights.items()}
            else:
                body, self.layers = models.resnet18(), RESNET_LAYERS
            self.features = create_feature_extractor(body, list(self.layers))
            wanted = self.features.state_dict()
            weights = {k: v for k, v in weights.items() if k in wanted}
            weights |= {k: v for k, v in wanted.items() if k.endswith("num_batches_tracked")}
            check_keys(wanted, weights)
        self.features.load_state_dict(weights)
        for layer in self.features.children():
            if isinstance(layer, nn.ReLU):
                layer.inplace = False  # it would overwrite the features before it
        self.requires_grad_(False).eval()

    def forward(self, result: Tensor, truth: Tensor) -> Tensor:
        """Of pictures (N, 3, H, W) in 0-1."""
        seen = self.features(normalize(result, *IMAGENET))
        with torch.no_grad():
            wanted = self.features(normalize(truth, *IMAGENET))
        terms = [share * F.l1_loss(seen[k], wanted[k]) for k, share in self.layers.items()]
        return torch.stack(terms).sum()


class LearnedDistances(nn.Module):
    """LPIPS and DISTS from one pass through VGG16. DISTS therefore sees LPIPS's max pooling.

    VGG16 sees a randomly shifted and flipped crop, so a network gains nothing from a fixed pattern
    that fits the pooling grid.
    """

    MAX_SHIFT = 16
    """In pixels: the stride of VGG16's last stage."""

    def __init__(self, path: Path, is_compiled: bool = False) -> None:
        super().__init__()
        with expecting("VGG16", path):
            self.vgg = Vgg16(path)
        self.compare_features = torch.compile(self._compare, dynamic=False, disable=not is_compiled)

    def extract_features(self, result: Tensor, truth: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return what `Vgg16` returns for the same crop of both batches (N, 3, H, W)."""
        for axis in (2, 3):
            margin = min(self.MAX_SHIFT, result.shape[axis] // 8)
            offsets = torch.arange(result.shape[axis] - margin, device=result.device)
            shift, is_flipped = (torch.randint(n, (), device=result.device) for n in (margin, 2))
            indices = shift + torch.where(is_flipped > 0, offsets.flip(0), offsets)
            result, truth = result.index_select(axis, indices), truth.index_select(axis, indices)
        return self.vgg(result, max_pool), self.vgg(truth, max_pool)

    def _compare(self, actual: list[Tensor], expected: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.vgg.lpips_between(actual, expected), self.vgg.dists_between(actual, expected)
