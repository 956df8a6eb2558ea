"""What is asked of a card, with PyTorch's queries standing in for one."""

from contextlib import nullcontext

import pytest
import torch

from damvsr.video_core.runtime import devices
from damvsr.video_core.runtime.errors import unless_out_of_memory
from damvsr.video_core.runtime.precision import dtype_for

CARD = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (torch.OutOfMemoryError("Allocation on device"), True),
        (MemoryError(), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
    ],
)
def test_running_out_of_memory_is_recognised_and_nothing_else(error, is_memory):
    with nullcontext() if is_memory else pytest.raises(RuntimeError), unless_out_of_memory():
        raise error


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", torch.float32),
        ("Quadro T2000", torch.float32),
        ("NVIDIA RTX A2000", torch.float16),
        ("Tesla T4", torch.float16),
    ],
)
def test_fp16_is_not_chosen_on_cards_that_overflow_in_it(monkeypatch, name, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    assert dtype_for("auto", CARD, torch.float16) == dtype


@pytest.mark.parametrize(("spills", "own", "limit"), [(1, 1, 0.75), (1, 0.5, 0.5), (0, 1, 1)])
def test_work_is_held_to_the_free_memory_where_the_driver_spills(monkeypatch, spills, own, limit):
    fractions = [own]
    monkeypatch.setattr(devices, "DRIVER_SPILLS", spills)
    for name, answer in {
        "is_initialized": lambda: True,
        "mem_get_info": lambda _: (4, 8),
        "memory_reserved": lambda _: 2,
        "get_per_process_memory_fraction": lambda _: fractions[-1],
        "set_per_process_memory_fraction": lambda fraction, _: fractions.append(fraction),
    }.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    with unless_out_of_memory(), devices.without_spilling(CARD):
        during = fractions[-1]
        raise MemoryError
    assert (during, fractions[-1]) == (limit, own)
