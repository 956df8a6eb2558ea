"""Finding a telephoto frame within a wide one: RealSR's registration (Cai et al., 2019).

Frames are (3, H, W) in 0-1. A placement is the 2x3 affine map from the telephoto frame to the wide
one, each spanning -1 to 1, so it holds at any resolution.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..ops.resize import resize
from ..ops.warp import pixel_grid, to_grid

THUMBNAIL = 32
"""The shorter side at which the search, and the coarsest refinement, look at the frame."""
WIDEST_ZOOM, ZOOM_STEP, ZOOM_DOUBT = 10, 1.03, 1.1
ITERATIONS, SETTLED = 20, 0.005
"""A level ends sooner once no corner moves by that many pixels."""
OUTLIER = 0.01
"""Differences above this count by their size, not its square, as in the paper's robust norm."""


@dataclass(frozen=True)
class Registered:
    placement: Tensor
    frame: Tensor
    """The wide frame's part, at the reference's size and in its colours."""
    likeness: float
    """Its correlation with the reference, or 0 if it reaches outside the wide frame."""


def search(wide: Tensor, reference: Tensor, zoom: float | None) -> Tensor:
    """The crop that correlates best. `zoom` is about the ratio of the fields of view's widths."""
    low, high = (zoom / ZOOM_DOUBT, zoom * ZOOM_DOUBT) if zoom else (1, WIDEST_ZOOM)
    template = _downscaled(reference, THUMBNAIL / min(reference.shape[1:])).mean(0)[None, None]
    template = F.normalize((template - template.mean()).flatten(), dim=0).view(template.shape)
    rows, columns = template.shape[2:]
    best, placement = -math.inf, torch.eye(2, 3)
    for step in range(int(math.log(high / low, ZOOM_STEP)) + 1):
        width = round(columns * low * ZOOM_STEP**step)
        height = round(width * wide.shape[1] / wide.shape[2])
        if width < columns or height < rows:
            continue
        scores = _correlations(resize(wide.mean(0, keepdim=True), width, height)[None], template)
        if scores.max() > best:
            best, (top, left) = float(scores.max()), divmod(int(scores.argmax()), scores.shape[-1])
            across = [columns / width, 0, (2 * left + columns) / width - 1]
            placement = torch.tensor([across, [0, rows / height, (2 * top + rows) / height - 1]])
    return placement


def register(wide: Tensor, reference: Tensor, placement: Tensor) -> Registered:
    """Refine position and colour in turn, from coarse to fine."""
    levels = max(int(math.log2(min(reference.shape[1:]) / THUMBNAIL)), 0)
    for level in range(levels, -1, -1):
        target = _downscaled(reference, 0.5**level)
        source = _as_fine_as(wide, target, placement)
        for _ in range(ITERATIONS):
            change = _position_step(_recoloured(_crop(source, placement, target), target), target)
            placement = placement + placement[:, :2] @ change
            if change.abs().sum(1).max() * max(target.shape) / 2 < SETTLED:
                break
    frame = _recoloured(_crop(source, placement, reference), reference)
    ours, theirs = ((x - x.mean((1, 2), keepdim=True)).flatten() for x in (frame, reference))
    is_inside = bool(placement.abs().sum(1).max() <= 1 + 2 / min(wide.shape[1:]))
    has_detail = min(ours.std(), theirs.std()) > 1 / 255
    likeness = float(F.cosine_similarity(ours, theirs, 0)) if is_inside and has_detail else 0
    return Registered(placement, frame.clamp(0, 1), likeness)


def _correlations(image: Tensor, template: Tensor) -> Tensor:
    """Of a template with no mean and unit length, at every place where it fits."""
    size = rows, columns = template.shape[2:]

    def mean(x: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(x, (rows, 1), 1), (1, columns), 1)

    variance = (mean(image**2) - mean(image) ** 2).clamp(min=1e-5)
    spectrum = torch.fft.rfft2(image) * torch.fft.rfft2(template, image.shape[2:]).conj()
    sums = torch.fft.irfft2(spectrum, image.shape[2:])[
        ..., : variance.shape[2], : variance.shape[3]
    ]
    return sums / (variance * size.numel()).sqrt()


def _downscaled(frame: Tensor, factor: float) -> Tensor:
    height, width = (max(round(side * min(factor, 1)), 1) for side in frame.shape[1:])
    return resize(frame, width, height)


def _as_fine_as(wide: Tensor, target: Tensor, placement: Tensor) -> Tensor:
    """Sampling a picture much finer than the result would alias."""
    factor = target.shape[2] / (wide.shape[2] * max(float(placement[0, 0]), 1e-3))
    return _downscaled(wide, factor) if factor < 0.9 else wide


def _crop(wide: Tensor, placement: Tensor, like: Tensor) -> Tensor:
    grid = F.affine_grid(placement[None], [1, *like.shape], align_corners=False)
    return F.grid_sample(wide[None], grid, "bicubic", "border", align_corners=False)[0]


def _recoloured(frame: Tensor, target: Tensor) -> Tensor:
    """A gain and an offset per channel, fitted to thumbnails so that sharpness does not count."""
    (spread, mean), (wanted_spread, wanted_mean) = (
        torch.std_mean(_downscaled(x, THUMBNAIL / 2 / min(x.shape[1:])), (1, 2), keepdim=True)
        for x in (frame, target)
    )
    return (frame - mean) * (wanted_spread + 1e-4) / (spread + 1e-4) + wanted_mean


def _position_step(frame: Tensor, target: Tensor) -> Tensor:
    """One step of iteratively reweighted least squares: a change in the target's coordinates."""
    down, across = torch.gradient((frame + target).mean(0) / 2)
    slopes = torch.stack([across * target.shape[2] / 2, down * target.shape[1] / 2], -1)
    positions = F.pad(to_grid(pixel_grid(target)[None], target)[0], (0, 1), value=1)
    jacobian = (slopes[..., None] * positions[..., None, :]).view(-1, 6).double()
    error = (target - frame).mean(0).flatten().double()
    weighted = jacobian.T / error.abs().clamp(min=OUTLIER)
    normal = weighted @ jacobian + torch.eye(6)  # damped, so that a flat frame stays put
    return torch.linalg.solve(normal, weighted @ error).view(2, 3).float()
