"""What a VideoModel costs, and the tiles and segment length that follow from it."""

from dataclasses import dataclass, replace
from itertools import groupby, product
from math import prod

import torch
from torch import nn

from ..ops.tiles import Span, Tile, cover
from ..runtime.host import Host
from ..runtime.memory import memory_budget
from ..runtime.threads import queue_length
from ..video import LONGEST_SEGMENT, Video
from .video_model import VideoModel

TILE_OVERLAP = 24
TILE_LADDER = (2048, 1536, 1024, 768, 512, 384, 256, 192, 128, 96)
"""A tile has at most the area of a square of one of these sides."""
FASTEST_CPU_TILE = 384
"""Beyond it the allocator maps fresh pages for every tensor, which costs more than overlaps do."""
FRAMES_SHARE = 0.2
"""Of the device's memory, beyond the tiles' share, that whole frames may take."""
CPU_SEGMENT_FLOPS, GPU_SEGMENT_FLOPS = 1e12, 1e14
"""Some twenty seconds of a modest device."""


@dataclass(frozen=True)
class Plan:
    tiles: list[Tile]
    memory: int
    """The most that a window takes on the device, in bytes, weights apart."""
    is_resident: bool
    """Whether whole frames stay on the device too. If not, it holds only one tile's window."""

    def largest_tile(self) -> tuple[int, int]:
        return _largest(self.tiles)


def get_memory_share(host: Host) -> float:
    """The fraction of the device's memory that a model's activations may take by default."""
    return 0.6 if host.device.type == "cuda" else 0.25


def requires_whole_frame(tiling: str, fits_budget: bool, host: Host) -> bool:
    """Whether spandrel's `tiling` rules out tiles. The user is told where memory overrules it."""
    if tiling == "DISCOURAGED" and not fits_budget:
        host.notify(
            "This model works best on whole frames, but they exceed the memory budget, "
            "so it runs in tiles, which may be visible."
        )
    return tiling == "INTERNAL" or (tiling == "DISCOURAGED" and fits_budget)


def plans_for(
    model: VideoModel,
    video: Video,
    size: tuple[int, int],
    dtype: torch.dtype,
    memory: float | None,
    host: Host,
) -> list[Plan]:
    """With the largest tiles that fit the budget, and then with each smaller size."""
    share, per_pixel = get_memory_share(host), model.bytes_per_pixel(dtype)
    area = _get_tile_area(model, dtype, memory, host, prefers_speed=model.tiling == "SUPPORTED")
    sides = _list_tile_sides(area)
    if requires_whole_frame(model.tiling, video.width * video.height <= area, host):
        sides = [max(video.width, video.height), *sides * (model.tiling != "INTERNAL")]
    covers = (plan_tiles(video.height, video.width, side, model.tile_multiple) for side in sides)
    plans: list[Plan] = []
    for tiles, _ in groupby(covers):
        working = prod(_largest(tiles)) * per_pixel + _finishing_bytes(model, video, size)
        whole = working + _window_bytes(model, video, len(tiles) > 1)
        # Once memory has run out twice, smaller tiles alone are unlikely to mend it.
        fits = len(plans) < 2 and whole <= memory_budget(memory, host, share + FRAMES_SHARE)
        plans.append(Plan(tiles, whole if fits else working, fits))
    return plans


def plan_key_tiles(
    model: VideoModel, video: Video, dtype: torch.dtype, memory: float | None, host: Host
) -> list[Tile]:
    """The tiles in the cache key: those of the first plan, disregarding `model.tiling`.

    Keys that 0.4.0 stored disregard it, and must still match.
    """
    side = _list_tile_sides(_get_tile_area(model, dtype, memory, host, prefers_speed=True))[0]
    return plan_tiles(video.height, video.width, side, model.tile_multiple)


def _get_tile_area(
    model: VideoModel, dtype: torch.dtype, memory: float | None, host: Host, prefers_speed: bool
) -> float:
    """The maximum number of pixels in a tile."""
    area = memory_budget(memory, host, get_memory_share(host)) / model.bytes_per_pixel(dtype)
    is_capped = prefers_speed and memory is None and host.device.type == "cpu"
    return min(area, FASTEST_CPU_TILE**2) if is_capped else area


def _list_tile_sides(max_area: float) -> list[int]:
    return [side for side in TILE_LADDER if side**2 <= max_area] or [TILE_LADDER[-1]]


def _finishing_bytes(model: VideoModel, video: Video, size: tuple[int, int]) -> int:
    """One frame's copies on its way to the encoder, which are on the device in any case."""
    pixels = 3 * video.width * video.height * model.architecture.scale**2 + 4 * prod(size)
    return 4 * (3 + video.alpha) * pixels


def _window_bytes(model: VideoModel, video: Video, is_tiled: bool) -> int:
    """The frames that wait for the model, and the results that wait to be blended."""
    held = model.window * is_tiled + model.window_overlap
    frames = queue_length(video.width, video.height) + held * (1 + model.architecture.scale**2)
    return 4 * (3 + video.alpha) * video.width * video.height * frames


def plan_tiles(height: int, width: int, side: int, multiple: int = 1) -> list[Tile]:
    """The rows and columns of the cover with least overlap whose tiles are at most side² pixels.

    Each tile starts at a multiple of that many pixels.
    """
    overlap, area = TILE_OVERLAP // multiple, side**2 // multiple**2
    down, across, smallest = -(-height // multiple), -(-width // multiple), 3 * overlap
    options = []
    for count in range(1, down // smallest + 2):
        rows = cover(range(down), max(-(-(down - overlap) // count) + overlap, smallest), overlap)
        if (widest := area // max(map(len, rows))) >= min(smallest, across):
            columns = cover(range(across), max(widest, smallest), overlap)
            options.append(list(product(rows, columns)))
    tiles = min(options, key=lambda tiles: sum(len(rows) * len(columns) for rows, columns in tiles))

    def in_pixels(span: Span, length: int) -> Span:
        return replace(span.scaled(multiple), stop=min(span.stop * multiple, length))

    return [(in_pixels(rows, height), in_pixels(columns, width)) for rows, columns in tiles]


def _largest(tiles: list[Tile]) -> tuple[int, int]:
    """Its width and height."""
    return max(len(columns) for _, columns in tiles), max(len(rows) for rows, _ in tiles)


def segment_length(model: VideoModel, video: Video, device: torch.device) -> int:
    """From arithmetic rather than a clock: a resumed job must cut its segments as the first did."""
    weights = sum(m.weight.numel() for m in model.modules() if isinstance(m, nn.Conv2d))
    flops = CPU_SEGMENT_FLOPS if device.type == "cpu" else GPU_SEGMENT_FLOPS
    affordable = flops / (2 * video.width * video.height * max(weights, 1))
    shortest = model.windows_per_segment * (model.window - model.window_overlap)
    return int(min(max(affordable, shortest), LONGEST_SEGMENT))
