"""How often progressive video is taken for interlaced, and interlaced video is missed.

PYTHONPATH=tests python benchmarks/interlacing.py VIDEO... [--each 45] [--seed 2]

Small clips are made from the given progressive videos, with random size, motion, noise, codec,
field order and flags. They must be at least 320x240.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from footage import credits, deinterlaced, interlace, make
from torch import Tensor
from torch.nn import functional as F

from damvsr import read_video

NTSC = Fraction(30000, 1001)
FRAMES = 16


@dataclass
class Studio:
    """Makes (T, H, W, 3) clips. A speed is in pixels for each stored frame."""

    footage: list[Tensor]
    rng: random.Random
    height: int = 0
    width: int = 0
    order: str = "tff"

    def reset(self) -> None:
        self.height, self.width = self.rng.choice([(64, 96), (96, 128), (144, 192)])
        self.order = self.rng.choice(["tff", "bff"])

    def signed(self, *speeds: float) -> float:
        return self.rng.choice(speeds) * self.rng.choice([-1, 1])

    def moved(self, picture: Tensor, down: float, across: float, per_frame: int) -> Tensor:
        """A window that glides over a (1, H, W) picture, from a whole pixel."""
        rows, columns = picture.shape[1:]
        time = torch.arange(FRAMES * per_frame).view(-1, 1, 1) / per_frame
        top, left = self.rng.randrange(rows - self.height), self.rng.randrange(columns - self.width)
        y = top + torch.arange(self.height).view(-1, 1) + down * time
        x = left + torch.arange(self.width) + across * time
        grid = torch.stack(torch.broadcast_tensors((x + 0.5) / columns, (y + 0.5) / rows), -1)
        seen = F.grid_sample(
            picture[None], grid.flatten(0, 1)[None] * 2 - 1, "bicubic", "reflection", False
        )
        return seen.view(-1, self.height, self.width, 1).clamp(0, 1).expand(-1, -1, -1, 3)

    def still(self) -> Tensor:
        clip = self.rng.choice(self.footage)
        return clip[self.rng.randrange(len(clip)), None] / 255

    def tilt(self, per_frame: int) -> Tensor:
        speeds = (0.25, 0.5, 1, 1, 1.5, 2, 3) if per_frame == 1 else (0.5, 1, 2, 3, 4, 6)
        return self.moved(self.still(), self.signed(*speeds), 0, per_frame)

    def pan(self, per_frame: int) -> Tensor:
        down, across = self.signed(0, 0, 0.5, 1, 2), self.signed(0.5, 1, 2, 4, 8, 20)
        return self.moved(self.still(), down, across, per_frame)

    def credits(self, per_frame: int) -> Tensor:
        size, seed = self.rng.randint(9, 24), self.rng.randrange(1000)
        page = credits(1, 480, 256, size=size, seed=seed)[..., 0]
        return self.moved(
            page, per_frame * self.rng.choice([0.5, 1, 1, 1.5, 2, 2, 3]), 0, per_frame
        )

    def scene(self, per_frame: int) -> Tensor:
        """The liveliest of a few places, since a still picture has no fields to find."""
        clip = self.rng.choice(self.footage)[: FRAMES * per_frame]
        windows = []
        for _ in range(4):
            top = self.rng.randrange(clip.shape[1] - self.height)
            left = self.rng.randrange(clip.shape[2] - self.width)
            windows.append(clip[:, top : top + self.height, left : left + self.width] / 255)
        window = max(windows, key=lambda window: float(window.diff(dim=0).square().mean()))
        return window[: len(window) // 2 * 2, ..., None].expand(-1, -1, -1, 3)

    def graphics(self, per_frame: int) -> Tensor:
        """Over a still picture: a bar that grows, a title that fades in, or one that is typed."""
        time = torch.linspace(0, 1, FRAMES * per_frame).view(-1, 1, 1, 1)
        is_reached = torch.linspace(0, 1, self.width).view(-1, 1) < time
        title = credits(1, self.height, self.width, size=self.rng.randint(9, 24))
        bar, top = torch.zeros_like(title), self.rng.randrange(self.height - 8)
        bar[:, top : top + self.rng.randint(2, 8)] = 1
        cover = self.rng.choice([bar * is_reached, title * time, title * is_reached])
        return torch.lerp(self.moved(self.still(), 0, 0, per_frame), torch.ones(()), cover)

    def inset(self, per_frame: int) -> Tensor:
        """Only a ninth of the picture moves."""
        clip = self.moved(self.still(), 0, 0, per_frame).clone()
        middle = np.s_[:, self.height // 3 : -self.height // 3, self.width // 3 : -self.width // 3]
        clip[middle] = self.pan(per_frame)[middle]
        return clip

    def woven(self, shot: Callable[[int], Tensor]) -> Tensor:
        return interlace(shot(2), self.order)

    def deinterlaced(self, filters: list[str]) -> Tensor:
        woven = self.woven(self.rng.choice([self.scene, self.scene, self.pan, self.tilt]))
        return deinterlaced(woven, self.rng.choice(filters), self.order)

    def store(self, clip: Tensor, path: Path, is_flagged: bool) -> None:
        generator = torch.Generator().manual_seed(self.rng.randrange(1000))
        noise = torch.randn(*clip.shape[:3], 1, generator=generator)
        clip = (clip + noise * self.rng.choice([0, 0, 0.004, 0.012])).clamp(0, 1)
        codec = self.rng.choice(["libx264", "libx264", "mpeg2video"])
        options = {"crf": str(self.rng.choice([14, 20, 23, 28])), "preset": "veryfast"}
        if codec == "mpeg2video":
            options = dict.fromkeys(("qmin", "qmax"), str(self.rng.choice([2, 4, 7])))
        options |= {"threads": "1"} | ({"flags": "+ildct+ilme"} if is_flagged else {})
        make(path, clip, codec, rate=self.rng.choice([Fraction(25), NTSC]), options=options)


PROGRESSIVE: dict[str, Callable[[Studio], Tensor]] = {
    "Scenes": lambda studio: studio.scene(1),
    "Pans": lambda studio: studio.pan(1),
    "Tilts": lambda studio: studio.tilt(1),
    "Rolling credits": lambda studio: studio.credits(1),
    "Small moving parts": lambda studio: studio.inset(1),
    "Titles and bars": lambda studio: studio.graphics(1),
    "Deinterlaced before": lambda studio: studio.deinterlaced(
        ["yadif", "bwdif=send_frame", "yadif=send_field", "bwdif", "w3fdif=mode=frame"]
    ),
    "Fields blended or doubled": lambda studio: studio.deinterlaced(
        [
            "format=gray,convolution=0 1 0 0 2 0 0 1 0:0rdiv=0.25",
            "field,scale=iw:2*ih:flags=neighbor",
        ]
    ),
}
INTERLACED: dict[str, Callable[[Studio], Tensor]] = {
    "Scenes": lambda studio: studio.woven(studio.scene),
    "Pans": lambda studio: studio.woven(studio.pan),
    "Tilts": lambda studio: studio.woven(studio.tilt),
    "Rolling credits": lambda studio: studio.woven(studio.credits),
    "Small moving parts": lambda studio: studio.woven(studio.inset),
}


def luma_of(path: Path) -> Tensor:
    with av.open(path) as container:
        frames = islice(container.decode(video=0), 2 * FRAMES)
        return torch.from_numpy(np.stack([frame.to_ndarray(format="gray") for frame in frames]))


def clips(
    studio: Studio, shot: Callable[[Studio], Tensor], count: int, folder: Path
) -> Iterator[tuple[Path, bool]]:
    """Every third is flagged as interlaced, whatever it is."""
    for number in range(count):
        studio.reset()
        studio.store(shot(studio), path := folder / "clip.mkv", is_flagged := number % 3 == 0)
        yield path, is_flagged


def is_read_as(path: Path, choice: str) -> bool:
    """Whether detection gives the very frames that naming the truth does."""
    found, told = (read_video(path, deinterlace=each).to_batch() for each in ("auto", choice))
    return torch.equal(found, told)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=45, help="clips of each kind")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    studio = Studio(list(map(luma_of, arguments.videos)), random.Random(arguments.seed))
    print("| Truth | Clips | Wrong, unflagged | Wrong, flagged as interlaced |")
    with tempfile.TemporaryDirectory() as scratch:
        for truth, kinds in (("progressive", PROGRESSIVE), ("interlaced", INTERLACED)):
            for kind, shot in kinds.items():
                wrong: dict[bool, list[bool]] = {False: [], True: []}
                for path, is_flagged in clips(studio, shot, arguments.each, Path(scratch)):
                    right = studio.order if truth == "interlaced" else "off"
                    wrong[is_flagged].append(not is_read_as(path, right))
                counts = " | ".join(f"{sum(each)} of {len(each)}" for each in wrong.values())
                print(f"| {truth} | {kind} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
