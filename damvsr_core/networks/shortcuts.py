"""Arithmetic that can be left out of a trained network without changing what it computes."""

import re
from collections.abc import Mapping

import torch
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn

from .attention import OneTokenAttention, SpatialAttention

_UNUSED = re.compile(r"transformer_blocks\.\d+\.(norm2|attn2\.to_[qk])\.")
_TAPS_OF_DOUBLED_PIXELS = ((0, 0, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0))


def take_shortcuts(network: nn.Module) -> None:
    """Change an empty network, so that it takes the weights that `shortened` gives."""
    for module in list(network.modules()):
        if isinstance(module, Upsample2D):
            module.conv = nn.ConvTranspose2d(module.channels, module.out_channels, 4, 2, 1)
            module.use_conv_transpose = True
        elif (cross_attention := getattr(module, "attn2", None)) is not None:
            module.norm2 = cross_attention.to_q = cross_attention.to_k = nn.Identity()
            cross_attention.set_processor(OneTokenAttention())
        if isinstance(module, BasicTransformerBlock):
            module.attn1.set_processor(SpatialAttention())  # type: ignore[arg-type]


def shortened(tensors: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    return {
        key: (_folded(value) if key.endswith("upsamplers.0.conv.weight") else value).to(dtype)
        for key, value in tensors.items()
        if not _UNUSED.search(key)
    }


def _folded(kernel: Tensor) -> Tensor:
    """Doubling each pixel and then a 3x3 convolution is one transposed 4x4 convolution."""
    taps = torch.tensor(_TAPS_OF_DOUBLED_PIXELS, device=kernel.device).float()
    return torch.einsum("ya,oiab,xb->ioyx", taps, kernel.float(), taps).contiguous()
