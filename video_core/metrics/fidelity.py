"""PSNR and SSIM. Frames are (3, H, W) in 0-1, and no border is cropped."""

from torch import Tensor
from torch.nn import functional as F

from ..ops.blur import gaussian_blur

HIGHEST_PSNR = 100
"""What identical frames score, so that one of them cannot make a mean infinite."""
PATCH = 16
WINDOW, SIGMA = 11, 1.5


def to_luma(rgb: Tensor) -> Tensor:
    """BT.601, from 16 to 235 of 255, as (1, H, W)."""
    weights = rgb.new_tensor([65.481, 128.553, 24.966]).view(3, 1, 1)
    return ((rgb * weights).sum(0, keepdim=True) + 16) / 255


def psnr(result: Tensor, truth: Tensor, luma: bool = False) -> float:
    error = to_luma(result) - to_luma(truth) if luma else result - truth
    return min(float(-10 * error.square().mean().log10()), HIGHEST_PSNR)


def ssim(result: Tensor, truth: Tensor, luma: bool = False) -> float:
    """Wang et al., 2004. On RGB it takes the sample covariance, as scikit-image does."""
    x, y = (to_luma(frame) if luma else frame for frame in (result, truth))
    mean_x, mean_y = _windowed(x), _windowed(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    correction = 1 if luma else WINDOW**2 / (WINDOW**2 - 1)
    covariance = correction * (_windowed(x * y) - product)
    variances = correction * (_windowed(x * x + y * y) - squares)
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float((brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean())


def _windowed(x: Tensor) -> Tensor:
    """Gaussian means of the windows that lie wholly inside."""
    reach = WINDOW // 2
    return gaussian_blur(x, (SIGMA, SIGMA), (reach, reach))[..., reach:-reach, reach:-reach]


def worst_patch(result: Tensor, baseline: Tensor, truth: Tensor) -> float:
    """The most, in 8-bit levels, by which a patch's RMS error is above the baseline's there."""
    return float((patch_errors(result, truth) - patch_errors(baseline, truth)).max())


def patch_errors(frames: Tensor, truth: Tensor) -> Tensor:
    """The RMS difference of frames (..., 3, H, W) in overlapping patches, in 8-bit levels."""
    squares = (frames - truth).square().mean(-3, keepdim=True)
    side = min(PATCH, *squares.shape[-2:])
    return 255 * F.avg_pool2d(squares, side, max(side // 2, 1)).clamp(min=1e-12).sqrt()
