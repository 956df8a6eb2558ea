"""Sharp clips, from a folder of photographs, videos or both."""

import random
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from PIL import Image
from torch import Tensor

from ..data.datasets import sequences_in
from ..runtime.errors import DamvsrError
from ..runtime.listing import IMAGE_SUFFIXES, files_in
from ..runtime.threads import map_in_threads
from .drawings import drawing
from .motion import RESIZE_FACTORS, Stills, synthesise
from .recordings import Recording, pick_box, stored_rgb

HELD_OUT_EVERY = 16
FRAMES_PER_PICTURE = 25
"""A picture is drawn on as often as a video of this many frames."""


class Footage:
    def __init__(
        self,
        pictures: Iterable[Image.Image],
        recordings: Sequence[Recording],
        detail_bias: float = 1,
        resize_factors: Sequence[float] = RESIZE_FACTORS,
    ) -> None:
        self.stills, self.recordings = Stills(pictures, detail_bias, resize_factors), recordings

    def clip(
        self,
        frames: int,
        height: int,
        width: int,
        scale: int,
        rng: random.Random,
        is_fast_pan: bool = False,
    ) -> Tensor:
        """(T, 3, H, W) in 0-1. Pictures are filmed at speeds that suit a copy `scale` smaller."""
        if self.recordings:
            weights = [FRAMES_PER_PICTURE * self.stills.count, *map(len, self.recordings)]
            if (recording := rng.choices([None, *self.recordings], weights)[0]) is not None:
                clip = recording.crop(
                    recording.pick(frames, rng), pick_box(recording, height, width, rng)
                )
                return clip.flip(-1) if rng.random() < 0.5 else clip
        return synthesise(self.stills, frames, height, width, scale, rng, is_fast_pan)


def split_footage(
    folder: Path,
    drawings: int = 0,
    seed: int = 0,
    detail_bias: float = 1,
    resize_factors: Sequence[float] = RESIZE_FACTORS,
) -> tuple[Footage, Footage]:
    """For training, with that many synthetic drawings added, and for validation."""
    pictures, videos = files_in(folder, IMAGE_SUFFIXES), sequences_in(folder)
    if (count := len(pictures) + len(videos)) < 2:
        raise DamvsrError(
            f"Training needs at least two pictures or videos, and '{folder}' has {count}."
        )
    rng, is_picture = random.Random(seed), set(pictures).__contains__

    def footage(paths: list[Path], drawn: int) -> Footage:
        opened = map_in_threads(stored_rgb, filter(is_picture, paths))
        recordings = [Recording(path) for path in paths if not is_picture(path)]
        return Footage(
            chain(opened, (drawing(rng) for _ in range(drawn))),
            recordings,
            detail_bias,
            resize_factors,
        )

    seen, held_out = hold_out(pictures + videos)
    return footage(seen, drawings), footage(held_out, 0)


def hold_out[T](items: list[T]) -> tuple[list[T], list[T]]:
    """Those to train on, and every sixteenth."""
    seen = [item for index, item in enumerate(items) if index % HELD_OUT_EVERY]
    return seen, items[::HELD_OUT_EVERY]
