"""Processor time per frame, for the bundled models and any image upscalers, taken in turn.

    OMP_NUM_THREADS=1 python benchmarks/speed.py CLIP [--upscalers FILE ...]

The clip is downscaled x4 and played to and fro for 112 frames, so the bundled models' times
include the overlaps of windows. Each upscaler is timed for about a second.
"""

import argparse
import time
from collections import defaultdict, deque
from itertools import product
from pathlib import Path

import torch
from rivals import Method, bicubic, image_upscaler
from torch import Tensor

from damvsr import Video, read_video, upscale
from damvsr.video_core.ops.blur import reflected
from damvsr.video_core.ops.downscale import downscale, to_8_bits
from damvsr.video_core.runtime.choices import BUNDLED_MODELS, DEFAULT_STEADINESS, Bundled, Precision
from damvsr.video_core.runtime.precision import dtype_for

FRAMES = 112


def streamed(model: Bundled | Path, scale: int, precision: Precision, **settings: float) -> Method:
    """Like the upscalers here, it lets go of each result."""

    def method(clip: Tensor) -> Tensor:
        video = Video.from_batch(clip.permute(0, 2, 3, 1))
        result = upscale(video, scale, model=model, precision=precision, **settings)
        return deque(result.frames(), maxlen=1)[0]

    return method


def per_frame(method: Method, clips: list[Tensor]) -> float:
    began, frames = time.process_time(), 0
    for clip in clips:
        method(clip)
        frames += len(clip)
        if time.process_time() - began > 1:
            break
    return 1000 * (time.process_time() - began) / frames


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--upscalers", type=Path, nargs="*", default=[])
    parser.add_argument("--steadied", type=Path, nargs="*", default=[], help="through upscale")
    parser.add_argument("--models", nargs="+", choices=BUNDLED_MODELS, default=BUNDLED_MODELS)
    parser.add_argument("--scales", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    truth = read_video(arguments.clip, deinterlace="off").to_batch().permute(0, 3, 1, 2)
    small = to_8_bits(downscale(truth, 4))
    small = small[reflected(torch.arange(FRAMES), len(small))].contiguous()
    frames = list(small.split(1))
    trials = {("bicubic", "fp32"): (bicubic(4), frames)}
    has_bf16 = dtype_for("auto", torch.device("cpu"), torch.bfloat16) == torch.bfloat16
    for precision in ("fp32", "bf16")[: 1 + has_bf16]:
        for model, scale in product(arguments.models, arguments.scales):
            trials[f"{model} x{scale}", precision] = streamed(model, scale, precision), [small]
        for path in arguments.upscalers:
            trials[path.stem, precision] = image_upscaler(path, precision == "bf16"), frames
    for path, steadiness in product(arguments.steadied, (0, DEFAULT_STEADINESS)):
        method = streamed(path, 4, "fp32", steadiness=steadiness)
        trials[f"{path.stem}, steadiness {steadiness}", "fp32"] = method, [small]
    times = defaultdict(list)
    for _ in range(arguments.rounds):
        for name, trial in trials.items():
            times[name].append(per_frame(*trial))
    print(f"| {len(small)} frames of {small.shape[3]}x{small.shape[2]} | | ms per frame |")
    for (name, precision), each in times.items():
        print(f"| {name} | {precision} | {min(each):.0f} |")


if __name__ == "__main__":
    main()
