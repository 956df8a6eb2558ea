"""A custom node pack for the chunk tests: one node of each awkward kind, and a small SeedVR2."""

import asyncio
import json
import os
import time
import weakref
from pathlib import Path

import folder_paths
import torch
from comfy import model_detection, model_management
from comfy.ldm.seedvr import model, vae
from comfy.ops import disable_weight_init
from comfy_execution.graph_utils import GraphBuilder
from safetensors.torch import save_file

NODE_CLASS_MAPPINGS = {}


class Probe:
    """Of the first node API."""

    FUNCTION, CATEGORY, RETURN_TYPES = "run", "probes", ("IMAGE",)
    takes, hidden = (("image", "IMAGE"),), ()

    def __init_subclass__(cls):
        NODE_CLASS_MAPPINGS[cls.__name__] = cls

    @classmethod
    def INPUT_TYPES(cls):
        required = {name: (kind, {}) for name, kind in cls.takes}
        return {"required": required, "hidden": dict(cls.hidden)}


class Record(Probe):
    """Writes a line for each call. From the frame that the file `trap` names, it misbehaves."""

    takes = ("image", "IMAGE"), ("first", "INT")
    hidden = ("node", "UNIQUE_ID"), ("prompt", "PROMPT")
    calls, earlier = 0, None

    def run(self, image, first, node, prompt):
        base, self.calls = Path(folder_paths.base_path), self.calls + 1
        line = {
            "first": first,
            "count": len(image),
            "calls": self.calls,
            "kind": prompt[node]["class_type"],
            "seconds": time.process_time(),
            "holds_earlier": bool(self.earlier) and self.earlier() is not None,
        }
        self.earlier = weakref.ref(image)
        with (base / "record.txt").open("a") as file:
            print(json.dumps(line), file=file)
        at, action = (base / "trap").read_text().split() if (base / "trap").exists() else (0, "")
        if first >= int(at):
            image = self.spring(action, image)
        return (image,)

    @staticmethod
    def spring(action, image):
        if action == "die":
            os._exit(1)
        if action == "fail":
            raise ValueError("the trap")
        while action == "wait":
            model_management.throw_exception_if_processing_interrupted()
            time.sleep(0.01)
        return {"crop": image[:, :, 2:], "drop": image[1:]}.get(action, image)


class InvertLater(Probe):
    async def run(self, image):
        await asyncio.sleep(0.001)
        return (1 - image,)


class InvertByExpanding(Probe):
    def run(self, image):
        graph = GraphBuilder()
        inverted = graph.node("ImageInvert", image=image)
        return {"result": (inverted.out(0),), "expand": graph.finalize()}


class Fail(Probe):
    def run(self, image):
        raise ValueError("it should not have run")


class Paid(Fail):
    API_NODE = True


class Unpredictable(InvertLater):
    @classmethod
    def IS_CHANGED(cls, **_):
        return float("nan")


# ComfyUI knows SeedVR2 only at its released widths, 3 billion weights or more, so those two
# constants are narrowed. The loaders, the networks' code and the nodes are ComfyUI's own.
NARROW = {"vid_dim": 128, "heads": 1, "num_layers": 2, "mm_layers": 1, "expand_ratio": 1}
RELEASED = {"norm_eps": 1e-5, "mlp_type": "swiglu", "vid_out_norm": True, "image_model": "seedvr2"}
vae.BYTEDANCE_BLOCK_OUT_CHANNELS = (32, 32, 32, 32)
detect = model_detection.detect_unet_config
model_detection.detect_unet_config = lambda weights, prefix, **options: (
    RELEASED | NARROW
    if f"{prefix}positive_conditioning" in weights
    else detect(weights, prefix, **options)
)


def save_seeded(network, folder, name):
    generator, weights = torch.Generator().manual_seed(0), {}
    for key, like in network.state_dict().items():
        noise = torch.randn(like.shape, generator=generator)
        is_gain = like.ndim == 1 and key.endswith("weight")
        weights[key] = noise / like[0].numel() ** 0.5 if like.ndim > 1 else 0.1 * noise + is_gain
    (path := Path(folder_paths.models_dir, folder, name)).parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        save_file(weights, path)


transformer = model.NaDiT(**RELEASED, **NARROW, operations=disable_weight_init)
save_seeded(transformer, "diffusion_models", "seedvr2_3b_int8_convrot.safetensors")
save_seeded(vae.VideoAutoencoderKLWrapper(), "vae", "seedvr2_ema_vae_fp16.safetensors")
