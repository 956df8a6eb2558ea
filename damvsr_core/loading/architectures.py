"""The released networks' shapes, and empty networks of those or of other shapes."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from diffusers import AutoencoderKLTemporalDecoder, UNetSpatioTemporalConditionModel
from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

from ..networks.controlnet import VideoControlNet

Kind = Literal["unet", "controlnet", "vae", "image_encoder"]
Config = dict[str, Any]

_UNET: Config = {
    "sample_size": 96,
    "block_out_channels": [320, 640, 1280, 1280],
    "layers_per_block": 2,
    # diffusers' default has 10 heads in the third block: it loads without a word, and is wrong.
    "num_attention_heads": [5, 10, 20, 20],
    "cross_attention_dim": 1024,
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 768,
}
RELEASED: dict[Kind, Config] = {
    "unet": _UNET,
    "controlnet": {**_UNET, "conditioning_embedding_out_channels": [16, 32, 96, 256]},
    "vae": {"block_out_channels": [128, 256, 512, 512], "layers_per_block": 2},
    "image_encoder": {
        "hidden_size": 1280,
        "intermediate_size": 5120,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "image_size": 224,
        "patch_size": 14,
        "projection_dim": 1024,
    },
}
_LIMITS = {"layers_per_block": 8, "num_hidden_layers": 128, "sample_size": 512}


def config_from(kind: Kind, stated: object) -> Config:
    """Only sizes are taken from a file, and only sane ones. Raises ValueError, saying why."""
    if not isinstance(stated, Mapping):
        raise ValueError("its configuration is not a table of settings")
    config = {}
    for key, released in RELEASED[kind].items():
        value = config[key] = released if stated.get(key) is None else stated[key]
        numbers = value if isinstance(value, list) and len(value) == 4 else [value]
        if type(value) is not type(released) or not all(
            isinstance(n, int) and 0 < n <= _LIMITS.get(key, 1 << 16) for n in numbers
        ):
            raise ValueError(f"its configuration's {key} is not like SVD's {released}")
    return config


def build(kind: Kind, config: Config) -> Any:
    """With random weights, or none under `torch.device("meta")`."""
    if kind == "unet":
        return UNetSpatioTemporalConditionModel(**config)
    if kind == "controlnet":
        return VideoControlNet(**config)
    if kind == "vae":
        return AutoencoderKLTemporalDecoder(down_block_types=("DownEncoderBlock2D",) * 4, **config)
    clip = CLIPVisionModelWithProjection(CLIPVisionConfig(hidden_act="gelu", **config))
    # The one buffer that no file holds must not be left on the meta device.
    embeddings = clip.vision_model.embeddings
    embeddings.position_ids = torch.arange(embeddings.num_positions, device="cpu")[None]
    return clip
