"""Propagated keyframes against running an image upscaler on every frame.

    python benchmarks/propagation.py VID4_FOLDER UPSCALER ... [--cache FOLDER] [--precision fp32]

The upscaler runs once on each frame. Propagation takes its keyframes from that run, and is charged
the processor time that they took in it.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch
from rivals import bicubic
from torch import Tensor

from damvsr import Host, Video, read_video, upscale
from damvsr.damvsr_core.keyframes.plan import plan_keyframes
from damvsr.damvsr_core.keyframes.references import make_references
from damvsr.damvsr_core.propagation.propagate import propagate_over
from damvsr.damvsr_core.upscalers.single_image import load_upscaler
from damvsr.video_core.metrics.fidelity import psnr, to_luma
from damvsr.video_core.metrics.steadiness import Motion
from damvsr.video_core.ops.downscale import downscale, to_8_bits
from damvsr.video_core.ops.flow import LucasKanade

SCALE = 4
HOST = Host("cpu")


@dataclass
class Clip:
    truth: Tensor
    small: Video
    motions: list[Motion]

    @classmethod
    def read(cls, path: Path) -> "Clip":
        truth = read_video(path, deinterlace="off").to_batch().permute(0, 3, 1, 2).contiguous()
        small = Video.from_batch(to_8_bits(downscale(truth, SCALE)).permute(0, 2, 3, 1))
        return cls(truth, small, [Motion.between(*two, LucasKanade()) for two in pairwise(truth)])

    def scores(self, result: Tensor) -> tuple[float, float, float]:
        """PSNR, flicker, and the energy that downscaling loses midway between keyframes."""
        result = to_8_bits(result).contiguous()
        keyframes = plan_keyframes(self.small, SCALE).indices
        midway = torch.stack([to_luma(result[(a + b) // 2]) for a, b in pairwise(keyframes)])
        errors = pairwise(result - self.truth)
        return (
            fmean(psnr(*two, luma=True) for two in zip(result, self.truth, strict=True)),
            fmean(motion.error(*two) for motion, two in zip(self.motions, errors, strict=True)),
            float((midway - bicubic(SCALE)(downscale(midway, SCALE))).square().mean()),
        )


def every_frame(upscaler: Path, video: Video, kept: Path) -> tuple[Tensor, list[float]]:
    """The upscaler's frames in 8 bits, and the seconds that each took."""
    if not kept.exists():
        model, frames, seconds = load_upscaler(upscaler), [], []
        for index, frame in enumerate(video.frames()):
            began = time.process_time()
            picture = model.enhance(index, frame.contiguous(), HOST)
            seconds.append(time.process_time() - began)
            frames.append((picture.clamp(0, 1) * 255).round().byte())
        kept.parent.mkdir(parents=True, exist_ok=True)
        torch.save((torch.stack(frames), seconds), kept)
    frames, seconds = torch.load(kept)
    return frames / 255, seconds


def timed(video: Video) -> tuple[Video, float]:
    began = time.process_time()
    return video.computed(HOST), time.process_time() - began


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("upscalers", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, default="build/every_frame")
    parser.add_argument("--precision", default="auto", help="of the EAVSR base")
    arguments = parser.parse_args()
    rows: dict[tuple[str, str], list[tuple[float, ...]]] = defaultdict(list)
    count = 0
    for path in sorted(arguments.clips.iterdir()):
        clip = Clip.read(path)
        plan, count = plan_keyframes(clip.small, SCALE), count + len(clip.small)
        upscaled = upscale(
            clip.small, SCALE, model="faithful", precision=arguments.precision, host=HOST
        )
        bases = {"EAVSR": timed(upscaled), "bicubic": (None, 0.0)}
        for upscaler in arguments.upscalers:
            kept = arguments.cache / f"{upscaler.stem}-{path.stem}.pt"
            frames, seconds = every_frame(upscaler, clip.small, kept)
            rows[upscaler.stem, "every frame"].append((*clip.scores(frames), sum(seconds), 0, 0))
            references = make_references(
                plan, {n: frames[n].permute(1, 2, 0) for n in plan.indices}
            )
            drawing = sum(seconds[n] for n in plan.indices)
            for name, (base, beneath) in bases.items():
                result, carrying = timed(propagate_over(references, base, host=HOST))
                scores = clip.scores(torch.stack(list(result.frames())))
                rows[upscaler.stem, f"over {name}"].append((*scores, drawing, beneath, carrying))

    print("| | PSNR | flicker | detail | ms: upscaler + base + propagation | speed-up | by clip |")
    for (upscaler, method), row in rows.items():
        ours, theirs = torch.tensor(row), torch.tensor(rows[upscaler, "every frame"])
        ours[:, 2] /= theirs[:, 2]
        fidelity, flicker, detail = ours[:, :3].mean(0)
        times = " + ".join(f"{1000 * part / count:.0f}" for part in ours[:, 3:].sum(0))
        clips = ", ".join("{:.2f} / {:.2f} / {:.0%}".format(*each) for each in ours[:, :3])
        print(
            f"| {upscaler}, {method} | {fidelity:.2f} | {flicker:.3f} | {detail:.0%} | {times} "
            f"| {theirs[:, 3:].sum() / ours[:, 3:].sum():.1f} | {clips} |"
        )


if __name__ == "__main__":
    main()
