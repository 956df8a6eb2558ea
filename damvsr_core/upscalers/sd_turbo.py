"""SD-Turbo's networks and noise levels. It has the architecture of Stable Diffusion 2.1."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel

from ...video_core.runtime.errors import DamvsrError
from ..loading.checkpoints import Checkpoint
from .checkpoints import Layout, Sizes

HEAD_WIDTH = 64
CONTEXT_LENGTH = 77
START, END, PADDING = 49406, 49407, 0
"""Stable Diffusion 1 pads with END; version 2 does not."""
_TO_CONTEXT = "mid_block.attentions.0.transformer_blocks.0.attn2.to_k"
_TEXT_NORM = "final_layer_norm"


def _heads(width: int) -> int:
    return max(width // HEAD_WIDTH, 1)


def _unet(sizes: Sizes) -> Any:
    widths = sizes.widths("down_blocks.{}.resnets.0.conv1", 4)
    return UNet2DConditionModel(
        block_out_channels=widths,
        layers_per_block=sizes.count("down_blocks.0.resnets"),
        attention_head_dim=[_heads(width) for width in widths],  # diffusers' name for their number
        cross_attention_dim=sizes.width(_TO_CONTEXT, 1),
        use_linear_projection=True,
    )


def _vae(sizes: Sizes) -> Any:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=sizes.widths("encoder.down_blocks.{}.resnets.0.conv1", 4),
        layers_per_block=sizes.count("encoder.down_blocks.0.resnets"),
    )


def _text_encoder(sizes: Sizes) -> Any:
    return CLIPTextModel(
        CLIPTextConfig(
            hidden_size=sizes.width(_TEXT_NORM),
            intermediate_size=sizes.width("encoder.layers.0.mlp.fc1"),
            num_hidden_layers=sizes.count("encoder.layers"),
            num_attention_heads=_heads(sizes.width(_TEXT_NORM)),
            hidden_act="gelu",
        )
    )


LAYOUTS = {
    "unet": Layout("SD-Turbo's UNet", _unet),
    "vae": Layout("SD-Turbo's VAE", _vae),
    "text_encoder": Layout("SD-Turbo's text encoder", _text_encoder),
}


def read(folder: Path) -> tuple[Checkpoint, Checkpoint, Checkpoint]:
    unet, vae, text_encoder = (layout.read(folder / name) for name, layout in LAYOUTS.items())
    if Sizes(unet.tensors).width(_TO_CONTEXT, 1) != Sizes(text_encoder.tensors).width(_TEXT_NORM):
        raise DamvsrError(f"'{folder}' is not SD-Turbo: its text encoder does not fit its UNet.")
    return unet, vae, text_encoder


def embedded(tokens: Sequence[int], text_encoder: Checkpoint) -> Tensor:
    """(1, 77, D). One short pass, so the encoder stays on the CPU and is not kept."""
    padded = [START, *tokens, END, *[PADDING] * CONTEXT_LENGTH][:CONTEXT_LENGTH]
    positions = torch.arange(CONTEXT_LENGTH)[None]  # no file fills the network's own table
    network = text_encoder.network(torch.float32)
    return network(torch.tensor([padded]), position_ids=positions).last_hidden_state


def sigma_at(timestep: int) -> float:
    """Noise over signal, in Stable Diffusion's schedule."""
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
    return float(1 / (1 - betas[: timestep + 1]).prod() - 1) ** 0.5
