"""Score the bundled models on clips with a ground truth, beside bicubic and any image upscalers.

    python benchmarks/quality.py VID4_FOLDER [--scale 4] [--upscalers FILE ...]

Each clip is downscaled by MATLAB's bicubic and rounded to 8 bits, perhaps compressed or given
noise, upscaled, and rounded again. Scores are averaged over frames and then over clips.
"""

import argparse
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch
from rivals import CONDITIONS, Method, bicubic, image_upscaler, ours, remembered
from torch import Tensor

from damvsr import load_model, read_video
from damvsr.video_core.metrics.fidelity import psnr
from damvsr.video_core.metrics.steadiness import Motion
from damvsr.video_core.ops.downscale import downscale, to_8_bits
from damvsr.video_core.ops.flow import LucasKanade
from damvsr.video_core.runtime.choices import BUNDLED_MODELS


def methods(arguments: argparse.Namespace) -> dict[str, Method]:
    found = {"bicubic": bicubic(arguments.scale)}
    found |= {name: ours(arguments.scale, name) for name in BUNDLED_MODELS}
    if arguments.model:
        found[arguments.model.stem] = ours(arguments.scale, load_model(arguments.model))
    for path in [*arguments.upscalers, *arguments.bf16_upscalers]:
        in_bf16 = path in arguments.bf16_upscalers
        method = image_upscaler(path, in_bf16)
        found[path.stem] = remembered(method, arguments.cache, path.read_bytes(), in_bf16)
    return found


def warping_error(clip: Tensor, motions: list[Motion]) -> float:
    return fmean(m.error(*frames) for m, frames in zip(motions, pairwise(clip), strict=True))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("clips", type=Path)
    add("--scale", type=int, default=4)
    add("--model", type=Path)
    add("--upscalers", type=Path, nargs="*", default=[], help="files that spandrel loads")
    add("--bf16-upscalers", type=Path, nargs="*", default=[], help="more, too slow in float32")
    add("--cache", type=Path, default="build/upscaled", help="where the upscalers' results stay")
    add("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    arguments = parser.parse_args()
    methods_by_name, of_truth = methods(arguments), []
    scores: dict[tuple[str, str], list[tuple[float, ...]]] = defaultdict(list)
    for path in sorted(arguments.clips.iterdir()):
        truth = read_video(path, deinterlace="off").to_batch().permute(0, 3, 1, 2)
        small = to_8_bits(downscale(truth, arguments.scale)).contiguous()
        truth = truth.contiguous()
        motions = [Motion.between(*frames, LucasKanade()) for frames in pairwise(truth)]
        of_truth.append(warping_error(truth, motions))
        for condition in arguments.conditions:
            given = CONDITIONS[condition](small)
            for name, method in methods_by_name.items():
                result = to_8_bits(method(given)).contiguous()
                fidelity = fmean(psnr(*pair, luma=True) for pair in zip(result, truth, strict=True))
                errors = (warping_error(clip, motions) for clip in (result - truth, result))
                scores[name, condition].append((fidelity, *errors))

    print(f"| PSNR / flicker / E_warp | {' | '.join(arguments.conditions)} |")
    for name in methods_by_name:
        means = (map(fmean, zip(*scores[name, each], strict=True)) for each in arguments.conditions)
        print(f"| {name} |", *(" / ".join(f"{x:.2f}" for x in mean) + " |" for mean in means))
    print(f"E_warp of the truth: {fmean(of_truth):.2f}")


if __name__ == "__main__":
    main()
