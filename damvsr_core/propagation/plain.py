"""Plain surfaces that move with the scene, such as a table or a wall. Images are (1, C, H, W).

The only thing that moves on them is the light, and flow follows a shadow as it does an object. A
shadow has soft edges and no colour, so the surface is traced into it from where nothing changed.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.warp import stretch
from .neighbourhoods import contrast_of, energy, window

BLACK = 0.02
"""What is darker says little about the light."""
TEXTURE_IN_BLACK, TEXTURE_IN_WHITE = 0.002, 0.01
"""The contrast up to which a surface is plain."""
UNCHANGED, MOST_TINT, DEEPEST_SHADOW = 0.04, 0.08, math.log(2)
"""Logarithms of gains."""
CELL = 4
SEED_CELLS, REACH = 5, 24
"""How wide an unchanged area must be, and how many cells from it the surface is traced."""


def plain_surfaces(view: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """Where both show the same plain surface, 0 or 1, and how many times as bright it now is."""
    gains = (view.clamp(min=BLACK) / origin.clamp(min=BLACK)).log()
    gain = gains.mean(1, keepdim=True)
    shade = (gain - gain[..., ::CELL, ::CELL].median()).abs()
    texture = TEXTURE_IN_BLACK + (TEXTURE_IN_WHITE - TEXTURE_IN_BLACK) * view.mean(1, keepdim=True)
    fits = (energy(gains - gain) < MOST_TINT**2) & (shade < DEEPEST_SHADOW)
    fits &= torch.maximum(contrast_of(view), contrast_of(origin)) < texture.square()
    open_cells = 1 - F.max_pool2d((~fits).float(), CELL, ceil_mode=True)
    changed = F.max_pool2d((~fits | (shade > UNCHANGED)).float(), CELL, ceil_mode=True)
    found = 1 - _dilated(changed, SEED_CELLS)
    for _ in range(REACH):
        found = _dilated(found, 3) * open_cells
    return (fits & (stretch(found, view.shape[-2:]) > 0)).float(), window(gain).exp()


def _dilated(mask: Tensor, side: int) -> Tensor:
    return F.max_pool2d(mask, side, 1, side // 2)
