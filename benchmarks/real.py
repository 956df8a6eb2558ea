"""Upscale crops of real low-resolution clips, and measure their acutance and speckle.

    python benchmarks/real.py CLIP:LEFT:TOP ... [--methods default FILE ...] [--sheet PNG]

Each crop is 140x100 pixels of the first ten frames, and its middle frame is scored. An image model
runs on each frame alone, and as ours:FILE any model runs through `upscale`.
"""

import argparse
from pathlib import Path
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional as F
from worn import method_named

from damvsr import read_video
from damvsr.video_core.media.images import save_still
from damvsr.video_core.metrics.sharpness import compute_acutance, compute_speckle
from damvsr.video_core.ops.downscale import to_8_bits

WIDTH, HEIGHT, FRAME_COUNT = 140, 100, 10


def read_crop(argument: str) -> Tensor:
    """Return the frames (T, 3, H, W) that `argument`, as CLIP:LEFT:TOP, names."""
    path, *corner = argument.rsplit(":", 2)
    left, top = map(int, corner)
    frames = read_video(path, deinterlace="off").between(0, FRAME_COUNT).to_batch()
    return frames[:, top : top + HEIGHT, left : left + WIDTH].permute(0, 3, 1, 2)


@torch.no_grad()
def upscale_middle_frame(clip: Tensor, method: str, scale: int) -> Tensor:
    frame = method_named(method, scale)(clip)[FRAME_COUNT // 2].float().clamp(0, 1)
    size = HEIGHT * scale, WIDTH * scale
    return to_8_bits(F.interpolate(frame[None], size, mode="bicubic", antialias=True))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crops", nargs="+", type=read_crop)
    parser.add_argument("--methods", nargs="+", default=["default"])
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--sheet", type=Path, help="an image of every crop, by every method")
    arguments = parser.parse_args()
    columns = {
        method: [upscale_middle_frame(clip, method, arguments.scale) for clip in arguments.crops]
        for method in ("bicubic", *arguments.methods)
    }
    for method, frames in columns.items():
        acutance, speckle = (
            median(map(metric, frames, columns["bicubic"]))
            for metric in (compute_acutance, compute_speckle)
        )
        print(f"{Path(method).stem:24} acutance {acutance:.2f}  speckle {speckle:.2f}")
    if arguments.sheet:
        sheet = torch.cat([torch.cat(frames, 1) for frames in columns.values()], 2)
        save_still(sheet.permute(1, 2, 0), arguments.sheet)


if __name__ == "__main__":
    main()
