"""What a model supplies to the training loop."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

Batch = tuple[Any, ...]
"""Tensors, which the loop moves to the device, and plain values."""
Losses = dict[str, Tensor]
"""Named and weighted terms. Their sum is minimised, and each is logged."""


@dataclass(frozen=True)
class Learner:
    """A checkpoint holds the model's buffers and those parameters that require gradients."""

    model: nn.Module
    optimiser: Optimizer
    max_gradient_norm: float = float("inf")


@dataclass(frozen=True)
class Report:
    scores: dict[str, float]
    """Each name is printed after its value, as in "26.85 dB clean"."""
    pictures: dict[str, Tensor] = field(default_factory=dict)
    """(3, H, W) in 0-1."""


class Task(ABC):
    """It is made with its models already on the device, and sets their train or eval mode."""

    learners: Sequence[Learner]
    """The model, then any discriminator. All step together, from the same batch."""
    export_name = "model.safetensors"
    additional_export_names: Sequence[str] = ()
    """Other files that `export` writes beside `export_name`."""
    footage_folder: Path | None = None
    has_own_loaders = False
    """Whether `batch` loads in parallel itself. It is then called in order, on the main thread."""
    use_cuda_graphs = False
    """Whether one process on CUDA may capture `losses`. See `GraphedStep` for the conditions."""

    @abstractmethod
    def batch(self, step: int, rng: random.Random) -> Batch:
        """Perhaps on another thread. All chance must come from `rng`."""

    @abstractmethod
    def losses(self, batch: Batch) -> Iterator[Losses]:
        """One set for each learner, in order, each with gradients for that learner alone.

        It runs under autocast, with PyTorch's global generator seeded for this batch.
        """

    @abstractmethod
    def validate(self) -> Report:
        """It runs without gradients, with the global generator seeded alike every time."""

    @abstractmethod
    def export(self, path: Path) -> None:
        """Write the file that inference loads."""

    def close(self) -> None:  # noqa: B027
        """Stop any worker processes."""
