"""The command line as one of the processes that torchrun starts, or as the only one."""

import os
from collections.abc import Callable
from datetime import timedelta
from shutil import which

import torch
from torch import distributed

from ..video_core.runtime.devices import device_name
from .terminal import Terminal

PATIENCE = timedelta(days=30)
"""A process that is done waits for the others however long they take."""


class DistributedHost(Terminal):
    """The processes exchange no frames: results pass through the files that resuming uses."""

    is_named = False

    def __init__(self, device: str | None = None) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
            distributed.init_process_group("gloo", timeout=PATIENCE)
            self.rank, self.ranks = distributed.get_rank(), distributed.get_world_size()
            if device in (None, "cuda") and torch.cuda.is_available():
                device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
        super().__init__(device)
        self.is_silent, self.memory = self.rank > 0, super().total_memory()
        if self.ranks > 1:  # tiles follow from it, and must be the same for all
            least = torch.tensor(self.memory)
            distributed.all_reduce(least, distributed.ReduceOp.MIN)
            self.memory = int(least)

    def __exit__(self, *failure: object) -> None:
        super().__exit__(*failure)
        if self.ranks > 1:
            distributed.destroy_process_group()

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        if not self.is_silent:
            if not self.is_named and stage not in ("Reading", "Finding borders"):
                self.is_named = True
                self.bar.close()
                self.notify(f"Running on {device_name(self.device)}.{_advice(self.device)}")
            super().begin(stage, total, done)

    def total_memory(self) -> int:
        return self.memory

    def meet(self) -> None:
        if self.ranks > 1:
            distributed.barrier()

    def alone[**P](self, work: Callable[P, None]) -> Callable[P, None]:
        """The same work, done as if there were no other process."""

        def run(*arguments: P.args, **named: P.kwargs) -> None:
            place, self.rank, self.ranks = (self.rank, self.ranks), 0, 1
            try:
                work(*arguments, **named)
            finally:
                self.rank, self.ranks = place

        return run


def _advice(device: torch.device) -> str:
    """PyPI's PyTorch for Windows has no CUDA, which would otherwise go unnoticed."""
    if device.type == "cpu" and not torch.backends.cuda.is_built() and which("nvidia-smi"):
        return " This PyTorch cannot use your NVIDIA card: pytorch.org has one that can."
    return ""
