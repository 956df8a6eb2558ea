"""The number format that a network runs in."""

import re

import torch

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
OVERFLOWS_IN_FP16 = re.compile(r"\b(GTX 16\d0|T(400|500|550|600|1000|1200|2000)|MX[45]50|30HX)\b")
"""NVIDIA's Turing cards without tensor cores."""


def dtype_for(precision: str, device: torch.device, half: torch.dtype) -> torch.dtype:
    """`auto` is the network's half precision where the device computes in it, or else float32."""
    if precision != "auto":
        return DTYPES[precision]
    if half == torch.float16 and device.type == "cuda":
        is_native = not OVERFLOWS_IN_FP16.search(torch.cuda.get_device_name(device))
    elif half == torch.float16:
        is_native = device.type != "cpu"
    elif device.type == "cpu":
        is_native = torch.cpu._is_avx512_bf16_supported()  # PyTorch 2.6 has no public way to ask
    else:
        since = 11 if torch.version.hip else 8  # RDNA 3, Ampere
        is_native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= since
    return half if is_native else torch.float32
