"""Short crops from anywhere in a video or a folder of frames."""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..media.images import open_image
from ..read.read import read_video
from ..runtime.errors import DamvsrError
from ..runtime.listing import IMAGE_SUFFIXES, numbered_images

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""


class Recording:
    """A video is decoded once to find its cuts. A folder of frames is taken for one shot."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files = numbered_images(path) if path.is_dir() else []
        # Pillow is quicker, but lacks some of the formats that FFmpeg has.
        self.pictures = files if files and files[0].suffix.lower() in IMAGE_SUFFIXES else []
        if self.pictures:
            self.width, self.height = size = _size_of(self.pictures[0])
            self.shots = [range(len(self.pictures))]
            if odd := next((each for each in self.pictures if _size_of(each) != size), None):
                raise DamvsrError(f"'{odd}' is not the size of its folder's first frame.")
        else:
            self.video = read_video(path, deinterlace="off")
            self.width, self.height = self.video.width, self.video.height
            self.shots = self.video.shots

    def __reduce__(self) -> tuple[type["Recording"], tuple[Path]]:
        """A Video cannot be pickled, so a worker process opens the path again."""
        return Recording, (self.path,)

    def __len__(self) -> int:
        return self.shots[-1].stop

    def pick(self, frames: int, rng: random.Random) -> list[int]:
        """Frames in a row within one shot. A shot that is too short plays to and fro."""
        shot = rng.choices(self.shots, [len(shot) for shot in self.shots])[0]
        start = rng.randint(0, max(len(shot) - frames, 0))
        to_and_fro = [*shot[start : start + frames], *shot[-2:0:-1][:frames]]
        return [to_and_fro[index % len(to_and_fro)] for index in range(frames)]

    def crop(self, indices: list[int], box: Box) -> Tensor:
        """(T, 3, H, W) in 0-1."""
        if self.pictures:
            crops = [np.array(stored_rgb(self.pictures[index]).crop(box)) for index in indices]
            return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255
        first, (left, top, right, bottom) = min(indices), box
        excerpt = self.video.between(first, max(indices) + 1)
        frames = [frame[:3, top:bottom, left:right].clone() for frame in excerpt.frames()]
        return torch.stack([frames[index - first] for index in indices])

    def check_size(self, height: int, width: int) -> None:
        if self.height < height or self.width < width:
            raise DamvsrError(
                f"'{self.path}' is {self.width}x{self.height}, "
                f"but the recipe needs {width}x{height}."
            )


def _size_of(path: Path) -> tuple[int, int]:
    with open_image(path) as picture:
        return picture.size


def stored_rgb(path: Path) -> Image.Image:
    """The levels as they are in the file, like a video's: no profile or rotation is applied."""
    with open_image(path) as picture:
        if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            return Image.fromarray((np.array(picture) >> 8).astype(np.uint8)).convert("RGB")
        return picture.convert("RGB")


def pick_box(
    recording: Recording, height: int, width: int, rng: random.Random, multiple: int = 1
) -> Box:
    recording.check_size(height, width)
    left = rng.randrange(0, recording.width - width + 1, multiple)
    top = rng.randrange(0, recording.height - height + 1, multiple)
    return left, top, left + width, top + height
