"""Penalties on the error m * (result - target) of eq. 17."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.metrics.fidelity import patch_errors
from ...video_core.ops.blur import blur
from ...video_core.ops.downscale import downscale
from ...video_core.ops.flow import LucasKanade
from ...video_core.ops.warp import resize_flow, stretch, warp

CHARBONNIER_EPSILON = 0.02
"""Errors below this are weighed as by L2, which PSNR rewards, and larger ones as by L1."""
FAINT = 0.003
"""Detail below this, under one 8-bit level, counts as none."""


def l1(error: Tensor) -> Tensor:
    """Eq. 17, as a mean."""
    return error.abs().mean()


def charbonnier(error: Tensor) -> Tensor:
    return (error.square() + CHARBONNIER_EPSILON**2).sqrt().mean()


PIXEL_LOSSES = {"l1": l1, "charbonnier": charbonnier}


def is_clean(small: Tensor, truth: Tensor, scale: int) -> Tensor:
    """(N, 1, 1, 1): whether each frame is its truth downscaled, but for rounding and its border."""
    error = (small - downscale(truth, scale))[..., 2:-2, 2:-2]
    return error.abs().mean((1, 2, 3), keepdim=True) < 0.3 / 255


def harm(result: Tensor, plain: Tensor, truth: Tensor, margin: float = 0) -> Tensor:
    """Of frames (N, 3, H, W): the mean harm of each one's worst patch, beyond `margin` levels."""
    excess = patch_errors(result, truth) - patch_errors(plain, truth) - margin
    return excess.flatten(1).amax(1).relu().mean() / 255


def flat(errors: Tensor, truth: Tensor) -> Tensor:
    """L1 of frames (N, 3, H, W), weighed by how little detail the truth has nearby."""
    grey = truth.mean(1, keepdim=True)
    detail = F.avg_pool2d((grey - blur(blur(grey), 2)).abs(), 16, 8)
    return l1(errors * stretch(FAINT / (detail + FAINT), truth.shape[-2:]))


def flicker(errors: Tensor, truth: Tensor, scale: int) -> Tensor:
    """How the errors of clips (N, T, 3, H, W) change from frame to frame along the truth's motion.

    A perfect result scores zero whatever the flow, so occlusions need no mask, and blur gains
    nothing.
    """
    with torch.autocast(truth.device.type, enabled=False):
        small = downscale(truth.flatten(0, 1), scale).unflatten(0, truth.shape[:2])
        flow = LucasKanade()(small[:, 1:].flatten(0, 1), small[:, :-1].flatten(0, 1))
        previous = warp(errors[:, :-1].flatten(0, 1), resize_flow(flow, truth.shape[-2:]), True)
    return errors[:, 1:].flatten(0, 1) - previous
