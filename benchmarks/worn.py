"""Wear sharp clips as real footage is worn, upscale them, and score how they look.

    python benchmarks/worn.py CLIP ... [--methods bicubic default faithful FILE ...] [--sheets DIR]

A drawn cartoon is added to the clips. An image model runs on each frame alone, and as ours:FILE
any model runs through `upscale`. It needs the ffmpeg program and `damvsr download vgg16`.
Never train on these clips, or on these exact settings.
"""

import argparse
import math
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from rivals import Method, bicubic, image_upscaler, ours
from torch import Tensor
from torch.nn import functional as F

from damvsr import load_model
from damvsr.video_core.media.images import save_still
from damvsr.video_core.metrics.fidelity import psnr, to_luma, worst_patch
from damvsr.video_core.metrics.steadiness import Motion
from damvsr.video_core.metrics.vgg import VGG16, Vgg16, l2_pool, max_pool
from damvsr.video_core.models.releases import default_models_folder
from damvsr.video_core.ops.downscale import to_8_bits
from damvsr.video_core.ops.flow import LucasKanade
from damvsr.video_core.runtime.choices import BUNDLED_MODELS
from damvsr.video_core.runtime.precision import dtype_for

WIDTH, HEIGHT = 384, 256
X264 = "-c:v libx264 -threads 1 -crf"
WEAR = {
    "web": [("{down}:flags=lanczos", f"{X264} 28")],
    "noisy": [("{down}:flags=area,format=yuv420p,noise=alls=12:allf=t:all_seed=1", f"{X264} 21")],
    "soft": [("gblur=sigma={sigma},{down}:flags=bilinear", f"{X264} 18")],
    "tape": [
        (
            "{down}:flags=bicubic,format=yuv444p,gblur=sigma=0.9:sigmaV=0.01:planes=1,"
            "gblur=sigma=3:sigmaV=0.01:planes=6,unsharp=5:3:0.7,"
            "noise=c0s=7:c1s=9:c2s=9:allf=t:all_seed=2,tinterlace=interleave_top,scale=interl=1",
            "-c:v mpeg2video -threads 1 -q:v 4 -flags +ilme+ildct -top 1",
        ),
        ("bwdif=mode=send_field:parity=tff", "-c:v ffv1"),
    ],
}
"""Each generation's filters and encoder."""
MIDDLE = (
    "scale=w='iw/(1+gte(ih,720))':h='ih/(1+gte(ih,720))':flags=lanczos+accurate_rnd"
    f"+full_chroma_int,format=rgb24,crop={WIDTH}:{HEIGHT}"
)
"""HD is halved first, to lose its own compression."""
IN_BF16 = dtype_for("auto", torch.device("cpu"), torch.bfloat16) == torch.bfloat16


def ffmpeg(*words: object, given: bytes = b"") -> bytes:
    return subprocess.check_output(["ffmpeg", "-v", "error", "-y", *map(str, words)], input=given)


def decoded(path: Path, scale: int, frames: int, filters: str = "null") -> Tensor:
    exact = "-fps_mode passthrough -sws_flags bicubic+accurate_rnd+full_chroma_int -pix_fmt rgb24"
    raw = ffmpeg(
        "-i", path, "-vf", filters, "-frames:v", frames, *exact.split(), "-f", "rawvideo", "-"
    )
    pixels = torch.frombuffer(bytearray(raw), dtype=torch.uint8)
    return pixels.view(-1, HEIGHT // scale, WIDTH // scale, 3).permute(0, 3, 1, 2) / 255


def worn(truth: Tensor, kind: str, scale: int) -> Tensor:
    given = (truth * 255).round().byte().permute(0, 2, 3, 1).numpy().tobytes()
    source: list[object] = [*f"-f rawvideo -pix_fmt rgb24 -r 30 -s {WIDTH}x{HEIGHT} -i -".split()]
    down = f"scale=iw/{scale}:ih/{scale}:out_color_matrix=bt601"
    with tempfile.TemporaryDirectory() as folder:
        for number, (filters, encoder) in enumerate(WEAR[kind]):
            options = f"{encoder} -pix_fmt yuv420p -colorspace smpte170m -color_range tv".split()
            path, filters = (
                Path(folder, f"{number}.mkv"),
                filters.format(down=down, sigma=scale / 2),
            )
            ffmpeg(*source, "-vf", filters, *options, path, given=b"" if number else given)
            source = ["-i", path]
        return decoded(path, scale, len(truth))


def cartoon(frames: int) -> Iterator[Tensor]:
    """Flat colour and ink: a pan on ones, a face on twos that blinks, and text that changes."""
    sky, hill, roof, skin = map(tuple, np.random.default_rng(1).integers(70, 250, (4, 3)).tolist())
    lines = "Where are we going?", "To the far mountain!", "It is 38 miles away."
    large, small = map(ImageFont.load_default, (70, 48))
    for time in range(frames):
        pen = ImageDraw.Draw(cel := Image.new("RGB", (3 * WIDTH, 3 * HEIGHT), sky))
        pan, pose = 300 * math.sin(time / 70), time // 2 * 2
        x, y = 420 - 220 * math.cos(pose / 17 + 1), 280 + 30 * math.sin(pose / 2)
        pen.ellipse((-200 - pan, 480, 900 - pan, 1100), hill, "black", 7)
        pen.polygon([(780 - pan, 540), (920 - pan, 260), (1090 - pan, 540)], roof, "black", 7)
        pen.ellipse((x - 120, y - 120, x + 120, y + 120), skin, "black", 7)
        lid = y - 42 if pose % 12 == 6 else y + 6
        for eye in (x - 48, x + 48):
            pen.ellipse((eye - 24, y - 54, eye + 24, lid), "white", "black", 5)
        pen.arc((x - 66, y, x + 66, y + 48 + 12 * (pose % 6)), 0, 180, "black", 7)
        for hair in range(8):
            pen.line((x - 84 + 24 * hair, y - 100, x - 130 + 36 * hair, y - 190), "black", 5)
        line = lines[time // 11 % 3]
        pen.text((576, 680), line, "white", large, "mm", stroke_width=6, stroke_fill="black")
        pen.text((760, 24), f"SCORE {1380 + 7 * time:06d}", "black", small)
        pixels = np.array(cel.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS))
        yield torch.from_numpy(pixels).permute(2, 0, 1) / 255


def method_named(name: str, scale: int) -> Method:
    if name == "bicubic" or name in BUNDLED_MODELS:
        return bicubic(scale) if name == "bicubic" else ours(scale, name)
    if name.startswith("ours:"):
        return ours(scale, load_model(name.removeprefix("ours:")))
    return image_upscaler(Path(name), IN_BF16)


def at_full_size(clip: Tensor) -> Tensor:
    return to_8_bits(F.interpolate(clip.float(), (HEIGHT, WIDTH), mode="bicubic", antialias=True))


def scores(result: Tensor, plain: Tensor, truth: Tensor) -> dict[str, float]:
    own, bicubics = (
        [psnr(*x, luma=True) for x in zip(y, truth, strict=True)] for y in (result, plain)
    )
    errors = torch.stack([to_luma(a) - to_luma(b) for a, b in zip(result, truth, strict=True)])
    return {
        "PSNR": fmean(own),
        "Jitter": 255 * float(errors.diff(dim=0).abs().mean()),
        "Worst": min(a - b for a, b in zip(own, bicubics, strict=True)),
        "Harm": worst_patch(result, plain, truth),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("clips", type=Path, nargs="*")
    add(
        "--methods",
        nargs="+",
        default=["bicubic", *BUNDLED_MODELS],
        help="also ours:FILE",
    )
    add("--scales", type=int, nargs="+", default=[2, 4])
    add("--frames", type=int, default=30)
    add("--models", type=Path, default=default_models_folder())
    add("--quick", action="store_true", help="leave out LPIPS and DISTS")
    add("--sheets", type=Path, help="a folder for each case's last frame, by every method")
    arguments = parser.parse_args()
    vgg = None if arguments.quick else Vgg16(VGG16.path_in(arguments.models))
    truths = {path.stem: decoded(path, 1, arguments.frames, MIDDLE) for path in arguments.clips}
    truths["cartoon"] = torch.stack(list(cartoon(arguments.frames)))
    methods = {x: method_named(*x) for x in product(arguments.methods, arguments.scales)}
    rows: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for clip, whole in truths.items():
        truth = whole[: len(whole) // 2 * 2]
        chosen = [len(truth) // 3, len(truth) * 5 // 6]
        with torch.autocast("cpu", enabled=IN_BF16):
            features = [vgg(truth[chosen], pool) for pool in (max_pool, l2_pool) if vgg]
        motions = [Motion.between(*frames, LucasKanade()) for frames in pairwise(truth)]
        for kind, scale in product(WEAR, arguments.scales):
            small, shown = worn(truth, kind, scale), [truth[-1]]
            plain = at_full_size(small)
            for name in arguments.methods:
                result = at_full_size(methods[name, scale](small))
                row = scores(result, plain, truth)
                errors = zip(motions, pairwise(result - truth), strict=True)
                row["Flicker"] = fmean(motion.error(*two) for motion, two in errors)
                if vgg:
                    with torch.autocast("cpu", enabled=IN_BF16):
                        seen = [vgg(result[chosen], pool) for pool in (max_pool, l2_pool)]
                        row["LPIPS"] = float(vgg.lpips_between(seen[0], features[0]))
                        row["DISTS"] = float(vgg.dists_between(seen[1], features[1]))
                for group in (kind, f"x{scale}", f"{kind} x{scale}", clip, "all"):
                    rows[group, "ours:" * name.startswith("ours:") + Path(name).stem].append(row)
                shown.insert(-1, result[-1])
            if arguments.sheets:
                sheet = torch.cat(shown, 2).permute(1, 2, 0)
                save_still(sheet, arguments.sheets / f"{clip}-{kind}-x{scale}.png")
    for (group, name), each in sorted(rows.items()):
        ways = {"Worst": min, "Harm": max}
        cells = (f"{k} {ways.get(k, fmean)([row[k] for row in each]):.3f}" for k in each[0])
        print(f"{group:12} {name:22}", *cells, sep="  ")


if __name__ == "__main__":
    main()
