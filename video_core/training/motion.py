"""Clips made from still pictures: a moving background, often under a second moving layer."""

import math
import random
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..runtime.threads import map_in_threads
from .degradation import normal
from .drawings import captions

RESIZE_FACTORS = (0.7, 0.5, 0.35)
"""Full size is left out: it shows the marks of the image's own compression."""

FAST_PAN_FACTOR = 4


class Stills:
    """Images at several sizes, with their most detailed cells the likeliest to be picked.

    All pixels are in one tensor, which worker processes share.
    """

    SHORTEST_SIDE = 128
    CELL = 32

    def __init__(
        self,
        images: Iterable[Image.Image],
        detail_bias: float = 1,
        resize_factors: Sequence[float] = RESIZE_FACTORS,
    ) -> None:
        resize = partial(self._resize_image, detail_bias=detail_bias, factors=resize_factors)
        pyramids = list(map_in_threads(resize, images))
        levels = [level for pyramid in pyramids for level in pyramid]
        self.count, self.shapes = len(pyramids), [pixels.shape for pixels, _ in levels]
        self.pixel_offsets = [0, *accumulate(pixels.size for pixels, _ in levels)]
        self.cell_offsets = [0, *accumulate(weights.size for _, weights in levels)]
        self.pixels = torch.empty(self.pixel_offsets[-1], dtype=torch.uint8)
        self.cumulative_weights = np.empty(self.cell_offsets[-1])
        if levels:
            np.concatenate([pixels for pixels, _ in levels], None, out=self.pixels.numpy())
            np.concatenate([weights for _, weights in levels], None).cumsum(
                out=self.cumulative_weights
            )

    def _resize_image(
        self, image: Image.Image, detail_bias: float, factors: Sequence[float]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each usable factor, return the pixels (H, W, 3) and each cell's sampling weight."""
        levels = []
        for factor in [f for f in factors if f * min(image.size) >= self.SHORTEST_SIDE] or [1.0]:
            size = round(image.width * factor), round(image.height * factor)
            pixels = np.array(image.resize(size, Image.Resampling.LANCZOS))
            gray = torch.from_numpy(pixels).float().mean(2)[None]
            edges = (gray[:, 1:, 1:] - gray[:, :-1, :-1]).abs()
            detail = F.avg_pool2d(edges, self.CELL, ceil_mode=True)[0].clamp(0.5, 16)
            levels.append((pixels, (detail.double() ** detail_bias / factor).numpy()))
        return levels

    def pick(self, rng: random.Random) -> tuple[Tensor, Tensor]:
        """Return a uint8 image (3, H, W), and an (x, y) in it."""
        weights = self.cumulative_weights
        cell = int(weights[:-1].searchsorted(rng.random() * weights[-1], "right"))
        index = bisect_right(self.cell_offsets, cell) - 1
        pixels = self.pixels[self.pixel_offsets[index] : self.pixel_offsets[index + 1]]
        image = pixels.view(self.shapes[index]).permute(2, 0, 1)
        y, x = divmod(cell - self.cell_offsets[index], math.ceil((image.shape[2] - 1) / self.CELL))
        return image, torch.tensor([x + rng.random(), y + rng.random()]) * self.CELL


def jitter_colors(clip: Tensor, rng: random.Random) -> Tensor:
    """Change the saturation, exposure and black level of `clip` (T, 3, H, W) at random."""
    clip = torch.lerp(clip.mean(1, keepdim=True), clip, rng.uniform(0.5, 1.3)).clamp_(0, 1)
    gain, black_level = rng.uniform(0.45, 1) ** rng.choice((1, 1, 2)), rng.uniform(0, 0.06)
    return clip.mul_(gain).add_(black_level).clamp_(0, 1)


def synthesise(
    stills: Stills,
    frames: int,
    height: int,
    width: int,
    scale: int,
    rng: random.Random,
    is_fast_pan: bool = False,
) -> Tensor:
    """Return a clip (T, 3, H, W) in 0-1 whose speeds suit a copy `scale` times smaller.

    With `is_fast_pan`, the background moves faster and has motion blur.
    """
    size = height, width
    speed_factor, shutter = (FAST_PAN_FACTOR, rng.uniform(0.3, 1)) if is_fast_pan else (1, 0)
    clip = _film(stills, _camera_path(frames, size, scale * speed_factor, rng), rng, shutter)
    if rng.random() < 0.4:
        path = _camera_path(frames, size, scale, rng)
        if rng.random() < 0.15:  # animated on twos
            path = path[torch.arange(frames) // 2 * 2]
        cover = _silhouette(path, min(size), rng)
        if rng.random() < 0.2:  # it comes and goes at once, like a blink
            cover *= (normal(rng, frames, 1, 1, 1).cumsum(0).sin() > 0).float()
        clip = torch.lerp(clip, _film(stills, path, rng), cover)
    if rng.random() < 0.08:
        _add_captions(clip, rng)
    if frames > 1 and rng.random() < 0.05:  # a cut: what does not match must be dropped
        cut = rng.randrange(1, frames)
        clip[cut:] = _film(stills, _camera_path(frames - cut, size, scale, rng), rng)
    if rng.random() < 0.15:  # flicker
        clip *= torch.tensor([rng.gauss(1, 0.015) for _ in range(frames)]).view(-1, 1, 1, 1)
    if rng.random() < 0.06:
        clip = clip.mean(1, keepdim=True).expand_as(clip)
    return clip[:, rng.sample(range(3), 3) if rng.random() < 0.3 else [0, 1, 2]].clamp(0, 1)


def _add_captions(clip: Tensor, rng: random.Random) -> None:
    """Text that stands still over the picture, and changes in its place."""
    start, lasting, lines = 0, rng.choice((2, 6, 12)), captions(clip.shape[2], clip.shape[3], rng)
    while start < len(clip):
        stop = start + rng.randint(1, lasting)
        layer = torch.from_numpy(np.array(next(lines))).permute(2, 0, 1) / 255
        clip[start:stop].lerp_(layer[:3], layer[3:])
        start = stop


def _camera_path(frames: int, size: tuple[int, int], scale: int, rng: random.Random) -> Tensor:
    """Where each pixel of each frame looks: (T, H, W, 2), in pixels around the origin."""
    speed = 0 if rng.random() < 0.12 else scale * math.exp(rng.uniform(-2.5, 0.8))
    time = torch.arange(frames) - (frames - 1) / 2
    shake = normal(rng, frames, 2).cumsum(0) * rng.uniform(0, 0.4)
    shift = speed * (time[:, None] * normal(rng, 2) + shake)
    # A coarse field, smoothly upscaled, stands for zoom, roll, parallax and things that bend.
    knots = rng.choice((2, 2, 3, 5))
    bend = normal(rng, 1, 2, knots, knots) * min(speed, scale) * rng.uniform(0, 0.25)
    bend = F.interpolate(bend, size, mode="bicubic", align_corners=True)[0].permute(1, 2, 0)
    rows, columns = (torch.arange(side) - (side - 1) / 2 for side in size)
    pixels = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return torch.addcmul(pixels + shift.view(-1, 1, 1, 2), time.view(-1, 1, 1, 1), bend)


def _film(stills: Stills, path: Tensor, rng: random.Random, shutter: float = 0) -> Tensor:
    """Sample an image along `path`. `shutter` is the exposure time, in frames."""
    picture, centre = stills.pick(rng)
    angle = rng.randrange(4) * math.pi / 2 + rng.gauss(0, rng.choice((0.02, 0.4)))
    cos, sin, mirror = math.cos(angle), math.sin(angle), rng.choice((-1, 1))
    view = torch.tensor([[cos * mirror, sin * mirror], [-sin, cos]]) * rng.uniform(0.85, 1.2)
    positions = path @ view
    reach = int(positions.abs().max()) + 2
    left, top = (max(int(middle) - reach, 0) for middle in centre)
    crop = picture[None, :, top : int(centre[1]) + reach, left : int(centre[0]) + reach] / 255
    if shutter and len(path) > 1:
        velocity = (positions[-1] - positions[0]).mean((0, 1)) / (len(path) - 1)
        crop = _apply_motion_blur(crop, shutter * velocity)
    positions += centre - torch.tensor([left, top])
    grid = positions.mul_(2 / torch.tensor([crop.shape[3], crop.shape[2]])).sub_(1)
    seen = F.grid_sample(crop, grid.flatten(0, 1)[None], "bicubic", "reflection", False)
    return seen.view(3, *path.shape[:3]).transpose(0, 1)


def _apply_motion_blur(image: Tensor, displacement: Tensor) -> Tensor:
    """Average `image` (1, 3, H, W) over a line from -`displacement` / 2 to `displacement` / 2."""
    tap_count = int(displacement.abs().max()) + 1
    taps = ((torch.arange(tap_count)[:, None] + 0.5) / tap_count - 0.5) * displacement
    padded, total = F.pad(image, [tap_count] * 4, mode="replicate"), torch.zeros_like(image)
    for x, y in (taps.round().int() + tap_count).tolist():
        total += padded[..., y : y + image.shape[2], x : x + image.shape[3]]
    return total / tap_count


def _silhouette(path: Tensor, side: int, rng: random.Random) -> Tensor:
    """The coverage (T, 1, H, W) of a blob that moves along the path."""
    waves = normal(rng, 2, 3) * rng.uniform(2, 6) / side
    height = (path @ waves + 3 * normal(rng, 3)).sin_().sum(-1)
    return height.sub_(0.3).mul_(0.7 / waves.norm()).add_(0.5).clamp_(0, 1)[:, None]
