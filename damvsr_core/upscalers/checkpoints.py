"""A network's checked weights. Its widths and depths are read from them, not from a config."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from ...video_core.runtime.weights import check_keys, expecting
from ..loading.checkpoints import Checkpoint, Tensors, read_tensors
from ..loading.single_file import Rules, renamed

_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.|text_model\.)+")
"""From torch.compile, from distributed training, and from older transformers."""
_COMPUTED = (".attn_mask", ".relative_position_index", ".position_ids")
"""Constant tables that the releases store with their weights."""


@dataclass(frozen=True)
class Sizes:
    """Asks a file's tensors. Raises ValueError, saying why."""

    stored: Tensors

    def width(self, layer: str, axis: int = 0) -> int:
        """Of a layer's output, or with axis 1 of its input."""
        if (key := f"{layer}.weight") not in self.stored:
            raise ValueError(f"it lacks '{key}'")
        if self.stored[key].ndim <= axis or not self.stored[key].numel():
            raise ValueError(f"'{key}' is {tuple(self.stored[key].shape)}")
        return self.stored[key].shape[axis]

    def widths(self, layer: str, levels: int) -> list[int]:
        """`layer` has {} for the level."""
        return [self.width(layer.format(level)) for level in range(levels)]

    def count(self, layers: str) -> int:
        found = (re.match(rf"{re.escape(layers)}\.(\d+)\.", key) for key in self.stored)
        return max(len({match[1] for match in found if match}), 1)


@dataclass(frozen=True)
class Layout:
    """A kind of network, and how its release stores it."""

    title: str
    build: Callable[[Sizes], nn.Module]
    rules: Rules = ()
    """From the network's keys to the file's."""
    as_convolutions: str | None = None
    """A pattern for the file's keys that hold a linear layer's weight as a 1x1 convolution's."""

    def read(self, path: Path) -> Checkpoint:
        """From a file, or the best copy in a folder. The keys and shapes must fit exactly."""
        with expecting(self.title, path):
            stored = {
                _WRAPPERS.sub("", key): value
                for key, value in read_tensors(path).items()
                if not key.endswith(_COMPUTED)
            }
            check_keys(self.as_stored(self.empty(stored).state_dict()), stored)
        return UpscalerCheckpoint(self, stored)

    def empty(self, stored: Tensors) -> nn.Module:
        with torch.device("meta"):
            return self.build(Sizes(stored))

    def stored_key(self, key: str) -> str:
        return renamed(_WRAPPERS.sub("", key), self.rules)

    def as_stored(self, tensors: Tensors) -> Tensors:
        stored = {self.stored_key(key): value for key, value in tensors.items()}
        for key in stored:
            if self.as_convolutions and re.search(self.as_convolutions, key):
                stored[key] = stored[key][..., None, None]
        return stored


@dataclass(frozen=True, eq=False)
class UpscalerCheckpoint(Checkpoint):
    layout: Layout
    tensors: Tensors

    def unloaded(self, dtype: torch.dtype) -> tuple[nn.Module, Tensors]:
        network = self.layout.empty(self.tensors)
        return network, {
            key: self.tensors[self.layout.stored_key(key)].reshape(wanted.shape).to(dtype)
            for key, wanted in network.state_dict().items()
        }
