"""What a job needs from the program that runs it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .devices import without_spilling
from .errors import DamvsrError


class Host:
    """A silent host that is never cancelled. ComfyUI and the command line each extend it.

    Whoever pulls frames calls `begin` and `reach`; whatever computes them calls `pulse`. All three
    run on the caller's thread, and any of them may raise to cancel the job.
    """

    rank, ranks = 0, 1
    """Which process this is, of how many that run the same job. The first writes the result."""
    hides_unfinished_jobs = False
    """Whether a new job's directory of segments gets a name that begins with a dot."""

    def __init__(self, device: torch.device | str | None = None) -> None:
        if not device:
            has_mps = torch.backends.mps.is_available()
            device = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise DamvsrError(f"This PyTorch cannot use a device called '{device}'.") from error

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        """A stage of `total` frames starts; `done` of them remain from an earlier run."""

    def reach(self, done: int) -> None:
        """The stage has finished `done` frames."""

    def pulse(self, ahead: float = 0) -> None:
        """Work goes on, and is about `ahead` frames past the last one finished."""

    def interruptible(self) -> TorchFunctionMode:
        """A block in which every operation on a tensor is a pulse.

        It is for long work with no loop of ours: reading, hashing or casting gigabytes, or another
        library's network. Each operation takes some microseconds longer.
        """
        return _Pulsing(self)

    def notify(self, message: str) -> None:
        logging.getLogger("damvsr").info(message)

    def load(self, model: nn.Module, working_memory: int) -> None:
        """Put the model on the device, with that many bytes to spare."""
        model.to(self.device)

    def load_together(self, models: Sequence[nn.Module], working_memory: int) -> None:
        for model in models:
            self.load(model, working_memory)

    def unload(self, model: nn.Module) -> None:
        model.cpu()

    @contextmanager
    def visited_by(
        self, models: Sequence[nn.Module], working_memory: int, staying: Sequence[nn.Module] = ()
    ) -> Iterator[None]:
        """All are on the device for the block, and then `models` leave it."""
        try:
            self.load_together([*staying, *models], working_memory)
            with without_spilling(self.device):
                yield
        finally:
            for model in models:
                self.unload(model)

    def share[T](self, work: Sequence[T]) -> Sequence[T]:
        """This process's part: one stretch, because neighbours have work in common."""
        first, stop = (-(-len(work) * n // self.ranks) for n in (self.rank, self.rank + 1))
        return work[first:stop]

    def meet(self) -> None:
        """Wait until every process of the job has come this far."""

    def total_memory(self) -> int:
        """The device's whole memory in bytes. Results must not depend on how much is free."""
        if self.device.type == "mps":
            return int(torch.mps.recommended_max_memory())
        if self.device.type == "cpu":
            return int(psutil.virtual_memory().total)
        properties = torch.get_device_module(self.device).get_device_properties(self.device)
        return int(properties.total_memory)


class _Pulsing(TorchFunctionMode):
    def __init__(self, host: Host) -> None:
        self.host = host

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], Tensor):  # not the calls that restore PyTorch's own state
            self.host.pulse()
        return func(*args, **kwargs or {})
