"""Table 4 in small: train on pairs that are misaligned and recoloured on purpose.

    python benchmarks/misaligned.py PHOTOS [--steps 300]

Each pair's truth is moved by up to 3 of its pixels each way, and has its own gain and offset in
each channel. The models are scored on aligned clips of pictures that were held out.
"""

import argparse
import random
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from rivals import Method, bicubic
from torch import Tensor

from damvsr import Host, load_model
from damvsr.eavsr_core.training.recipe import Loss, Shape, read_recipe
from damvsr.eavsr_core.training.trainer import train
from damvsr.video_core.media.images import save_still
from damvsr.video_core.metrics.fidelity import psnr
from damvsr.video_core.ops.downscale import downscale, to_8_bits
from damvsr.video_core.training.footage import Footage, split_footage

SCALE, FRAMES, SIDE, REACH = 2, 3, 96, 3
VARIANTS = [*product((False, True), (False, True), [False]), (True, True, True)]
COMPACT = Path(__file__).parents[1] / "recipes" / "compact_x2.toml"


def write_pairs(footage: Footage, folder: Path, count: int) -> None:
    rng = random.Random(0)
    for number in range(count):
        clip = footage.clip(FRAMES, SIDE + 2 * REACH, SIDE + 2 * REACH, SCALE, rng)
        top, left = (rng.randint(0, 2 * REACH) for _ in range(2))
        gain, offset = (
            torch.tensor([rng.uniform(*ends) for _ in range(3)]).view(3, 1, 1)
            for ends in ((0.8, 1.1), (-0.02, 0.08))
        )
        sides = {
            "wide": downscale(clip[..., REACH:-REACH, REACH:-REACH], SCALE),
            "tele": clip[..., top : top + SIDE, left : left + SIDE] * gain + offset,
        }
        for (side, frames), index in product(sides.items(), range(FRAMES)):
            save_still(frames[index].permute(1, 2, 0), folder / side / f"{number}" / f"{index}.png")


def trained(folder: Path, loss: Loss, steps: int, truths: Tensor) -> float:
    changes = {"steps": steps, "batches": [Shape(clips=2, frames=FRAMES, side=32)], "loss": loss}
    recipe = read_recipe(COMPACT).model_copy(update={**changes, "learning_rate": 3e-3})
    with TemporaryDirectory() as run:
        network = load_model(train(recipe, folder, Path(run), host=Host("cpu")))
    return scored(lambda clip: network(clip[None])[0], truths)


@torch.no_grad()
def scored(method: Method, truths: Tensor) -> float:
    return fmean(psnr(method(to_8_bits(downscale(t, SCALE))).clamp(0, 1), t) for t in truths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    (seen, held_out), rng = split_footage(arguments.photos), random.Random(1)
    truths = torch.stack([held_out.clip(FRAMES, SIDE, SIDE, SCALE, rng) for _ in range(32)])
    print(
        f"Bicubic: {scored(bicubic(SCALE), truths):.2f}\n| position | colour | keep detail | PSNR |"
    )
    with TemporaryDirectory() as folder:
        write_pairs(seen, Path(folder), 200)
        for position, colour, detail in VARIANTS:
            loss = Loss(
                pixel="l1", align_position=position, correct_colour=colour, keep_detail=detail
            )
            score = trained(Path(folder), loss, arguments.steps, truths)
            print(f"| {position} | {colour} | {detail} | {score:.2f} |", flush=True)


if __name__ == "__main__":
    main()
