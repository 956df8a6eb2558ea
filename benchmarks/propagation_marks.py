"""How well painted marks stay on their surfaces, and off what passes in front.

    python benchmarks/propagation_marks.py CLIP ... [--frame N] [--sheets FOLDER]

A grid of dots is painted on one frame and propagated 13 frames each way. Where a dot belongs is
found without any flow, by searching for the patch of footage beneath it. In a second run a cut-out
crosses the clip, so that what covers a dot is known exactly.
"""

import argparse
import time
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from damvsr import Video, read_video
from damvsr.damvsr_core.keyframes.plan import STRIDE, plan_keyframes
from damvsr.damvsr_core.keyframes.references import make_references
from damvsr.damvsr_core.propagation.propagate import propagate_over

PAINT = torch.tensor([1.0, 0.0, 1.0])
SPACING, RADIUS = 48, 5
PATCH, SEARCH = 10, 12
"""Both are radii."""
LEAST_LIKENESS, MOST_REPETITION = 0.9, 0.75
PASSER_SPEED = 8


def distances(clip: Tensor, y: float, x: float, tallness: float = 1) -> Tensor:
    rows, columns = (torch.arange(side) for side in clip.shape[1:3])
    return ((rows[:, None] - y) / tallness).hypot((columns - x).float())


def propagated(clip: Tensor, dots: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and how much paint each of its pixels has, 0-1."""
    picture = torch.where(dots[..., None], PAINT, clip[STRIDE])
    references = make_references(plan_keyframes(Video.from_batch(clip), 1), {STRIDE: picture})
    result, full = propagate_over(references).to_batch(), PAINT - clip
    return result, (((result - clip) * full).sum(-1) / full.square().sum(-1)).clamp(0, 1)


def square(image: Tensor, y: int, x: int, radius: int) -> Tensor | None:
    found = image[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
    return found if found.shape == (2 * radius + 1,) * 2 else None


def likeness(patch: Tensor, area: Tensor) -> Tensor:
    """The normalised cross-correlation at every offset."""
    windows = F.unfold(area[None, None], len(patch))[0].T
    a, b = (F.normalize(x - x.mean(-1, keepdim=True), dim=-1) for x in (windows, patch.flatten()))
    return (a @ b).view(len(area) - len(patch) + 1, -1)


def is_distinct(grey: Tensor, y: int, x: int) -> bool:
    """A flat area, an edge or a row of windows matches itself elsewhere, and misleads a search."""
    itself = likeness(square(grey, y, x, PATCH), square(grey, y, x, PATCH + SEARCH))
    away = distances(itself[None], SEARCH, SEARCH)
    return itself[away >= 2].max() < LEAST_LIKENESS and itself[away >= 4].max() < MOST_REPETITION


def places(grey: Tensor, y: int, x: int) -> dict[int, tuple[int, int]]:
    """Where the patch is in each frame, for as long as it looks the same."""
    patch, found = square(grey[STRIDE], y, x, PATCH), {}
    for indices in (range(STRIDE + 1, len(grey)), reversed(range(STRIDE))):
        row, column = y, x
        for index in indices:
            area = square(grey[index], row, column, PATCH + SEARCH)
            if area is None or (scores := likeness(patch, area)).max() < LEAST_LIKENESS:
                break
            down, across = divmod(int(scores.argmax()), len(scores))
            found[index] = row, column = row + down - SEARCH, column + across - SEARCH
    return found


def miss(paint: Tensor | None) -> float:
    """From the middle of this square to the centre of its paint; infinite if half is missing."""
    if paint is None or paint.sum() < torch.pi * RADIUS**2 / 2:
        return torch.inf
    offsets = torch.arange(len(paint)) - (len(paint) - 1) / 2
    return float((paint.sum(0) @ offsets).hypot(paint.sum(1) @ offsets) / paint.sum())


def with_passer(clip: Tensor) -> tuple[Tensor, Tensor]:
    """An oval of the first frame, upside down, moves to the right. Also where it is."""
    height, width = clip.shape[1:3]
    oval = distances(clip, height / 2, width / 2, tallness=3) < height / 7
    shifts = [PASSER_SPEED * (index - STRIDE) for index in range(len(clip))]
    covered = torch.stack([oval.roll(shift, 1) for shift in shifts])
    passer = torch.stack([clip[0].flip(0).roll(shift, 1) for shift in shifts])
    return passer.where(covered[..., None], clip), covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--frame", type=int, default=16)
    parser.add_argument("--sheets", type=Path, help="a folder for pictures of the results")
    arguments = parser.parse_args()
    print("| | sightings | within 2 px | missing | median px | 13 frames away | smear | ms |")
    for path in arguments.clips:
        video = read_video(path, deinterlace="off")
        clip = video.between(arguments.frame - STRIDE, arguments.frame + STRIDE + 1).to_batch()
        rows, columns = (range(SPACING, side - SPACING // 2, SPACING) for side in clip.shape[1:3])
        centres = [(y, x) for y in rows for x in columns]
        dots = torch.stack([distances(clip, *centre) <= RADIUS for centre in centres]).any(0)
        began = time.process_time()
        result, paint = propagated(clip, dots)
        seconds = time.process_time() - began
        grey = clip.mean(-1)
        ages, misses = torch.tensor(
            [
                (abs(index - STRIDE), miss(square(paint[index], *place, 3 * RADIUS)))
                for centre in centres
                if is_distinct(grey[STRIDE], *centre)
                for index, place in places(grey, *centre).items()
            ]
        ).T
        crossed, covered = with_passer(clip)
        crossed, smeared = propagated(crossed, dots & ~covered[STRIDE])
        last = misses[ages == STRIDE]
        print(
            f"| {path.stem} | {len(misses)} of {2 * STRIDE * len(centres)} "
            f"| {(misses <= 2).float().mean():.1%} "
            f"| {misses.isinf().float().mean():.1%} | {misses.median():.2f} "
            f"| {len(last)}, {(last <= 2).float().mean():.1%}, {last.median():.2f} "
            f"| {smeared[covered].sum() / paint[covered].sum():.1%} "
            f"| {1000 * seconds / len(clip):.0f} |",
            flush=True,
        )
        if arguments.sheets:
            sheet = torch.cat([torch.cat([*run[::STRIDE]], 1) for run in (result, crossed)])
            arguments.sheets.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * sheet).byte().numpy()).save(
                arguments.sheets / f"{path.stem}.png"
            )


if __name__ == "__main__":
    main()
