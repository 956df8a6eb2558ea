"""What the upscalers that sample share: a seed, a precision, tiles and a visit to the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor, nn
from torch.nn import functional as F

from ...video_core.runtime.errors import DamvsrError, check_choice
from ...video_core.runtime.host import Host
from ...video_core.runtime.precision import dtype_for
from ..loading.checkpoints import Checkpoint
from ..presets import PRECISIONS, Precision
from .tiles import Tiles

SCALE = 4
VALUES_PER_DRAWN_PIXEL = 2178
"""ComfyUI's estimate for an autoencoder like these, whose decoding needs the most memory."""

Noise = Callable[[Tensor], Tensor]
"""The next standard normal generate, shaped like its argument."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DiffusionUpscaler(ABC):
    """A subclass's fields are its checkpoints."""

    name: ClassVar[str]
    tiles: Tiles
    seed: int = 0
    precision: Precision = "auto"
    _made: dict[torch.dtype, nn.ModuleList] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        check_choice("The precision", self.precision, PRECISIONS)

    @abstractmethod
    def networks(self, dtype: torch.dtype) -> list[nn.Module]:
        """Those that go to the device."""

    @abstractmethod
    def generate(self, networks: Any, tile: Tensor, noise: Noise, dtype: torch.dtype) -> Tensor:
        """From float32 (1, 3, h, w) in -1 to 1, to a picture `SCALE` times as large."""

    @property
    def cache_key(self) -> tuple[object, ...]:
        digests = (each.digest for each in vars(self).values() if isinstance(each, Checkpoint))
        return self.name, *digests, self.tiles, self.seed, self.precision

    @torch.no_grad()
    def enhance(self, index: int, frame: Tensor, host: Host) -> Tensor:
        """Every frame gets the same noise, so that like keyframes get like detail."""
        if (dtype := dtype_for(self.precision, host.device, torch.float16)) not in self._made:
            with host.interruptible():
                self._made[dtype] = nn.ModuleList(self.networks(dtype))
        networks, generator = self._made[dtype], torch.Generator().manual_seed(self.seed % 2**64)

        def noise(like: Tensor) -> Tensor:
            return torch.randn(like.shape, generator=generator).to(like.device)

        def generate(tile: Tensor) -> Tensor:
            generated = self.generate(networks, 2 * tile.float() - 1, noise, dtype).float()
            if not generated.isfinite().all():
                cure = "its weights may be damaged" if dtype == torch.float32 else "use fp32"
                raise DamvsrError(f"{self.name} overflowed on frame {index}: {cure}.")
            return (generated / 2 + 0.5).clamp(0, 1)

        values = self.tiles.largest_area(frame) * SCALE**2 * VALUES_PER_DRAWN_PIXEL
        with host.visited_by([networks], values * dtype.itemsize):
            return self.tiles.upscaled(frame, generate, host)


def bicubic(tile: Tensor) -> Tensor:
    """As both releases upscale: PyTorch's plain kernel, which is not the antialiased one."""
    return F.interpolate(tile, scale_factor=SCALE, mode="bicubic")


def waves_of(timestep: int, count: int) -> Tensor:
    """(1, count): the timestep's cosines, then its sines."""
    return get_timestep_embedding(
        torch.tensor([timestep]), count, flip_sin_to_cos=True, downscale_freq_shift=0
    )
