"""The official checkpoint's keys and shapes, filled by the formula behind the goldens."""

import gzip
import json
import math
import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

DATA = Path(__file__).parent / "data" / "eavsr"
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def noise(name, shape):
    values = np.random.RandomState(zlib.crc32(f"eavsr/{name}".encode())).standard_normal(shape)
    return torch.from_numpy(values.astype(np.float32))


@cache
def official_weights(scale):
    manifest = json.loads(gzip.decompress((DATA / f"manifest_x{scale}.json.gz").read_bytes()))
    rules = json.loads((DATA / "weights.json").read_text())

    def tensor(key, shape):
        if key in manifest["buffers"]:
            return torch.tensor(manifest["buffers"][key]).view(shape)
        if key.endswith("bias"):
            return noise(key, shape) * rules["bias_scale"]
        gains = (rule["gain"] for rule in rules["gain_rules"] if re.search(rule["regex"], key))
        return noise(key, shape) * (next(gains, 1) / math.sqrt(math.prod(shape[1:])))

    return {key: tensor(key, shape) for key, shape in manifest["shapes"].items()}


def basicvsr_shapes(name):
    path = DATA.parent / "basicvsr" / "manifests.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))[name]


def basicvsr_weights(name):
    def tensor(key, shape):
        if key.endswith(("mean", "std")):
            return torch.tensor(IMAGENET[key.endswith("std")]).view(shape)
        gain = 0.02 if key.endswith("bias") else 0.2 if ".conv2." in key else 0.8
        return noise(key, shape) * gain / math.sqrt(math.prod(shape[1:]))

    return {key: tensor(key, shape) for key, shape in basicvsr_shapes(name).items()}


def compact_file(scale):
    """A model that 0.3.0 bundled, which stands for the checkpoints that users trained from it."""
    return DATA.parent / "0.3.0" / f"compact_x{scale}.safetensors"
