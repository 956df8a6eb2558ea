"""Edge strength and fine noise of an upscaled frame, measured without ground truth.

`result` and `baseline` are (3, H, W) in 0-1, with H and W at least `MIN_FRAME_SIZE`. `baseline` is
the bicubic upscale of the source frame.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..ops.blur import blur
from .fidelity import to_luma

MIN_FRAME_SIZE = 2
"""In pixels. A finite difference needs two samples on each axis."""
EDGE_PERCENT = 2
"""The percentage of pixels, by descending gradient magnitude, that count as edges."""
MIN_EDGE_GRADIENT = 0.25
"""In 8-bit levels per pixel. Weaker gradients are quantization error."""
ACTIVITY_RADIUS = 4
"""In pixels. The activity of a pixel is the maximum gradient magnitude within this radius."""


def compute_acutance(result: Tensor, baseline: Tensor) -> float:
    """Return the mean of the strongest 2% of luma gradients in `result`, relative to `baseline`.

    Both means are clamped to at least `MIN_EDGE_GRADIENT`, so two flat frames give 1.
    """
    return _compute_edge_strength(result) / _compute_edge_strength(baseline)


def compute_speckle(result: Tensor, baseline: Tensor) -> float:
    """Return the RMS of the finest luma band of `result`, in 8-bit levels, in flat areas.

    Flat areas are the pixels whose activity in `baseline` is at most the median.
    """
    gradient = _compute_gradient_magnitude(baseline)
    activity = F.max_pool2d(gradient, 2 * ACTIVITY_RADIUS + 1, stride=1, padding=ACTIVITY_RADIUS)
    luma = _compute_luma_levels(result)
    return float((luma - blur(luma))[activity <= activity.median()].square().mean().sqrt())


def _compute_edge_strength(frame: Tensor) -> float:
    gradient = _compute_gradient_magnitude(frame).flatten()
    edge_count = max(len(gradient) * EDGE_PERCENT // 100, 1)
    return max(float(gradient.topk(edge_count, sorted=False).values.mean()), MIN_EDGE_GRADIENT)


def _compute_gradient_magnitude(frame: Tensor) -> Tensor:
    """The luma is blurred first, so that single-pixel noise does not count as an edge."""
    dy, dx = torch.gradient(blur(_compute_luma_levels(frame)), dim=(-2, -1))
    return torch.hypot(dy, dx)


def _compute_luma_levels(frame: Tensor) -> Tensor:
    """Return BT.601 luma in 8-bit levels, as float32 of shape (1, 1, H, W)."""
    return 255 * to_luma(frame.detach().float())[None]
