"""One network's checked weights. They stay mapped from their file until the network is needed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...video_core.runtime.errors import DamvsrError, explained
from ...video_core.runtime.fingerprint import digest_of
from ...video_core.runtime.safetensors_file import metadata_of
from ...video_core.runtime.weights import check_keys, named_weights, read_weights, weights_at
from ..networks.shortcuts import shortened, take_shortcuts
from .architectures import Config, Kind, build, config_from

Tensors = Mapping[str, Tensor]


class Checkpoint(ABC):
    tensors: Tensors

    @abstractmethod
    def unloaded(self, dtype: torch.dtype) -> tuple[nn.Module, Tensors]:
        """The network on the meta device, and its weights under its own keys."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.tensors)

    def network(self, dtype: torch.dtype) -> Any:
        """For inference only."""
        network, weights = self.unloaded(dtype)
        network.load_state_dict(weights, assign=True)
        return network.eval().requires_grad_(False)


@dataclass(frozen=True, eq=False)
class SvdCheckpoint(Checkpoint):
    kind: Kind
    config: Config
    tensors: Tensors

    def __post_init__(self) -> None:
        """Raises ValueError, saying why, unless the keys and shapes are exactly the network's."""
        check_keys(empty(self.kind, self.config).state_dict(), self.tensors)

    @cached_property
    def digest(self) -> str:
        return f"{sorted(self.config.items())} {digest_of(self.tensors)}"

    def unloaded(self, dtype: torch.dtype) -> tuple[nn.Module, Tensors]:
        """It takes every exact shortcut."""
        network = empty(self.kind, self.config)
        with torch.device("meta"):
            take_shortcuts(network)
        return network, shortened(self.tensors, dtype)


def empty(kind: Kind, config: Config) -> Any:
    with torch.device("meta"):
        return build(kind, config)


def read_checkpoint(kind: Kind, path: Path) -> SvdCheckpoint:
    """From a file or a diffusers folder. Raises ValueError, saying why."""
    files = files_at(path)
    tensors = read_tensors(path)
    tensors.pop("vision_model.embeddings.position_ids", None)  # older transformers saved it
    return SvdCheckpoint(kind, stated_config(kind, files[0]), tensors)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They must not be written to."""
    shards = [named_weights(read_weights(file, mapped=True)) for file in files_at(path)]
    return {key: value for shard in shards for key, value in shard.items()}


def files_at(path: Path) -> list[Path]:
    if not (files := weights_at(path)):
        raise DamvsrError(f"There are no weights at '{path}'.")
    return files


def stated_config(kind: Kind, file: Path) -> Config:
    """In the file's own metadata, or beside a file with diffusers' name; else the released one."""
    if text := metadata_of(file).get(kind):
        return config_from(kind, json.loads(str(text)))
    beside = file.with_name("config.json")
    if file.name.startswith(("diffusion_pytorch_model", "model", "pytorch_")) and beside.exists():
        with explained(f"read '{beside}'"):
            return config_from(kind, json.loads(beside.read_bytes()))
    return config_from(kind, {})
