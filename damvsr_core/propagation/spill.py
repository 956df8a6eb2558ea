"""Tensors put aside on disk."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ...video_core.runtime.errors import explained

PURPOSE = "keep the motion of a long shot in the temporary folder"


class SpillFile(ExitStack):
    """Groups of tensors by index. Its file is made when first needed, and goes when it closes."""

    def __init__(self) -> None:
        super().__init__()
        self.file: IO[bytes] | None = None
        self.places: dict[int, tuple[int, int]] = {}

    def put(self, index: int, tensors: Sequence[Tensor]) -> None:
        with explained(PURPOSE):
            self.file = self.file or self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self.places[index] = self.file.seek(0, 2), len(tensors)
            for tensor in tensors:
                np.save(self.file, tensor.cpu().numpy())

    def get(self, index: int, device: torch.device) -> list[Tensor]:
        """Nothing, if nothing was put there."""
        if self.file is None or index not in self.places:
            return []
        offset, count = self.places[index]
        with explained(PURPOSE):
            self.file.seek(offset)
            return [torch.from_numpy(np.load(self.file)).to(device) for _ in range(count)]
