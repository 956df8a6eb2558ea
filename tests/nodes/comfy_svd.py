"""Run by ComfyUI's Python: saves a small svd.safetensors from ComfyUI's own SVD networks, which
keep Stability's names, and what those networks compute. Arguments: ComfyUI, the two files."""

import json
import sys

import torch
from safetensors.torch import save_file

sys.path.insert(0, sys.argv[1])

from comfy.cli_args import args

args.cpu = True

from comfy.clip_vision import convert_to_transformers  # noqa: E402
from comfy.ldm.modules.diffusionmodules.model import Encoder  # noqa: E402
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel  # noqa: E402
from comfy.ldm.modules.diffusionmodules.util import timestep_embedding  # noqa: E402
from comfy.ldm.modules.temporal_ae import VideoDecoder  # noqa: E402

torch.manual_seed(0)
torch.set_grad_enabled(False)
CLIP = "conditioner.embedders.0.open_clip.model.visual."
VAE = {
    "z_channels": 4,
    "resolution": 64,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 32,
    "ch_mult": [1, 2, 2, 2],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}
networks = {
    "model.diffusion_model.": UNetModel(
        image_size=8,
        in_channels=8,
        out_channels=4,
        model_channels=32,
        channel_mult=[1, 2, 3, 3],
        num_res_blocks=2,
        num_head_channels=16,
        num_classes="sequential",
        adm_in_channels=24,
        context_dim=24,
        legacy=False,
        transformer_depth=[1] * 6 + [0] * 2,
        transformer_depth_middle=1,
        transformer_depth_output=[1] * 9 + [0] * 3,
        use_spatial_transformer=True,
        use_linear_in_transformer=True,
        use_temporal_resblock=True,
        use_temporal_attention=True,
        use_spatial_context=True,
        extra_ff_mix_layer=True,
        merge_strategy="learned_with_images",
        video_kernel_size=[3, 1, 1],
    ),
    "conditioner.embedders.3.encoder.encoder.": Encoder(double_z=True, **VAE),
    "conditioner.embedders.3.encoder.quant_conv.": torch.nn.Conv2d(8, 8, 1),
    "first_stage_model.decoder.": VideoDecoder(video_kernel_size=[3, 1, 1], alpha=0.0, **VAE),
}
stored = {}
for prefix, network in networks.items():
    for key, value in network.state_dict().items():
        spread = value[0].numel() ** -0.5 if value.ndim > 1 else 0.3
        value.normal_(value.ndim == 1 and key.endswith("weight"), spread)
        stored[prefix + key] = value

layer = {"attn.in_proj_": (96, 32), "attn.out_proj.": (32, 32), "ln_1.": (32,), "ln_2.": (32,)}
layer |= {"mlp.c_fc.": (64, 32), "mlp.c_proj.": (32, 64)}
affine = {f"transformer.resblocks.{n}.{name}": layer[name] for n in (0, 1) for name in layer}
affine |= {"ln_pre.": (32,), "ln_post.": (32,)}
shapes = {"class_embedding": (32,), "conv1.weight": (32, 3, 32, 32), "proj": (32, 24)}
shapes |= {"positional_embedding": (50, 32)}
for name, shape in affine.items():
    shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
clip = {CLIP + key: torch.randn(shape) for key, shape in shapes.items()}
unused = {"conditioner.embedders.0.open_clip.model.logit_scale": torch.ones(())}
save_file(stored | clip | unused, sys.argv[2], json.loads(sys.stdin.read()))

unet, encoder, quantiser, decoder = networks.values()
sample, context, pixels = torch.randn(3, 8, 8, 8), torch.randn(1, 1, 24), torch.randn(1, 3, 32, 32)
ids = timestep_embedding(torch.tensor([6, 127, 0.02]), 8).view(1, 24).expand(3, -1)
results = {
    "sample": sample,
    "context": context,
    "pixels": pixels,
    "velocity": unet(
        sample, torch.full((3,), 0.5), context.expand(3, -1, -1), ids, num_video_frames=3
    ),
    "encoded": quantiser(encoder(pixels))[:, :4],
    "decoded": decoder(sample[:2, :4]),
    **convert_to_transformers(clip, CLIP),
}
save_file({key: value.contiguous().clone() for key, value in results.items()}, sys.argv[3])
