"""The inputs that every method is given, and the image upscalers that the models are set beside."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from spandrel import ModelLoader
from torch import Tensor
from torch.nn import functional as F

from damvsr import Video, upscale
from damvsr.video_core.models.video_model import VideoModel
from damvsr.video_core.ops.downscale import to_8_bits
from damvsr.video_core.runtime.choices import Bundled
from damvsr.video_core.runtime.fingerprint import fingerprint
from damvsr.video_core.runtime.weights import read_weights, write_weights
from damvsr.video_core.training.codecs import compress

Method = Callable[[Tensor], Tensor]
"""From one clip (T, 3, H, W) to another."""


def noisy(clip: Tensor) -> Tensor:
    noise = torch.randn(clip.shape, generator=torch.Generator().manual_seed(0))
    return to_8_bits(clip + noise * 10 / 255)


CONDITIONS: dict[str, Method] = {
    "clean": lambda clip: clip,
    **{f"CRF {crf}": partial(compress, crf=crf, preset="medium") for crf in (23, 28, 33)},
    "noise": noisy,
}


def frame_by_frame(method: Method) -> Method:
    return lambda clip: torch.cat([method(frame[None].contiguous()) for frame in clip])


def bicubic(scale: int) -> Method:
    return partial(F.interpolate, scale_factor=scale, mode="bicubic", antialias=True)


def ours(scale: int, model: VideoModel | Bundled = "default") -> Method:
    def method(clip: Tensor) -> Tensor:
        video = Video.from_batch(clip.permute(0, 2, 3, 1))
        return upscale(video, scale, model=model).to_batch().permute(0, 3, 1, 2)

    return method


def image_upscaler(path: Path, in_bf16: bool) -> Method:
    model = ModelLoader().load_from_file(path).eval()
    return frame_by_frame(torch.autocast("cpu", torch.bfloat16, enabled=in_bf16)(model))


def remembered(method: Method, cache: Path, weights: bytes, in_bf16: bool) -> Method:
    """Results are kept in 8 bits, under a hash of the weights and the input."""
    cache.mkdir(parents=True, exist_ok=True)
    identity = hashlib.sha256(weights).hexdigest(), in_bf16

    def recall(clip: Tensor) -> Tensor:
        path = cache / f"{fingerprint(identity, clip)}.safetensors"
        if not path.exists():
            write_weights(
                {"result": method(clip).float().clamp(0, 1).mul(255).round().byte()}, path
            )
        return read_weights(path)["result"] / 255

    return recall
