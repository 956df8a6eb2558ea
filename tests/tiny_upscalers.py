"""The image upscalers at the goldens' small size, in the paths and formats of their releases."""

import gzip
import json

import tiny
import torch
from safetensors.torch import save_file

DATA = tiny.DATA.with_name("upscalers")
MANIFESTS = json.loads(gzip.decompress((DATA / "manifests.json.gz").read_bytes()))
FILES = {
    "predictor": "InvSR/noise_predictor_sd_turbo_v5.pth",
    "unet": "sd-turbo/unet/diffusion_pytorch_model.fp16.safetensors",
    "vae": "sd-turbo/vae/diffusion_pytorch_model.fp16.safetensors",
    "text_encoder": "sd-turbo/text_encoder/model.fp16.safetensors",
    "resshift_unet": "DAM-VSR/resshift_realsrx4_s4_v3.pth",
    "resshift_autoencoder": "DAM-VSR/autoencoder_vq_f4.pth",
}


def publish(models):
    for network, name in FILES.items():
        shapes, path = MANIFESTS["tiny"][network], models / name
        path.parent.mkdir(parents=True, exist_ok=True)
        save = torch.save if path.suffix == ".pth" else save_file
        save({key: tiny.filled(f"{network}/{key}", shape) for key, shape in shapes.items()}, path)
    tiny.save_upscaler(models / tiny.UPSCALER)
    return models
