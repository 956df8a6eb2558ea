"""Stability's own `svd.safetensors`, under diffusers' names."""

import re
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from .architectures import Kind
from .checkpoints import SvdCheckpoint, empty, read_tensors, stated_config

Rules = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]
"""Applied in order to a diffusers key, they give the file's."""

RESNET_RULES: Rules = (
    ("spatial_res_block.", ""),
    ("temporal_res_block", "time_stack"),
    ("norm1", "in_layers.0"),
    ("conv1", "in_layers.2"),
    ("time_emb_proj", "emb_layers.1"),
    ("norm2", "out_layers.0"),
    ("conv2", "out_layers.3"),
)
_VAE_ATTENTION: Rules = (
    ("mid_block.attentions.0", "mid.attn_1"),
    ("group_norm", "norm"),
    ("to_out.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
)
VAE_RULES: Rules = (
    *_VAE_ATTENTION,
    (r"mid_block.resnets.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"down_blocks.(\d)", r"down.\1"),
    (r"up_blocks.(\d)", lambda m: f"up.{3 - int(m[1])}"),
    ("resnets", "block"),
    ("samplers.0", "sample"),
    ("conv_shortcut", "nin_shortcut"),
    ("conv_norm_out", "norm_out"),
    ("time_conv_out", "conv_out.time_mix_conv"),
    ("time_mixer.", ""),
    ("spatial_res_block.", ""),
    (r"temporal_res_block.*", lambda m: renamed(m[0], RESNET_RULES)),
)
_SVD_VAE: Rules = (
    *VAE_RULES,
    # The encoder that conditions the UNet is the one with a quant_conv.
    ("^(encoder|quant_conv)", r"conditioner.embedders.3.encoder.\1"),
    ("^decoder", "first_stage_model.decoder"),
)
_CLIP: Rules = (
    ("^vision_model.(embeddings.)?", ""),
    ("patch_embedding", "conv1"),
    ("position_embedding.weight", "positional_embedding"),
    ("pre_layrnorm", "ln_pre"),
    ("post_layernorm", "ln_post"),
    ("encoder.layers", "transformer.resblocks"),
    ("layer_norm", "ln_"),
    ("fc1", "c_fc"),
    ("fc2", "c_proj"),
    (r"self_attn.[qkv]_proj.", "attn.in_proj_"),
    ("self_attn", "attn"),
    ("visual_projection.weight", "proj"),
    ("^", "conditioner.embedders.0.open_clip.model.visual."),
)


def _unet_rules(layers: int) -> Rules:
    def place(match: re.Match[str]) -> str:
        side, level, what, index = match[1], int(match[2]), match[3], int(match[4])
        first = level * (layers + 1) + (side == "down")
        blocks = "input_blocks" if side == "down" else "output_blocks"
        if what == "downsamplers":
            return f"{blocks}.{first + layers}.0.op"
        if what == "upsamplers":  # the first level has no attention before it
            return f"{blocks}.{first + layers}.{2 if level else 1}.conv"
        return f"{blocks}.{first + index}.{int(what == 'attentions')}"

    return (
        (r"resnets.*", lambda m: renamed(m[0], RESNET_RULES)),
        ("conv_shortcut", "skip_connection"),
        (r"^(down|up)_blocks\.(\d)\.(\w+)\.(\d)(\.conv\b)?", place),
        (r"mid_block.resnets.(\d)", lambda m: f"middle_block.{2 * int(m[1])}"),
        ("mid_block.attentions.0", "middle_block.1"),
        ("temporal_transformer_blocks", "time_stack"),
        (r"linear_(\d)", lambda m: str(2 * int(m[1]) - 2)),
        ("^time_embedding", "time_embed"),
        ("^add_embedding", "label_emb.0"),
        ("^conv_in", "input_blocks.0.0"),
        ("^conv_norm_out", "out.0"),
        ("^conv_out", "out.2"),
        ("^", "model.diffusion_model."),
    )


def renamed(key: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key, count=1)
    return key


def read_single_file(path: Path) -> list[SvdCheckpoint]:
    """The UNet, the VAE and the image encoder. Raises ValueError, saying why."""
    stored = read_tensors(path)
    kinds: tuple[Kind, ...] = ("unet", "vae", "image_encoder")
    parts = []
    for kind in kinds:
        config = stated_config(kind, path)
        rules = {"vae": _SVD_VAE, "image_encoder": _CLIP}.get(kind)
        rules = rules or _unet_rules(config["layers_per_block"])
        names = {key: renamed(key, rules) for key in empty(kind, config).state_dict()}
        if missing := [name for name in names.values() if name not in stored]:
            raise ValueError(f"it lacks '{missing[0]}'")
        # The file also holds a second VAE and CLIP's text side, which SVD never runs.
        unet = {name for name in stored if kind == "unet" and name.startswith("model.diffusion_")}
        if extra := sorted(unet.difference(names.values())):
            raise ValueError(f"'{extra[0]}' is left over")
        tensors = {key: _reshaped(key, stored[name]) for key, name in names.items()}
        parts.append(SvdCheckpoint(kind, config, tensors))
    return parts


def _reshaped(key: str, value: Tensor) -> Tensor:
    if found := re.search(r"self_attn\.([qkv])_proj", key):
        return value.tensor_split(3)["qkv".index(found[1])]
    if key == "visual_projection.weight":
        return value.t().contiguous()
    return value.flatten(1) if ".attentions." in key and value.ndim == 4 else value
