import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from damvsr import Host
from damvsr.damvsr_core.upscalers.tiles import Tiles

CPU = Host("cpu")
sides = st.integers(1, 150)


@given(sides, sides, st.sampled_from([1, 16, 32]))
@example(1, 1, 32)
def test_every_pixel_lands_in_its_place_from_tiles_that_the_model_takes(height, width, multiple):
    tiles = Tiles(scale=2, side=32, overlap=8, multiple=multiple)
    frame = torch.arange(3.0 * height * width).view(3, height, width)

    def generate(tile):
        assert all(side <= 32 and side % multiple == 0 for side in tile.shape[2:])
        assert tile[0, 0].numel() <= tiles.largest_area(frame)
        return F.interpolate(tile, scale_factor=2)

    assert_close(
        tiles.upscaled(frame, generate, CPU), F.interpolate(frame[None], scale_factor=2)[0]
    )


@pytest.mark.parametrize(
    ("width", "columns"),
    [
        (3, [[0, 1, 2, 1, 0, 1, 2, 1]]),
        (9, [[0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7, 8]]),
    ],
)
def test_a_tile_is_mirrored_only_where_the_frame_is_too_small(width, columns):
    seen = []

    def generate(tile):
        seen.append(tile[0, 0, 0].tolist())
        return tile

    Tiles(1, 8, 2, multiple=8).upscaled(torch.arange(width).float().expand(3, 1, -1), generate, CPU)
    assert seen == columns


def test_tiles_that_disagree_leave_no_step():
    levels = iter([0.0, 1.0])
    row = Tiles(4, 128, 32).upscaled(
        torch.zeros(3, 1, 200),
        lambda tile: torch.full((1, 3, 4, 4 * tile.shape[-1]), next(levels)),
        CPU,
    )[0, 0]
    assert (row[0], row[-1]) == (0, 1) and row.diff().abs().max() < 0.012
