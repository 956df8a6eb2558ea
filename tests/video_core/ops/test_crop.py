import pytest
import torch
from footage import Audio, make, play, scene
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from damvsr import DamvsrError, read_video
from damvsr.cli.main import main
from damvsr.video_core.ops.crop import parse_crop


def boxed(clip, left, top, right, bottom):
    return F.pad(clip, (0, 0, left, right, top, bottom))


def test_noisy_black_borders_are_found_said_and_cut_before_the_model(tmp_path, capsys):
    clip = boxed(scene(8, 32, 48), 8, 6, 0, 10)
    clip += 0.04 * torch.rand(clip.shape, generator=torch.Generator().manual_seed(0))
    source = make(tmp_path / "in.mp4", clip, sounds=[Audio(seconds=0.32)])
    for name, crop in (("found.mp4", "auto"), ("given.mp4", "8:6:0:10")):
        assert main(["upscale", str(source), str(tmp_path / name), "--crop", crop]) == 0
    assert capsys.readouterr().err.count("black borders of 8:6:0:10") == 1
    assert (tmp_path / "found.mp4").read_bytes() == (tmp_path / "given.mp4").read_bytes()
    played = play(tmp_path / "found.mp4")
    assert played.video["size"] == (96, 64) and played.sounds == play(source).sounds


def test_what_any_frame_shows_is_kept(tmp_path):
    clip = boxed(scene(9, 32, 48), 0, 12, 0, 12)
    clip[0], clip[7, 48:52, 20:30] = 0, 1  # a fade from black, and a caption in the border
    video = read_video(make(tmp_path / "in.mp4", clip), crop="auto")
    assert (video.width, video.height) == (48, 40)


def test_a_black_video_is_left_whole_and_too_large_a_crop_is_refused(tmp_path):
    source = make(tmp_path / "in.mp4", torch.zeros(2, 32, 48, 3))
    assert read_video(source, crop="auto").fingerprint() == read_video(source).fingerprint()
    with pytest.raises(DamvsrError, match="leaves nothing of a 48x32"):
        read_video(source, crop=(24, 0, 24, 0))


@given(st.text("0123456789:, -.a", max_size=14) | st.lists(st.integers(-1, 99), max_size=5))
def test_any_crop_is_four_margins_or_one_sentence(crop):
    try:
        margins = parse_crop(crop)
    except DamvsrError as error:
        assert "LEFT:TOP:RIGHT:BOTTOM" in str(error)
    else:
        assert len(margins) == 4 and min(margins) >= 0 and parse_crop(margins) == margins
