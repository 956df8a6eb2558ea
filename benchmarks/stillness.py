"""Upscale one frame held for a long time, and see how far the result moves.

    python benchmarks/stillness.py CLIP [--frames 1000] [--scale 4]

The picture is the middle of the clip's first frame. Differences are in 8-bit levels.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch

from damvsr import Video, read_video, upscale
from damvsr.video_core.metrics.fidelity import psnr
from damvsr.video_core.ops.downscale import downscale, to_8_bits

SIDE = 256


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--scale", type=int, default=4)
    arguments = parser.parse_args()
    (whole,) = islice(read_video(arguments.clip, deinterlace="off").frames(), 1)
    top, left = ((side - SIDE) // 2 for side in whole.shape[1:])
    truth = whole[:3, top : top + SIDE, left : left + SIDE]
    small = to_8_bits(downscale(truth[None], arguments.scale)).permute(0, 2, 3, 1)
    held = Video.from_batch(small.expand(arguments.frames, -1, -1, -1))
    scores, steps, strays = [], [], []
    frames = upscale(held, arguments.scale).frames()
    first = previous = next(frames)
    for frame in frames:
        scores.append(psnr(frame, truth, luma=True))
        steps.append(255 * float((frame - previous).square().mean().sqrt()))
        strays.append(255 * float((frame - first).square().mean().sqrt()))
        previous = frame
    tenth = len(scores) // 10
    early, late = (sum(part) / tenth for part in (scores[:tenth], scores[-tenth:]))
    print(f"PSNR {early:.2f} dB in the first tenth and {late:.2f} in the last")
    print(f"RMS step between frames: mean {sum(steps) / len(steps):.2f}, most {max(steps):.2f}")
    print(f"RMS distance from the first frame: most {max(strays):.2f}")


if __name__ == "__main__":
    main()
