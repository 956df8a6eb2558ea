"""Optical flow from torchvision's RAFT, where its weights are at hand."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..runtime.weights import check_keys, expecting, named_weights, read_weights
from .flow import LucasKanade


def load_flow(weights: Path | None) -> nn.Module:
    """RAFT from that file, or else Lucas-Kanade: (current, neighbour) in, a flow out."""
    return Raft(weights) if weights else LucasKanade()


class Raft(nn.Module):
    """Large or small, as the keys say."""

    SMALLEST_SIDE = 128

    def __init__(self, path: Path) -> None:
        from torchvision.models.optical_flow import raft_large, raft_small

        super().__init__()
        with expecting("torchvision's RAFT", path):
            weights = named_weights(read_weights(path))
            is_large = any(key.startswith("mask_predictor.") for key in weights)
            self.network = raft_large() if is_large else raft_small()
            check_keys(self.network.state_dict(), weights)
        self.network.load_state_dict(weights)
        self.eval()

    @torch.no_grad()
    def forward(self, current: Tensor, neighbour: Tensor) -> Tensor:
        height, width = current.shape[-2:]
        right, bottom = (max(-side % 8, self.SMALLEST_SIDE - side) for side in (width, height))
        padded = (
            F.pad(rgb * 2 - 1, (0, right, 0, bottom), mode="replicate").contiguous()
            for rgb in (current, neighbour)
        )
        return self.network(*padded)[-1][..., :height, :width].float()
