from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from footage import EXAMPLE, psnr, scene
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional as F

from damvsr import DamvsrError, Host, Video, read_video, upscale
from damvsr.eavsr_core.checkpoint import bundled_model
from damvsr.eavsr_core.networks.gated import GatedNetwork
from damvsr.video_core.models.plan import TILE_LADDER, plan_tiles
from damvsr.video_core.ops.resize import output_size

pytestmark = pytest.mark.slow

SMALLEST_TILES = 0.001


def upscaled(images, scale, **settings):
    return upscale(Video.from_batch(images), scale, **{"precision": "fp32", **settings}).to_batch()


def resized(images, factor):
    planes = F.interpolate(
        images.permute(0, 3, 1, 2), scale_factor=factor, mode="bicubic", antialias=True
    )
    return planes.permute(0, 2, 3, 1).clamp(0, 1)


@pytest.fixture(scope="module")
def truth():
    return read_video(EXAMPLE).to_batch()


@pytest.mark.parametrize("scale", [2, 4])
def test_the_faithful_model_beats_bicubic_by_using_other_frames(truth, scale, device):
    small = resized(truth[:20], 1 / scale)
    together = psnr(upscaled(small, scale, model="faithful", host=Host(device)), truth[:20])
    alone = psnr(
        torch.cat([upscaled(frame[None], scale, model="faithful") for frame in small]), truth[:20]
    )
    assert together > alone + 0.2
    assert together > psnr(resized(small, scale), truth[:20]) + 0.8


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 3), (2, 1, 7, 3), (3, 5, 1, 4), (41, 3, 2, 1), (57, 9, 11, 3)]
)
@pytest.mark.parametrize("scale", [1, 1.5, 4, 8])
def test_any_size_length_and_scale(shape, scale):
    frames, height, width, channels = shape
    result = upscaled(torch.full(shape, 0.3), scale)
    assert result.shape == (frames, round(height * scale), round(width * scale), max(channels, 3))
    assert (result - 0.3).abs().max() < 1e-5


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("scale", [2, 4])
def test_a_ten_bit_ramp_comes_through_without_banding(scale, precision):
    ramp = (torch.arange(800, 960) / 1023).view(1, 1, -1, 1).expand(3, 24, -1, 3)
    levels = upscaled(ramp, scale, precision=precision)[1, :, 12 * scale : -12 * scale] * 1023
    ideal = 800 + (torch.arange(12 * scale, 148 * scale) + 0.5) / scale - 0.5
    assert (levels - ideal[:, None]).abs().max() < 0.25


@pytest.mark.parametrize("scale", [2, 4])
def test_colours_do_not_shift_and_monochrome_gains_none(truth, scale):
    clip = 0.2 + 0.6 * truth[:6, 60:140, 100:220]
    assert (upscaled(clip, scale).mean((1, 2)) - clip.mean((1, 2))).abs().max() < 0.05 / 255
    grey = upscaled(clip[..., :1], scale)
    assert torch.equal(grey.amax(-1), grey.amin(-1))


def test_bfloat16_is_close_to_float32(truth):
    small = resized(truth[:6], 0.25)
    assert psnr(upscaled(small, 4, precision="bf16"), upscaled(small, 4)) > 55


def test_windows_leave_no_join(truth):
    small = resized(truth, 0.25)
    with torch.no_grad():
        whole = bundled_model(4)(small.permute(0, 3, 1, 2)[None])[0].permute(0, 2, 3, 1).clamp(0, 1)
    windowed = upscaled(small, 4)
    assert (
        max(psnr(a, t) - psnr(b, t) for a, b, t in zip(whole, windowed, truth, strict=True)) < 0.25
    )

    def jumps(frames):
        return (frames - truth).diff(dim=0).square().mean((1, 2, 3)).sqrt()

    assert (jumps(windowed) - jumps(whole)).max() < 0.1 / 255


@pytest.mark.parametrize("canvas_in_memory", [True, False])
def test_tiles_leave_no_join(truth, canvas_in_memory, monkeypatch):
    monkeypatch.setattr("damvsr.video_core.ops.tiles.SHARE_OF_FREE_MEMORY", canvas_in_memory / 2)
    small = truth[:5, :130, 60:260]
    whole, tiled = upscaled(small, 2), upscaled(small, 2, memory=SMALLEST_TILES)
    assert not torch.equal(whole, tiled)
    difference = (whole - tiled).abs()
    assert max(difference.mean((0, 1, 3)).max(), difference.mean((0, 2, 3)).max()) < 0.75 / 255


@example(2049, 1, 384, 1)
@given(
    st.integers(1, 8192),
    st.integers(1, 8192),
    st.sampled_from(TILE_LADDER[:6]),
    st.sampled_from([1, 4]),
)
def test_tiles_fit_their_budget_and_are_used_only_when_needed(height, width, side, multiple):
    tiles = plan_tiles(height, width, side, multiple)
    assert not any(span.start % multiple for tile in tiles for span in tile)
    assert max(len(rows) * len(columns) for rows, columns in tiles) <= side**2
    padded = (height + -height % multiple) * (width + -width % multiple)
    assert (len(tiles) == 1) == (padded <= side**2)
    assert (tiles[-1][0].stop, tiles[-1][1].stop) == (height, width)


def test_frames_are_the_same_from_wherever_they_are_pulled():
    video = upscale(Video.from_batch(scene(70, 16, 20)), 2)
    frames = list(video.frames())
    for start in (1, 32, 33, 35, 37, 69, 70):
        torch.testing.assert_close(list(video.frames(start)), frames[start:], rtol=0, atol=0)


def test_frames_after_a_cut_do_not_depend_on_what_came_before():
    shot = scene(40, 24, 32, seed=5)
    for length, seed in ((7, 1), (33, 2)):
        clip = torch.cat([scene(length, 24, 32, seed), shot])
        assert torch.equal(upscaled(clip, 2)[length:], upscaled(shot, 2))


def test_only_a_window_of_frames_is_ever_held():
    pulled = []

    def read(start):
        for frame in source.frames(start):
            pulled.append(frame)
            yield frame

    source = Video.from_batch(scene(200, 8, 8))
    frames = upscale(replace(source, read=read), 2).frames()
    assert not pulled
    assert max(len(pulled) - index for index, _ in enumerate(frames)) <= 40
    assert len(pulled) == 200


def test_progress_rises_within_a_window():
    class Watching(Host):
        done, positions = 0, ()

        def reach(self, done):
            self.done = done

        def pulse(self, ahead=0):
            self.positions += (self.done + ahead,)

    upscale(Video.from_batch(scene(50, 8, 8)), 2, host=(host := Watching())).to_batch(host)
    assert all(0 <= round(b - a, 6) < 1 for a, b in pairwise(host.positions))
    assert host.positions[-1] == pytest.approx(50)


def test_running_out_of_memory_takes_smaller_tiles_and_says_so(monkeypatch, caplog):
    encode, limit = GatedNetwork.encode, 10_000

    def cramped(self, frame):
        if frame[0, 0].numel() > limit:
            torch.empty(1 << 60, dtype=torch.uint8)
        return encode(self, frame)

    clip = scene(2, 100, 150)
    expected = upscaled(clip, 2, memory=SMALLEST_TILES)
    monkeypatch.setattr(GatedNetwork, "encode", cramped)
    with caplog.at_level("INFO"):
        assert torch.equal(upscaled(clip, 2), expected)
    assert "Out of memory" in caplog.text
    limit = 0
    with pytest.raises(DamvsrError, match="even with tiles of"):
        upscaled(clip, 2)


def test_everything_that_changes_the_frames_changes_the_fingerprint():
    video, other = Video.from_batch(scene(2, 100, 150)), bundled_model(2)
    other.to_pixels.weight.data[0, 0, 0, 0] += 1e-3
    variants = [
        {},
        {"scale": 1.5},
        {"model": other},
        {"model": "faithful"},
        {"precision": "bf16"},
        {"strength": 0.5},
        {"memory": SMALLEST_TILES},
    ]
    prints = [upscale(video, **{"precision": "fp32", **v}).fingerprint() for v in [*variants, {}]]
    assert len(set(prints)) == len(variants)


def test_strength_mixes_the_result_with_a_plain_resize():
    clip = scene(3, 24, 32)
    plain, whole = resized(clip, 2), upscaled(clip, 2)
    torch.testing.assert_close(upscaled(clip, 2, strength=0), plain)
    torch.testing.assert_close(upscaled(clip, 2, strength=0.25), torch.lerp(plain, whole, 0.25))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strength": 1.5}, "strength must be between 0 and 1"),
        ({"strength": float("nan")}, "strength must be between 0 and 1"),
        ({"steadiness": 0.5}, "for image models"),
        ({"model": "fathful"}, "one of default, faithful, realbasicvsr"),
        ({"model": "absent.pth"}, "Cannot read the model"),
        ({"model": 3}, "must be a name"),
        ({"scale": 2, "width": 99}, "not both"),
        ({"width": 999}, "32 to 256 wide"),
    ],
)
def test_wrong_settings_are_refused_with_the_cause(settings, cause):
    with pytest.raises(DamvsrError, match=cause):
        upscale(Video.from_batch(scene(1, 24, 32)), **settings)


@given(st.integers(100, 200), st.integers(100, 200), st.integers(201, 799), st.integers(201, 799))
def test_a_box_is_filled_one_way_and_never_passed(width, height, box_width, box_height):
    video = Video.from_batch(torch.zeros(1, height, width, 1))
    across, down = output_size(video, height=box_height, width=box_width)
    assert min(box_width - across, box_height - down) == 0
    assert abs(across * height - down * width) <= 2 * max(width, height)
