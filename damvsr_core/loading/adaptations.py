"""What DAM-VSR's training changes in SVD: the backward UNet and the decoder's LoRA."""

import re

import torch
from torch import Tensor

from ...video_core.runtime.weights import check_keys
from .checkpoints import Tensors

TRAINED_PROJECTIONS = re.compile(r"temporal_transformer_blocks\.\d+\.attn1\.to_(v|out\.0)\.")
FAR = 0.01
"""A relative distance five times what rounding to bfloat16 causes."""
PIECE = 1 << 17
"""Values compared at a time. They stay in the cache, which is many times faster."""
_LORA_KEY = re.compile(
    r"(?:.*?\.)??((?:mid_block|up_blocks|conv_in|conv_out)\b.*?)"
    r"[._]lora[._](A|B|down|up)(?:\.\w+)?\.weight"
)


class OtherBase(Exception):
    """The backward UNet was trained from another model. It holds their relative distance."""


def backward_differences(base: Tensors, backward: Tensors, any_base: bool) -> dict[str, Tensor]:
    """From a whole UNet, or from its trained projections alone. Raises ValueError, saying why."""
    if all(map(TRAINED_PROJECTIONS.search, backward)):
        weights = {key for key in base if TRAINED_PROJECTIONS.search(key) and "weight" in key}
        check_keys({key: base[key] for key in base if key in weights or key in backward}, backward)
        return dict(backward)
    check_keys(base, backward)
    differing, distance, length = {}, 0.0, 0.0
    for key, value in backward.items():
        if TRAINED_PROJECTIONS.search(key):
            differing[key] = value
            continue
        squares, squared_gaps, is_same = _compared(base[key], value)
        length += squares
        if not is_same:
            differing[key] = value
            distance += squared_gaps
    if distance > FAR**2 * length and not any_base:
        raise OtherBase((distance / length) ** 0.5)
    return differing


def _compared(base: Tensor, other: Tensor) -> tuple[float, float, bool]:
    """The base's squared length, their squared distance, and whether rounding explains that."""
    rounding = max(torch.finfo(t).eps for t in (torch.float16, base.dtype, other.dtype))
    length, distance, is_same = 0.0, 0.0, True
    for pieces in zip(*(x.flatten().split(PIECE) for x in (base, other)), strict=True):
        ours, theirs = (piece.float() for piece in pieces)
        gap = ours - theirs
        length, distance = length + float(ours @ ours), distance + float(gap @ gap)
        is_same &= bool(gap.abs_().sub_(theirs.abs(), alpha=rounding).max() <= 1e-7)
    return length, distance, is_same


def lora_changes(vae: Tensors, lora: Tensors) -> dict[str, Tensor]:
    """B A for each adapted weight, by the VAE's key. Raises ValueError, saying why.

    peft, diffusers and plain scripts each spell the keys their own way, and all are taken.
    """
    pairs: dict[str, dict[bool, Tensor]] = {}
    for key, value in lora.items():
        found = _LORA_KEY.fullmatch(key)
        if not found or (target := f"decoder.{found[1]}.weight") not in vae:
            raise ValueError(f"'{key}' adapts nothing in the decoder")
        pairs.setdefault(target, {})[found[2] in ("B", "up")] = value.float()
    if not pairs:
        raise ValueError("it is empty")
    changes = {}
    for key, pair in pairs.items():
        if len(pair) < 2:
            raise ValueError(f"it has only half of the pair for '{key}'")
        down, up, shape = pair[False], pair[True], vae[key].shape
        if down.shape[1:] != shape[1:] or (len(up), up[0].numel()) != (shape[0], len(down)):
            raise ValueError(f"its pair for '{key}' does not make {tuple(shape)}")
        changes[key] = (up.flatten(1) @ down.flatten(1)).view(shape)
    return changes
