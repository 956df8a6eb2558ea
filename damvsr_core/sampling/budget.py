"""The device memory that the full-size networks need, and the tiles that fit."""

import math
from collections.abc import Iterator, Sequence

import torch

from ...video_core.runtime.host import Host
from ...video_core.runtime.memory import memory_budget
from ..control.control import Control
from ..loading.checkpoints import Tensors
from ..loading.models import Svd
from .tiles import AREAS, TileGrid, Tiling

SAMPLING_VALUES, HINT_VALUES, DECODING_VALUES, ENCODING_BYTES = 2500, 300, 2100, 2600
"""Held at the peak for each pixel of a tile, as benchmarks/restore.py traces them."""
CLIP_BYTES = 1 << 28
USABLE = 0.85
"""The rest of a device goes to its driver, its kernels' scratch space and fragmentation."""


def sampling_bytes(area: int, controls: int, dtype: torch.dtype) -> int:
    return area * (SAMPLING_VALUES + HINT_VALUES * controls) * dtype.itemsize


def codec_bytes(area: int, dtype: torch.dtype) -> int:
    return area * max(DECODING_VALUES * dtype.itemsize, ENCODING_BYTES)


def planned_bytes(model: Svd, controls: Sequence[Control], area: int, dtype: torch.dtype) -> int:
    """Both UNets, which stay on the device, and the hungriest stage with tiles of that area."""

    def weights(*parts: Tensors) -> int:
        return dtype.itemsize * sum(value.numel() for part in parts for value in part.values())

    controlnets = (control.controlnet.checkpoint.tensors for control in controls)
    return weights(model.unet.tensors, model.backward or {}) + max(
        weights(*controlnets) + sampling_bytes(area, len(controls), dtype),
        weights(model.vae.tensors) + codec_bytes(area, dtype),
        weights(model.image_encoder.tensors) + CLIP_BYTES,
    )


def grids_that_fit(
    tiling: Tiling,
    frame: tuple[int, int],
    model: Svd,
    controls: Sequence[Control],
    dtype: torch.dtype,
    host: Host,
) -> Iterator[TileGrid]:
    """The best grid, then those to fall back on."""
    budget = USABLE * memory_budget(tiling.memory, host)
    smallest_so_far = math.inf
    for largest in AREAS:
        grid = tiling.grid(frame, model.tile_area, largest)
        area = math.prod(grid.size)
        fits = planned_bytes(model, controls, area, dtype) <= budget
        if area < smallest_so_far and (fits or largest == AREAS[-1]):
            smallest_so_far = area
            yield grid
