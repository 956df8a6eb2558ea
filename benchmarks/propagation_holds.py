"""Whether propagation holds: noise under an upscaler, a recolouring, and paint on a plain surface.

    python benchmarks/propagation_holds.py noise CLIP ... --upscaler FILE [--scale 4] [--crf 21]
    python benchmarks/propagation_holds.py colour CLIP ...
    python benchmarks/propagation_holds.py paint CLIP ...  # from a camera that does not move

Clips are taken 360 pixels high. --sheets FOLDER saves pictures of the results.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

import damvsr
from damvsr import Encoding, Video, make_references, plan_keyframes, propagate, read_video
from damvsr.video_core.media.images import save_still
from damvsr.video_core.metrics.fidelity import psnr
from damvsr.video_core.ops.blur import gaussian_blur
from damvsr.video_core.ops.resize import resized

HEIGHT, NOISE, FLAT_SHARE = 360, 8 / 255, 0.15
SEPIA = torch.tensor([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]])
TEAL, ORANGE, PAINT = torch.tensor([[-0.06, 0.02, 0.08], [0.1, 0.02, -0.1], [1, 0, 1]])
GRADES = {
    "sepia": lambda x: x @ SEPIA.T,
    "teal and orange": lambda x: x * x * (3 - 2 * x) + TEAL.lerp(ORANGE, x.mean(-1, True)),
    "only reds": lambda x: x.mean(-1, True).lerp(x, (5 * (x[..., :1] - x[..., 1:2])).clamp(0, 1)),
}
Row = tuple[str, str, list[Tensor]]
"""A case, its figures, and frames to look at."""


def blurred(clip: Tensor, sigma: float) -> Tensor:
    return gaussian_blur(clip, [sigma] * 2, [int(2.5 * sigma)] * 2)


def noise(clip: Tensor, arguments: argparse.Namespace) -> Iterator[Row]:
    """The RMS of fine detail in luma, where the clean frame has least of it."""
    scale, (height, width) = arguments.scale, clip.shape[1:3]
    small = resized(Video.from_batch(clip), width // scale, height // scale).to_batch()
    grain = torch.randn(small.shape, generator=torch.Generator().manual_seed(0))
    video = Video.from_batch((small + NOISE * grain).clamp(0, 1))
    with tempfile.TemporaryDirectory() as folder:
        if arguments.crf:
            damvsr.write_video(video, path := Path(folder, "in.mp4"), Encoding(crf=arguments.crf))
            video = Video.from_batch(read_video(path, deinterlace="off").to_batch())
    upscaler = damvsr.load_upscaler(arguments.upscaler)
    result = propagate(make_references(plan_keyframes(video, scale), None, upscaler)).to_batch()
    clean, found = (x.mean(-1) - blurred(x.mean(-1), scale) for x in (clip, result))
    busy = blurred(clean.square(), 6).flatten(1)
    flat = busy <= busy.quantile(FLAT_SHARE, 1, keepdim=True)
    levels = 255 * ((found.flatten(1).square() * flat).sum(1) / flat.sum(1)).sqrt()
    step, least, most = levels.log().diff().abs().max().exp(), levels.min(), levels.max()
    figures = (
        f"{least:.2f} to {most:.2f} levels | {step:.2f}x between neighbours "
        f"| {most / least:.2f}x in all | {psnr(result, clip):.2f} dB"
    )
    yield f"x{scale}", figures, [result[n] for n in (12, 13, 19)]


def edited(clip: Tensor, picture: Tensor) -> Tensor:
    plan = plan_keyframes(Video.from_batch(clip), 1)
    return propagate(make_references(plan, {0: picture})).to_batch()


def colour(clip: Tensor, _: argparse.Namespace) -> Iterator[Row]:
    for name, grade in GRADES.items():
        first, truth = (grade(clip[n]).clamp(0, 1).mul(255).round() / 255 for n in (0, 24))
        result = edited(clip[:25], first)[24]
        yield name, f"{psnr(result, truth):.1f} dB at frame 24", [first, result, truth]


def paint(clip: Tensor, _: argparse.Namespace) -> Iterator[Row]:
    """Dots on what is plain in every frame, and so is never covered, though it may be shaded."""
    rows, columns = (torch.arange(side) % 24 - 12 for side in clip.shape[1:3])
    detail = (clip.mean(-1) - blurred(clip.mean(-1), 2)).abs().amax(0)
    busy = F.max_pool2d(detail[None], 24, ceil_mode=True)[0] > 0.03
    plain = ~busy.repeat_interleave(24, 0).repeat_interleave(24, 1)[: len(rows), : len(columns)]
    dots = (rows[:, None] ** 2 + columns**2 < 36) & plain
    result = edited(clip, PAINT.where(dots[..., None], clip[0]))
    painted = (result - clip).norm(dim=-1) > 0.4 * (PAINT - clip).norm(dim=-1)
    kept = F.avg_pool2d((painted & dots).float(), 24) / F.avg_pool2d(dots[None].float(), 24)
    worst = kept.amin(0)[kept[0] > 0]
    figures = f"{(worst < 0.5).sum()} of {len(worst)} dots ever lose half | least {worst.min():.0%}"
    yield "dots", figures, [result[n] for n in (0, 15, -1)]


@torch.no_grad()
def main() -> None:
    cases = {"noise": noise, "colour": colour, "paint": paint}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=cases)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--start", type=float, default=0)
    parser.add_argument("--upscaler", type=Path)
    parser.add_argument("--scale", type=int, default=2)
    parser.add_argument("--crf", type=float)
    parser.add_argument("--sheets", type=Path)
    arguments = parser.parse_args()
    for path in arguments.clips:
        video = read_video(path, start=arguments.start, duration=3, deinterlace="off")
        width = video.width * HEIGHT // video.height // 8 * 8
        clip = resized(video.between(0, 27), width, HEIGHT).to_batch()
        for name, figures, frames in cases[arguments.what](clip, arguments):
            print(f"| {path.stem} | {name} | {figures} |", flush=True)
            if arguments.sheets:
                save_still(torch.cat(frames, 1), arguments.sheets / f"{path.stem} {name}.png")


if __name__ == "__main__":
    main()
