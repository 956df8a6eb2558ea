"""References from any image model that spandrel reads."""

from functools import cached_property
from os import PathLike
from pathlib import Path

import spandrel
import torch
from torch import Tensor

from ...video_core.models.image_model import (
    BYTES_PER_PIXEL_AND_SCALE,
    check_image_model,
    recognise,
)
from ...video_core.models.plan import get_memory_share, requires_whole_frame
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.fingerprint import fingerprint
from ...video_core.runtime.host import Host
from ...video_core.runtime.memory import memory_budget
from ...video_core.runtime.weights import check_not_lora, expecting, read_weights
from .tiles import Tiles

TILE, OVERLAP = 512, 32
"""As in ComfyUI's own Upscale Image node."""


class ImageUpscaler:
    def __init__(self, model: spandrel.ImageModelDescriptor) -> None:
        check_image_model(model)
        self.model = model
        self._tile_sides: dict[tuple[int, int, torch.device], int] = {}
        """By frame height, width and device, so that a notice is not repeated for each keyframe."""

    @cached_property
    def cache_key(self) -> str:
        return fingerprint(self.model.architecture.id, *self.model.model.state_dict().values())

    @torch.no_grad()
    def enhance(self, index: int, frame: Tensor, host: Host) -> Tensor:
        height, width = frame.shape[-2:]
        if (key := (height, width, host.device)) not in self._tile_sides:
            self._tile_sides[key] = self._choose_tile_side(height, width, host)
        tiles = Tiles(self.model.scale, self._tile_sides[key], OVERLAP)
        memory = tiles.largest_area(frame) * tiles.scale * BYTES_PER_PIXEL_AND_SCALE
        with host.visited_by([self.model.model], memory):
            return tiles.upscaled(frame, lambda tile: self.model(tile.to(self.model.dtype)), host)

    def _choose_tile_side(self, height: int, width: int, host: Host) -> int:
        if max(height, width) <= TILE:
            return TILE
        required_bytes = height * width * self.model.scale * BYTES_PER_PIXEL_AND_SCALE
        fits_budget = required_bytes <= memory_budget(None, host, get_memory_share(host))
        is_whole = requires_whole_frame(self.model.tiling.name, fits_budget, host)
        return max(height, width) if is_whole else TILE


def load_upscaler(path: str | PathLike[str]) -> ImageUpscaler:
    if not (model := recognise(stored := read_weights(Path(path)))):
        with expecting("an image upscaler", Path(path)):
            check_not_lora(stored)
        raise DamvsrError(f"'{path}' is not an image upscaler that spandrel knows.")
    return ImageUpscaler(model)
