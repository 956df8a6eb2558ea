"""What the runner needs of a network that upscales video."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..runtime.choices import Precision
from ..runtime.precision import dtype_for

OnProgress = Callable[[float], None]
"""Hears the share of a window's work that is done, after every step."""


def unheard(_share: float) -> None:
    pass


def counter(on_progress: OnProgress, total: float) -> Callable[[float], None]:
    """A function that reports that much more of the total as done."""
    done = 0.0

    def advance(more: float) -> None:
        nonlocal done
        on_progress((done := done + more) / total)

    return advance


class VideoModel(nn.Module, ABC):
    """It turns a window of frames into as many frames. Its constructor takes `architecture`."""

    family: ClassVar[str]
    """Part of the cache key."""
    window: int
    window_overlap: int
    windows_per_segment: ClassVar[int] = 1
    """At least: more for a network that is quicker than the count of its weights suggests."""
    tile_multiple: ClassVar[int] = 1
    """Tiles start at multiples of this many pixels."""
    tiling: str = "SUPPORTED"
    """The name of a member of spandrel's `ModelTiling`: SUPPORTED, DISCOURAGED or INTERNAL."""
    architecture: Any
    """A dataclass with a `scale` and a `KEY`, of all that the weights' values do not say."""

    @staticmethod
    def respelled(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """A file's tensors under this family's own keys, where its makers have several."""
        return tensors

    @staticmethod
    def read_architecture(tensors: Mapping[str, Tensor]) -> Any:
        """From a file's keys and shapes; None if it is of another family."""

    @abstractmethod
    def stream(
        self, frames: Sequence[Tensor], on_progress: OnProgress = unheard
    ) -> Iterator[Tensor]:
        """From RGB frames (N, 3, H, W) in 0-1, each one's result, in float32 and not clamped."""

    @abstractmethod
    def bytes_per_pixel(self, dtype: torch.dtype) -> int:
        """Peak device memory for a window, per input pixel."""

    def forward(self, clips: Tensor, wanted: slice = slice(None)) -> Tensor:
        """The wanted frames' results, for clips (N, T, 3, H, W)."""
        return torch.stack(list(self.stream(clips.unbind(1)))[wanted], 1)

    def dtype_for(self, precision: Precision, device: torch.device) -> torch.dtype:
        return dtype_for(precision, device, torch.bfloat16)

    def set_precision(self, dtype: torch.dtype) -> Self:
        """Buffers hold constants, and stay float32."""
        for parameter in self.parameters():
            parameter.data = parameter.data.to(dtype)
        return self
