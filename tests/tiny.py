"""DAM-VSR's networks at the goldens' small size, filled by the formula behind the goldens."""

import gzip
import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

DATA = Path(__file__).parent / "data" / "damvsr"
SVD, DAM_VSR, DEPTH = (
    "stable-video-diffusion-img2vid",
    "DAM-VSR",
    "temporal-controlnet-depth-svd-v1",
)
UPSCALER = "Real-ESRGAN_repackaged/RealESRGAN_x4plus.safetensors"
REALESR_GENERAL = "Real-ESRGAN/realesr-general-x4v3.pth"


@cache
def manifest(size):
    return json.loads(gzip.decompress((DATA / f"manifest_{size}.json.gz").read_bytes()))


def config(component, size="tiny"):
    return json.loads((DATA / f"config_{size}.json").read_text())[component]


def filled(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    noise = torch.as_tensor(np.asarray(rng.standard_normal(shape), np.float32))
    if len(shape) > 1:
        return noise / math.sqrt(math.prod(shape[1:]))
    return 0.1 * noise + name.endswith("weight")


@cache
def weights(component, salt=""):
    shapes = manifest("tiny")[component]
    return {key: filled(f"{salt}{component}/{key}", shape) for key, shape in shapes.items()}


def save_folder(folder, component, tensors=None, name="diffusion_pytorch_model", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**config(component), **changes}))
    save_file(tensors or weights(component), folder / f"{name}.safetensors")
    return folder


def publish(models):
    """Every model in the place and the form of its release. Tiles are about 96x96."""
    svd, ours = models / SVD, models / DAM_VSR
    save_folder(svd / "unet", "unet", name="diffusion_pytorch_model.fp16", sample_size=12)
    save_folder(svd / "vae", "vae")
    save_folder(svd / "image_encoder", "image_encoder", name="model")
    save_folder(ours / "controlnet", "controlnet")
    save_folder(ours / "unet" / "unet", "unet", weights("unet") | weights("unet_backward"))
    (ours / "lora").mkdir()
    with (ours / "lora" / "vae-decoder.safetensors").open("wb") as file:
        torch.save(weights("vae_lora"), file)  # a pickle, despite its name
    save_folder(models / DEPTH / "controlnet", "controlnet", weights("controlnet", "depth "))
    save_upscaler(models / UPSCALER)
    save_upscaler(models / REALESR_GENERAL)
    return models


def save_upscaler(path, scale=4):
    """A real, small Real-ESRGAN compact network."""
    from spandrel.architectures.Compact import Compact

    shapes = Compact(num_feat=8, num_conv=2, upscale=scale).state_dict()
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: 0.5 * filled(key, value.shape) for key, value in shapes.items()}, path)
    return path
