from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from footage import Audio, interlace, make, play, scene

from damvsr import DamvsrError, Video, compare, read_video, temporal_profile, write_video
from damvsr.cli.main import main
from damvsr.video_core.ops.resize import resized


def counting(frames, size, rate=25):
    levels = torch.arange(frames).view(-1, 1, 1, 1).expand(-1, *size, 3) / 100
    return Video.from_batch(levels, Fraction(rate))


def test_a_wipe_shows_each_side_unchanged():
    left, right = scene(3), scene(3, seed=1)
    frames = compare(Video.from_batch(left), Video.from_batch(right), position=0.25).to_batch()
    assert torch.equal(frames[:, :, :15], left[:, :, :15])
    assert torch.equal(frames[:, :, 17:], right[:, :, 17:])


def test_videos_of_other_sizes_and_rates_are_matched_by_time():
    together = compare(counting(5, (8, 12)), counting(14, (16, 24), 50), "side-by-side")
    frames = (together.to_batch() * 100).round()
    assert frames.shape == (10, 16, 48, 3)
    assert frames[:, 8, 0, 0].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert frames[:, 8, -1, 0].tolist() == list(range(10))
    assert torch.equal(next(together.frames(7)), together.to_batch()[7].permute(2, 0, 1))


def test_a_temporal_profile_stacks_one_row_of_each_frame():
    clip = scene(5)
    assert torch.equal(temporal_profile(Video.from_batch(clip), row=0.25), clip[:, 12])


def test_a_profile_takes_no_more_frames_than_can_be_computed_again():
    slow = replace(Video.from_batch(scene(30, 8, 8)), segment_length=25)
    assert temporal_profile(slow).shape == (25, 8, 3)


def test_frames_paired_at_another_rate_are_another_job():
    images = scene(4, 8, 8)
    pairs = (
        compare(Video.from_batch(images, Fraction(rate)), Video.from_batch(images[:2]))
        for rate in (25, 50)
    )
    assert len({pair.fingerprint() for pair in pairs}) == 2


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Four slow seconds at ten frames each."""
    path, clip = tmp_path_factory.mktemp("source") / "in.mp4", scene(40, 24, 32, speed=(0.1, 0.3))
    return make(path, clip, rate=Fraction(10), sounds=[Audio(seconds=4, click=2.5)])


def result(source, path, **range_):
    write_video(
        resized(video := read_video(source, **range_), 2 * video.width, 2 * video.height), path
    )
    return path.parent if "%" in path.name else path


def compared(first, second, options):
    """The left and right halves of the command's result."""
    output = first.with_name("together.mkv")
    options = f"{options} --layout side-by-side --codec ffv1 --overwrite".split()
    assert main(["compare", *map(str, (first, second, output)), *options]) == 0
    return read_video(output, deinterlace="off").to_batch().chunk(2, 2)


def moments(frames, source):
    """Which of the source's frames each is most like."""
    truth = resized(read_video(source), frames.shape[2], frames.shape[1]).to_batch()
    return torch.cdist(frames.flatten(1), truth.flatten(1)).argmin(1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made", "options", "shown"),
    [
        ({"start": 2, "duration": 1}, "--start 2 --duration 1", range(20, 30)),
        ({"start": 2, "duration": 1}, "", range(20, 30)),
        ({"start": 2, "duration": 1}, "--duration 0.5", range(20, 25)),
        ({"start": 2, "duration": 1}, "--start 2.5", range(25, 30)),
        ({"start": 0.25}, "--start 0.25", range(3, 40)),
        ({"start": 0.1}, "", range(1, 40)),
        ({"start": 1, "duration": 2.5}, "--start 1 --duration 1", range(10, 20)),
        ({"duration": 3}, "--start 1 --duration 1", range(10, 20)),
        ({"duration": 1}, "", range(10)),
        ({}, "--start 2 --duration 1", range(20, 30)),
    ],
    ids=str,
)
def test_a_trial_is_shown_with_the_same_moments_of_its_source(
    tmp_path, source, made, options, shown
):
    trial = result(source, tmp_path / "trial.mp4", **made)
    for pair in ((source, trial), (trial, source)):
        assert [moments(half, source) for half in compared(*pair, options)] == [list(shown)] * 2


def test_a_range_that_a_trial_does_not_hold_is_refused(tmp_path, source, capsys):
    trial = result(source, tmp_path / "trial.mp4", start=2, duration=1)
    files = map(str, (source, trial, tmp_path / "out.mp4"))
    assert main(["compare", *files, "--start", "0.5", "--duration", "1"]) == 1
    assert "shows 2 to 3 s of the longer" in capsys.readouterr().err


def test_a_folder_of_frames_takes_its_sources_times_and_audio(tmp_path, source):
    trial = result(source, tmp_path / "trial" / "%02d.png", start=2, duration=1)
    halves = compared(source, trial, "--start 2 --duration 1")
    assert [moments(half, source) for half in halves] == [list(range(20, 30))] * 2
    played = play(source.with_name("together.mkv"))
    assert played.times == pytest.approx(np.arange(10) / 10)
    assert played.sounds[0]["clicks"] == pytest.approx([0.5], abs=0.03)


@pytest.mark.parametrize("options", ["", "--deinterlace tff"])
def test_only_the_source_is_deinterlaced(tmp_path, options):
    fields = scene(24, 48, 64, speed=(0.4, 1.5))
    source = make(tmp_path / "in.mp4", interlace(fields))
    combed = make(tmp_path / "out.mp4", interlace(scene(24, 96, 128, speed=(0.8, 3))))
    untouched = read_video(combed, deinterlace="off").to_batch()
    restored = resized(read_video(source), 128, 96).to_batch()
    left, right = compared(source, combed, options)
    torch.testing.assert_close((left, right), (restored[::2], untouched), rtol=0, atol=1 / 255)
    left, right = compared(combed, source, options)
    torch.testing.assert_close((left[::2], right), (untouched, restored), rtol=0, atol=1 / 255)


def test_ranges_of_one_file_are_matched_by_their_place_in_it(source):
    whole, trial = read_video(source), read_video(source, start=2, duration=1)
    for pair in ((whole, trial), (trial, whole), (whole.between(15, 30), whole.between(20, 35))):
        halves = compare(*pair, "side-by-side").to_batch().chunk(2, 2)
        assert all(torch.equal(half, trial.to_batch()) for half in halves)
    with pytest.raises(DamvsrError, match="different parts"):
        compare(whole.between(0, 10), trial)
