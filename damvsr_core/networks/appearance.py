"""A reference as CLIP sees it: the one token that the UNet attends to."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...video_core.ops.blur import gaussian_blur

MEAN = (0.48145466, 0.4578275, 0.40821073)
DEVIATION = (0.26862954, 0.26130258, 0.27577711)


class Appearance(nn.Module):
    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, pictures: Tensor) -> Tensor:
        """From (N, 3, H, W) in 0-1 to (N, 1, D)."""
        pixels = clip_input(pictures, self.clip.config.image_size)
        return self.clip(pixels.to(self.clip.dtype)).image_embeds[:, None]


def clip_input(pictures: Tensor, side: int) -> Tensor:
    """Squashed to a square as in SVD's training: a Gaussian blur, then plain bicubic sampling."""
    sigmas = [max((length / side - 1) / 2, 0.001) for length in pictures.shape[-2:]]
    blurred = gaussian_blur(pictures, sigmas, [max(int(4 * sigma), 3) // 2 for sigma in sigmas])
    square = F.interpolate(blurred, (side, side), mode="bicubic", align_corners=True)
    mean, deviation = torch.tensor([MEAN, DEVIATION], device=square.device).view(2, 3, 1, 1)
    return (square - mean) / deviation
