"""Naming a device, limiting its memory, and moving tensors to and from it without blocking."""

import platform
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")
DRIVER_SPILLS = platform.system() == "Windows" or "microsoft" in platform.release().lower()
"""Whether the driver moves allocations to system RAM, which is slow, instead of raising."""
_constants: list[Any] = []
_retained: list[dict[Hashable, Tensor]] = []


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """PyTorch reuses its pinned buffers, each once the copy from it is over."""
    if tensor.is_cpu and device.type == "cuda":
        pinned = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return pinned.to(device, non_blocking=True)
    return tensor.to(device)


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start a copy to a pinned buffer. The function, called on any thread, waits for it."""
    copy = tensor.to(CPU, non_blocking=tensor.is_cuda)
    done = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def arrived() -> Tensor:
        if done:
            done.synchronize()
        return copy

    return arrived


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`make(*sizes)`, on the CPU, becomes `f(like, *sizes)`, which is kept on that tensor's device.

    The result must not be written to.
    """

    @lru_cache(32)
    def kept(device: torch.device, _kind: str, *sizes: Any) -> Tensor:
        with torch.inference_mode(False):  # training may want it later
            return upload(make(*sizes), device)

    @wraps(make)
    def get_constant(like: Tensor, *sizes: Any) -> Tensor:
        arguments = like.device, type(like).__name__, *sizes
        if not _retained:
            return kept(*arguments)
        if (key := (make, *arguments)) not in _retained[-1]:
            _retained[-1][key] = kept(*arguments)
        return _retained[-1][key]

    _constants.append(kept)
    return get_constant


@contextmanager
def retain_constants(store: dict[Hashable, Tensor]) -> Iterator[None]:
    """Keep every constant that is used in `store`, since a CUDA graph holds only its address."""
    _retained.append(store)
    try:
        yield
    finally:
        _retained.pop()


def forget_constants() -> None:
    """Some are as large as a frame, and a server would keep their memory for good."""
    for kept in _constants:
        kept.cache_clear()


@contextmanager
def without_spilling(device: torch.device) -> Iterator[None]:
    """PyTorch may take what it has and what is free. Load models first: a host may make room."""
    if not (DRIVER_SPILLS and device.type == "cuda" and torch.cuda.is_initialized()):
        yield
        return
    free, total = torch.cuda.mem_get_info(device)
    allowed = min(torch.cuda.get_per_process_memory_fraction(device), 1.0)
    available = (free + torch.cuda.memory_reserved(device)) / total
    torch.cuda.set_per_process_memory_fraction(min(available, allowed), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(allowed, device)


def converting_device(device: torch.device) -> torch.device:
    """Where decoded and encoded frames are converted. Apple's GPUs abort if two threads use them,
    and lack 16-bit integers."""
    return device if device.type == "cuda" else CPU


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "the CPU" if device == CPU else str(device)
