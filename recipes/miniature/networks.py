"""The miniature's networks: stock diffusers models, made quick to train on one core."""

import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from damvsr.damvsr_core.loading.architectures import Config, Kind, build
from damvsr.video_core.runtime.weights import write_weights

SIDE = 64
CONFIGS: dict[Kind, Config] = {
    "vae": {"block_out_channels": [64, 32, 32, 64], "layers_per_block": 1},
    "unet": {
        "sample_size": SIDE // 8,
        "block_out_channels": [64, 32, 32, 32],
        "layers_per_block": 1,
        "num_attention_heads": [2, 1, 1, 1],
        "cross_attention_dim": 8,
        "addition_time_embed_dim": 8,
        "projection_class_embeddings_input_dim": 24,
    },
    "image_encoder": {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 16,
        "patch_size": 8,
        "projection_dim": 8,
    },
}
DORMANT = {
    "vae": r"(encoder|decoder)\.(down_blocks\.[012]|mid_block|up_blocks\.[123])\.\w+s\.\d",
    "unet": r"(down_blocks\.[23]|mid_block|up_blocks\.[01])\.\w+s\.\d|up_blocks\.3\.\w+s\.1",
}
"""Blocks that cost much and add little. Their outputs stay at zero, so training skips them."""
LAST_BLOCKS = {
    "vae": {
        "encoder.": ("mid_block.resnets.1", SIDE // 8),
        "decoder.": ("up_blocks.3.resnets.1.spatial_res_block", SIDE),
    },
    "unet": {"": ("up_blocks.3.resnets.1.spatial_res_block", SIDE // 8)},
}
"""By network: the dormant block before its last norm, and the width that it works at."""
BALLAST = 1000


@torch.no_grad()
def fresh(kind: Kind) -> Any:
    """Every residual branch starts at zero. `save` gives stock weights that compute the same."""
    network = build(kind, CONFIGS[kind])
    for name, module in network.named_modules():
        if re.search(r"(conv2|proj_out|attentions\.0\.to_out\.0)$", name):
            module.weight.zero_()
            module.bias.zero_()
        elif name.endswith("conv_norm_out"):
            module.forward = _centred
        elif re.fullmatch(DORMANT[kind], name) and "samplers" not in name:
            module.forward = _bypass(module)
    return network


def save(kind: Kind, tensors: dict[str, Tensor], path: Path) -> None:
    """With two channels in a group, a last GroupNorm would erase each frame's level and contrast.

    So each odd channel gets a ballast, large values at its left and right edges. They fix the
    group's variance, and the even channel passes as in `_centred`.
    """
    tensors = {key: value.clone() for key, value in tensors.items()}
    for network, (block, width) in LAST_BLOCKS.get(kind, {}).items():
        tensors[f"{network}{block}.norm2.weight"].zero_()
        tensors[f"{network}{block}.norm2.bias"].fill_(BALLAST)
        tensors[f"{network}{block}.conv2.weight"][1::2, 0, 1] = torch.tensor([1, 0, -1])
        gains = tensors[f"{network}conv_norm_out.weight"]
        gains[::2], gains[1::2] = BALLAST / math.sqrt(width), 0
    write_weights(tensors, path, {kind: json.dumps(CONFIGS[kind])})


def _centred(hidden: Tensor) -> Tensor:
    pairs = hidden.unflatten(1, (-1, 2))
    even = pairs[:, :, 0] - pairs.mean((2, 3, 4))[..., None, None]
    return torch.stack([even, torch.zeros_like(even)], 2).flatten(1, 2)


def _bypass(block: Any) -> Any:
    if hasattr(block, "proj_out"):
        return lambda hidden, *_, **__: (hidden,)
    shortcut = getattr(getattr(block, "spatial_res_block", block), "conv_shortcut", None)
    return lambda hidden, *_, **__: (shortcut or nn.Identity())(hidden)
