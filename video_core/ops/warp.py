"""Reading images between their pixels.

Flows are float32 (N, 2, H, W) in pixels, channels (x, y), and point from the current frame to its
neighbour. Positions stay float32 whatever the precision of what is sampled: bfloat16 cannot even
count the columns of a frame.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..runtime.devices import constant


@constant
def _pixel_grid(height: int, width: int) -> Tensor:
    rows, columns = torch.arange(height).float(), torch.arange(width).float()
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


@constant
def vector(x: float, y: float) -> Tensor:
    """Shaped to scale or shift a flow."""
    return torch.tensor([x, y], dtype=torch.float32).view(2, 1, 1)


def pixel_grid(like: Tensor) -> Tensor:
    """Each pixel's own (x, y), as (2, H, W)."""
    return _pixel_grid(like, *like.shape[-2:])


def sides(field: Tensor) -> Tensor:
    """Its width and height, shaped to scale a flow."""
    return vector(field, field.shape[-1], field.shape[-2])


def to_grid(positions: Tensor, like: Tensor) -> Tensor:
    """(N, 2, h, w) in the pixels of `like`, as `grid_sample` wants it."""
    height, width = like.shape[-2:]
    first, step = (1 / width - 1, 1 / height - 1), (2 / width, 2 / height)
    grid = torch.addcmul(vector(positions, *first), positions, vector(positions, *step))
    # Only a CPU needs each x beside its y to be fast.
    return torch.stack(grid.unbind(1), -1) if grid.is_cpu else grid.permute(0, 2, 3, 1)


def sample(image: Tensor, grid: Tensor, mode: str = "bilinear", outside: str = "zeros") -> Tensor:
    return F.grid_sample(image.float(), grid, mode, outside, align_corners=False)


def warp(image: Tensor, flow: Tensor, repeat_border: bool = False, sharp: bool = False) -> Tensor:
    """W of eq. 6: the image at p + flow; outside it, zero or its border.

    It is read bilinearly, or bicubically if `sharp`. Apple's GPUs have neither that nor borders.
    """
    positions = flow + pixel_grid(flow)
    if sharp and not image.is_mps:
        outside = "border" if repeat_border else "zeros"
        return sample(image, to_grid(positions, image), "bicubic", outside).to(image.dtype)
    if repeat_border:
        positions = _clamped(positions, image)
    if image.is_cpu and image.shape[1] >= 16 and not torch.is_grad_enabled():
        return _gather_pixels(image, positions)
    return sample(image, to_grid(positions, image)).to(image.dtype)


def _clamped(positions: Tensor, image: Tensor) -> Tensor:
    return torch.minimum(positions.clamp(min=0), sides(image) - 1)


def _gather_pixels(image: Tensor, positions: Tensor) -> Tensor:
    """A CPU's `grid_sample` goes channel by channel. This sums four whole pixels at a time."""
    count, channels, height, width = image.shape
    corners = positions.floor() + torch.arange(2).view(2, 1, 1, 1, 1)
    inside = _clamped(corners.nan_to_num(), image)
    across, down = ((1 - (positions - corners).abs()) * (inside == corners)).unbind(2)
    column, row = inside.int().unbind(2)
    row = (row + torch.arange(count, dtype=torch.int32).view(-1, 1, 1) * height) * width
    pixels = F.embedding_bag(
        (row[:, None] + column).view(4, -1).T.contiguous(),
        image.permute(0, 2, 3, 1).reshape(-1, channels),
        mode="sum",
        per_sample_weights=(down[:, None] * across).view(4, -1).T.contiguous().to(image.dtype),
    )
    return pixels.view(count, height, width, channels).permute(0, 3, 1, 2)


def stretch(image: Tensor, size: tuple[int, ...], align_corners: bool = False) -> Tensor:
    """To that height and width, bilinearly."""
    if image.shape[-2:] == size:
        return image
    return F.interpolate(image, size, mode="bilinear", align_corners=align_corners)


def resize_flow(flow: Tensor, size: tuple[int, ...], align_corners: bool = False) -> Tensor:
    if flow.shape[-2:] == size:
        return flow
    factors = vector(flow, size[1] / flow.shape[-1], size[0] / flow.shape[-2])
    return stretch(flow * factors, size, align_corners)
