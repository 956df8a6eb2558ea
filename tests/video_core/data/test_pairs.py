from fractions import Fraction

import pytest
import torch
from footage import EXAMPLE, make, psnr
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from damvsr import DamvsrError, Host, Video, read_video
from damvsr.cli.main import main
from damvsr.video_core.data import pairs
from damvsr.video_core.data.datasets import pairs_in
from damvsr.video_core.ops.downscale import downscale
from damvsr.video_core.ops.resize import resize

pytestmark = pytest.mark.slow

CORNERS = torch.tensor([[-1.0, -1, 1, 1], [-1, 1, -1, 1], [1, 1, 1, 1]])


@pytest.fixture(scope="module")
def world():
    return read_video(EXAMPLE).to_batch()[::6].permute(0, 3, 1, 2)


def film(world, zoom=3, x=0.1, y=-0.05, roll=0.01):
    """A noisy, tinted wide view, a 256x144 telephoto one, and the map from that into the first."""
    placement = torch.tensor(
        [[1 / zoom, -roll * 9 / 16 / zoom, x], [roll * 16 / 9 / zoom, 1 / zoom, y]]
    )
    grid = F.affine_grid(placement.expand(len(world), 2, 3), [len(world), 3, 144, 256], False)
    tele = F.grid_sample(world, grid, "bicubic", align_corners=False).clamp(0, 1)
    wide = torch.stack([resize(frame, 240, 135) for frame in world])
    noise = torch.randn(wide.shape, generator=torch.Generator().manual_seed(0)) / 255
    wide = wide * torch.tensor([0.7, 0.85, 0.8]).view(3, 1, 1) + 0.08 + noise
    return wide.permute(0, 2, 3, 1), tele.permute(0, 2, 3, 1), placement


@settings(max_examples=6)
@given(
    zoom=st.floats(2, 4),
    x=st.floats(-0.3, 0.3),
    y=st.floats(-0.3, 0.3),
    roll=st.floats(-0.03, 0.03),
    is_told=st.booleans(),
)
def test_a_known_placement_is_recovered(world, zoom, x, y, roll, is_told):
    wide, tele, placement = film(world[:1], zoom, x, y, roll)
    videos = Video.from_batch(wide), Video.from_batch(tele)
    (pair,) = pairs.align(*videos, 2, zoom * 1.05 if is_told else None, 0, Host("cpu"))
    in_telephoto_pixels = torch.tensor([[128], [72]]) * zoom
    error = (pair.small.placement - placement) @ CORNERS * in_telephoto_pixels
    assert error.norm(dim=0).max() < 0.25


def test_the_command_writes_pairs_in_time_and_colour_and_adds_to_them(world, tmp_path, capsys):
    wide, tele, _ = film(world)
    make(tmp_path / "wide.mkv", wide[:, :134].repeat_interleave(2, 0), rate=Fraction(50))
    make(tmp_path / "tele.mkv", tele[2:])
    paths = [str(tmp_path / name) for name in ("wide.mkv", "tele.mkv", "out")]
    for _ in range(2):
        assert main(["pairs", *paths, "--delay", "0.08", "--deinterlace", "off"]) == 0
    assert "8 of 8 frames" in capsys.readouterr().err
    ((small, large),) = pairs_in(tmp_path / "out", "train")
    small, large = (read_video(p).to_batch().permute(0, 3, 1, 2) for p in (small, large))
    assert (small.shape, large.shape) == ((8, 3, 36, 64), (8, 3, 144, 256))
    assert psnr(small, downscale(large, 4)) > 33
    assert main(["pairs", *paths, "--delay", "0.08", "--zoom", "3", "--duration", "0.2"]) == 0
    assert len(pairs_in(tmp_path / "out", "train")) == 2


def test_frames_that_do_not_match_end_a_sequence(world, tmp_path):
    wide, tele, _ = film(world[:1].expand(9, -1, -1, -1))
    wide[4] = wide[7] = 0.5
    assert pairs.make_pairs(Video.from_batch(wide), Video.from_batch(tele), tmp_path) == 4


def test_recordings_the_wrong_way_round_are_refused(world, tmp_path):
    wide, tele, _ = film(world[:3])
    with pytest.raises(DamvsrError, match="which is which"):
        pairs.make_pairs(Video.from_batch(tele), Video.from_batch(wide), tmp_path / "out")
    assert not (tmp_path / "out").exists()
