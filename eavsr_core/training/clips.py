"""Training and validation pairs: recorded ones, or sharp footage beside a degraded copy."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ...video_core.data.datasets import check_pair, pairs_in
from ...video_core.ops.downscale import decimate, to_8_bits
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.threads import map_in_threads
from ...video_core.training.degradation import degrade, draw_bernoulli
from ...video_core.training.footage import Footage, hold_out, split_footage
from ...video_core.training.motion import jitter_colors
from ...video_core.training.recordings import Recording, pick_box
from ..networks.gated import GatedNetwork
from .recipe import Recipe, Shape

Pair = tuple[Tensor, Tensor]
"""A small clip and its truth, (T, 3, H, W), or a batch of each."""
Source = Callable[[Shape, random.Random], Pair]

VALIDATION = Shape(clips=12, frames=GatedNetwork.window, side=40)
"""Whole windows: damage that builds from frame to frame does not show in a short clip."""


def open_clips(folder: Path, recipe: Recipe) -> tuple[dict[int, Source], dict[str, Pair]]:
    """Return the training source for each of the recipe's scales, and named validation batches."""
    scale = recipe.network.scale
    sources: dict[int, Source]
    checks: dict[str, Source]
    if recorded := pairs_in(folder, "train"):
        if len(recorded) < 2:
            raise DamvsrError(f"Training needs at least two pairs, and '{folder}' has one.")
        if len(recipe.scales) > 1:
            raise DamvsrError(f"The pairs in '{folder}' train one scale; the recipe has two.")
        seen, unseen = hold_out([_recordings(*paths, scale) for paths in recorded])
        sources = {scale: partial(_recorded, seen, scale)}
        checks = {"recorded": partial(_recorded, unseen, scale)}
        taught, recordings = ([large for _, large in pairs] for pairs in (seen, unseen))
    else:
        footage, held_out = split_footage(
            folder, recipe.drawings, recipe.seed, recipe.detail_bias, recipe.resize_factors
        )
        sources = {s: partial(_degraded, footage, recipe, s, recipe.damaged) for s in recipe.scales}
        checks = {
            format_set_name(name, s, recipe): partial(_degraded, held_out, recipe, s, damaged)
            for s in recipe.scales
            for name, damaged in (("clean", 0), ("damaged", 1))
        }
        taught, recordings = list(footage.recordings), list(held_out.recordings)
    largest = scale * max(shape.side for shape in [*recipe.batches, recipe.pool] if shape)
    for recording in taught:  # now, rather than at whichever step first draws it
        recording.check_size(largest, largest)
    room = min(
        (min(recording.width, recording.height) // scale for recording in recordings),
        default=VALIDATION.side,
    )
    shape = VALIDATION.model_copy(update={"side": max(min(VALIDATION.side, room), 8)})
    batches = map_in_threads(lambda name: batch(checks[name], shape, random.Random(name)), checks)
    return sources, dict(zip(checks, batches, strict=True))


def format_set_name(name: str, scale: int, recipe: Recipe) -> str:
    """Return a validation set's `name`, with its `scale` if the recipe has several."""
    return f"{name} x{scale}" if len(recipe.scales) > 1 else name


def batch(source: Source, shape: Shape, rng: random.Random) -> Pair:
    small, truth = zip(*(source(shape, rng) for _ in range(shape.clips)), strict=True)
    return torch.stack(small), torch.stack(truth)


def _degraded(
    footage: Footage, recipe: Recipe, scale: int, damaged: float, shape: Shape, rng: random.Random
) -> Pair:
    is_fast_pan = draw_bernoulli(recipe.fast_pans, rng)
    size = shape.side * scale
    truth = footage.clip(shape.frames, size, size, scale, rng, is_fast_pan)
    if draw_bernoulli(recipe.color_jitter, rng):
        truth = jitter_colors(truth, rng)
    # At a second scale, the blur is the same in the input's pixels.
    sigmas = tuple(sigma * scale / recipe.network.scale for sigma in recipe.damage.blur_sigma)
    damage = recipe.damage.model_copy(update={"blur_sigma": sigmas})
    return degrade(truth, scale, damaged, rng, damage), truth


def _recordings(small_path: Path, large_path: Path, scale: int) -> tuple[Recording, Recording]:
    small, large = Recording(small_path), Recording(large_path)
    check_pair(small, large, scale, small_path)
    return small, large


def _recorded(
    pairs: Sequence[tuple[Recording, Recording]], scale: int, shape: Shape, rng: random.Random
) -> Pair:
    """With the flips and quarter turns of section 5.1."""
    small, large = rng.choices(pairs, [len(large) for _, large in pairs])[0]
    indices, side = large.pick(shape.frames, rng), shape.side * scale
    box = left, top, right, bottom = pick_box(large, side, side, rng, scale)
    if small.width == large.width:
        given = to_8_bits(decimate(small.crop(indices, box), scale))
    else:
        given = small.crop(indices, (left // scale, top // scale, right // scale, bottom // scale))
    flips, turns = [axis for axis in (2, 3) if rng.random() < 0.5], rng.randrange(2)
    given, truth = (c.flip(flips).rot90(turns, (2, 3)) for c in (given, large.crop(indices, box)))
    return given, truth
