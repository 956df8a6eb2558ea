"""Run by ComfyUI's Python: saves a seeded Depth Anything 3. Arguments: ComfyUI, the file."""

import sys

import torch
from safetensors.torch import save_file

sys.path.insert(0, sys.argv[1])

from comfy.cli_args import args

args.cpu = True

from comfy.ldm.depth_anything_3.model import DepthAnything3Net  # noqa: E402
from comfy.ops import disable_weight_init  # noqa: E402

torch.manual_seed(0)
head = {"head_dim_in": 384, "head_features": 16, "head_out_channels": [8] * 4}
shapes = DepthAnything3Net("vits", operations=disable_weight_init, **head).state_dict()
weights = {
    key: torch.randn(like.shape) * 0.03 + (like.ndim == 1 and key.endswith("weight"))
    for key, like in shapes.items()
}
save_file(weights, sys.argv[2])
