"""Training targets with steeper edges and less noise than the ground truth.

A network that is unsure where an edge lies blurs it. A sharper target cancels that. The
target of an input that has lost no detail stays unchanged, so a sharp source is not oversharpened.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.blur import blur
from ...video_core.ops.downscale import downscale
from ...video_core.ops.flow import gradients

FULL_SOFTNESS = 0.15
"""A clip that has lost this fraction of its fine detail gets the full amount of sharpening."""
RANGE_WINDOW = 5
"""In pixels. A sharpened pixel stays within the range of this neighborhood, so there is no halo."""
EDGE_CONTRAST = 14 / 255
"""A neighborhood with this range gets half the sharpening. Skin and sky have less."""


def estimate_softness(low_res: Tensor, truth: Tensor) -> Tensor:
    """Return (N, 1, 1, 1) in 0-1: the fraction of fine detail that each clip has lost.

    `low_res` and `truth` are clips (N, T, 3, H, W). The fraction is one minus the regression
    coefficient of the high frequencies of `low_res` on those of the downscaled `truth`, so it does
    not depend on noise.
    """
    reference = downscale(truth.mean(2), truth.shape[-1] // low_res.shape[-1])
    actual, expected = ((x - blur(x))[..., 2:-2, 2:-2] for x in (low_res.mean(2), reference))
    loss = ((expected - actual) * expected).mean((1, 2, 3), keepdim=True)
    return (loss / (expected.square().mean((1, 2, 3), keepdim=True) + 1e-7)).clamp(0, 1)


def compute_edge_mask(frames: Tensor) -> Tensor:
    """Return (N, 1, H, W) in 0-1: near 1 on the edges and lines of `frames`, and low in texture.

    It is the fourth power of the structure tensor's coherence.
    """
    dx, dy = gradients(blur(frames.mean(1, keepdim=True)))
    xx, yy, xy = blur(blur(blur(torch.cat([dx * dx, dy * dy, dx * dy], 1)), 2), 2).split(1, 1)
    return (((xx - yy).square() + 4 * xy.square()) / ((xx + yy).square() + 1e-12)).square()


def sharpen_edges(frames: Tensor, amount: Tensor, scale: int) -> Tensor:
    """Apply an unsharp mask of `amount` (N, 1, 1, 1) to the edges in `frames` (N, C, H, W)."""
    fine = blur(frames)
    coarse = blur(fine, 2) if scale == 2 else blur(blur(fine, 2), 2)
    high = F.max_pool2d(frames, RANGE_WINDOW, 1, RANGE_WINDOW // 2)
    low = -F.max_pool2d(-frames, RANGE_WINDOW, 1, RANGE_WINDOW // 2)
    contrast = (high - low).square_()
    weight = amount * compute_edge_mask(frames) * contrast / (contrast + EDGE_CONTRAST**2)
    return torch.addcmul(frames, weight, fine - coarse).clamp_(low, high)


def remove_faint_detail(frames: Tensor, threshold: Tensor, scale: int) -> Tensor:
    """Wiener-filter the frequencies of `frames` (N, C, H, W) that an input `scale` smaller lacks.

    Detail whose local RMS is `threshold` (N, 1, 1, 1) is halved. Grain that faint cannot be
    restored, and perceptual losses would make the network imitate it with a mesh.
    """
    smooth = blur(frames) if scale == 2 else blur(blur(blur(frames)))
    energy = blur(blur((frames - smooth).square_().mean(1, keepdim=True)), 2) + 1e-12
    return torch.lerp(smooth, frames, energy / (energy + threshold.square()))
