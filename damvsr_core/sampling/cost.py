"""The arithmetic of sampling with the released networks. This does not import diffusers."""

import math

from ..keyframes.plan import CLIP_LENGTH
from ..presets import Sampling
from .tiles import AREAS, OFFICIAL_SIZE, Tiling

PASS_FLOP = 58.5e12
"""A clip of the trained size through UNet and ControlNet, as benchmarks/restore.py counts it."""
CPU_FLOPS = 3e11
"""About what eight cores sustain."""


def clip_flop(size: tuple[int, int], sampling: Sampling, tiling: Tiling | None = None) -> float:
    """For a whole clip at that width and height, on a device with memory enough."""
    area = math.prod(OFFICIAL_SIZE)
    grid = (tiling or Tiling()).grid(size, area, AREAS[0])
    passes = sampling.predictions * sampling.passes(1 + sampling.bidirectional)
    return PASS_FLOP * grid.cost(area) * passes


def cost_on_cpu(size: tuple[int, int], sampling: Sampling, tiling: Tiling | None = None) -> str:
    flop = clip_flop(size, sampling, tiling)
    return (
        f"on a CPU each {CLIP_LENGTH} frames of {size[0]}x{size[1]} take about "
        f"{flop / CPU_FLOPS / 3600:.1f} hours ({flop / 1e15:.1f} PFLOP on eight cores)"
    )
