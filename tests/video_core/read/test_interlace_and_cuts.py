from fractions import Fraction

import numpy as np
import pytest
import torch
from footage import EXAMPLE, Audio, Notes, credits, deinterlaced, interlace, make, play, psnr, scene

from damvsr import Video, read_video, write_video

pytestmark = pytest.mark.slow

NTSC = Fraction(30000, 1001)
FLAGGED = {"x264-params": "interlaced=1:tff=1"}


def moving(frames, seed=0):
    return scene(frames, 96, 128, seed, speed=(0.4, 1.5))


def stored(tmp_path, clip, **settings):
    return make(tmp_path / "in.mkv", clip, pixels="yuv444p", rate=NTSC, **settings)


@pytest.mark.parametrize("options", [{}, FLAGGED], ids=["unflagged", "flagged tff"])
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_video_becomes_a_frame_per_field(tmp_path, order, options):
    fields = moving(40)
    video = read_video(stored(tmp_path, interlace(fields, order), options=options))
    assert (len(video), video.timeline.rate, video.timeline.duration) == (40, 2 * NTSC, 20 / NTSC)
    assert psnr(video.to_batch(), fields) > 38


def test_at_the_frame_rate_each_frame_comes_from_its_first_field(tmp_path):
    fields = torch.cat([moving(20), moving(20, seed=3)])
    video = read_video(stored(tmp_path, interlace(fields)), deinterlace_rate="frame")
    assert (len(video), video.timeline.rate, video.cuts) == (20, NTSC, (10,))
    assert psnr(video.to_batch(), fields[::2]) > 38
    torch.testing.assert_close(list(video.frames(13)), list(video.frames())[13:], rtol=0, atol=0)


def test_noisy_compressed_tape_is_still_recognised(tmp_path):
    fields = read_video(EXAMPLE).to_batch()
    noise = torch.randn(30, 180, 320, 1, generator=torch.Generator().manual_seed(0)) * 0.015
    tape = (interlace(fields) + noise).clamp(0, 1)
    assert len(read_video(make(tmp_path / "in.mp4", tape, rate=NTSC, options={"crf": "23"}))) == 60


@pytest.mark.parametrize("speed", [(0, 0), (0, 1.5), (0.2, 0), (1, 0), (3, 5)])
def test_progressive_video_flagged_as_interlaced_is_left_alone(tmp_path, speed):
    clip = scene(20, 96, 128, speed=speed)
    video = read_video(stored(tmp_path, clip, options=FLAGGED), host=(notes := Notes()))
    assert len(video) == 20
    assert "flagged as interlaced but shows no combing" in str(notes)
    assert psnr(video.to_batch(), clip) > 44


def is_left_alone(path):
    return torch.equal(read_video(path).to_batch(), read_video(path, deinterlace="off").to_batch())


@pytest.mark.parametrize("size", [11, 14, 20])
@pytest.mark.parametrize("speed", [1, 2, 3, 4])
def test_rolling_credits_are_told_from_interlaced_ones(tmp_path, speed, size):
    roll = credits(32, speed=speed, size=size)
    assert is_left_alone(make(tmp_path / "a.mp4", roll[:16], options={"crf": "23"}))
    if speed < 3:
        woven = make(tmp_path / "b.mp4", interlace(roll), options={"crf": "23"})
        assert len(read_video(woven)) == 32


@pytest.mark.parametrize("left", range(0, 240, 40))
def test_a_tilt_of_a_row_a_frame_is_left_alone(tmp_path, left):
    still = read_video(EXAMPLE, duration=0.01).to_batch()[0, :, left : left + 96]
    tilt = torch.stack([still[60 + row :][:64] for row in range(30)])
    assert is_left_alone(make(tmp_path / "in.mp4", tilt, options={"crf": "23"}))


@pytest.mark.parametrize("filters", ["yadif", "yadif=send_field", "bwdif", "w3fdif=mode=frame"])
def test_video_that_was_deinterlaced_before_is_left_alone(tmp_path, filters):
    woven = interlace(read_video(EXAMPLE, duration=1.28).to_batch()[:32, 40:136, 80:208])
    assert not is_left_alone(make(tmp_path / "a.mp4", woven))
    assert is_left_alone(make(tmp_path / "b.mp4", deinterlaced(woven, filters)))


def test_credits_after_an_interlaced_programme_keep_their_letters(tmp_path):
    fields, roll = moving(60), credits(12, 96, 128, speed=1)
    path = make(tmp_path / "in.mkv", torch.cat([interlace(fields), roll]), "ffv1", "bgr0")
    video = read_video(path, host=(notes := Notes()))
    frames = video.to_batch()
    assert psnr(frames[:60], fields) > 38
    assert torch.equal(frames[60:], roll.repeat_interleave(2, 0))
    assert torch.equal(next(video.frames(65)), frames[65].permute(2, 0, 1))
    assert "progressive at 1.20-1.68 s" in str(notes)


def test_pulldown_mixed_with_interlaced_video_is_all_deinterlaced(tmp_path):
    shown = torch.arange(32).repeat_interleave(torch.tensor([2, 3] * 16))
    fields = torch.cat([moving(32)[shown], moving(30, 1)])
    video = read_video(stored(tmp_path, interlace(fields)))
    assert psnr(video.to_batch(), fields) > 38


@pytest.mark.parametrize("phase", range(5))
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_telecine_gives_back_the_films_frames(tmp_path, order, phase):
    film = moving(40)
    shown = torch.arange(40).repeat_interleave(torch.tensor([2, 3] * 20))[
        2 * phase : 2 * phase + 80
    ]
    video = read_video(stored(tmp_path, interlace(film[shown], order)))
    assert (len(video), video.timeline.rate) == (32, Fraction(24000, 1001))
    frames = video.to_batch()
    found = [min(range(40), key=lambda i: (film[i] - frame).abs().mean()) for frame in frames]
    assert found == list(range(found[0], found[0] + 32))
    assert psnr(frames[1:], film[found[1:]]) > 44


@pytest.mark.parametrize(
    ("choice", "count"), [("off", 20), ("tff", 40), ("bff", 40), ("telecine", 16)]
)
def test_detection_can_be_overridden(tmp_path, choice, count):
    video = read_video(stored(tmp_path, interlace(moving(40))), deinterlace=choice)
    assert len(video) == len(video.to_batch()) == count


@pytest.mark.parametrize("skipped", [0, 2], ids=["whole", "opening combed"])
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_ten_bit_telecine_is_matched_without_loss(tmp_path, order, skipped):
    film = moving(24)
    shown = torch.arange(24).repeat_interleave(torch.tensor([2, 3] * 12))
    clips = {"film.mkv": film, "in.mkv": interlace(film[shown], order)[skipped:][:25]}
    paths = (make(tmp_path / n, c, "ffv1", "yuv444p10le", rate=NTSC) for n, c in clips.items())
    original, restored = (read_video(path).to_batch() for path in paths)
    assert torch.equal(restored[1:], original[skipped + 1 :][:19])
    assert psnr(restored[0], original[skipped]) > 40


def test_one_interlaced_shot_in_a_progressive_video_is_deinterlaced(tmp_path):
    fields, rest = moving(24, 1), moving(60, 2)
    path = stored(tmp_path, torch.cat([rest, interlace(fields)]))
    frames = read_video(path, host=(notes := Notes())).to_batch()
    assert notes == ["The video is interlaced at 2.00-2.40 s; deinterlacing that at the same rate."]
    assert psnr(frames[:60], rest) > 44
    assert psnr(frames[60:], fields[::2]) > 38


@pytest.mark.parametrize("choice", ["off", "tff", "telecine"])
def test_frames_are_the_same_from_wherever_they_are_pulled(tmp_path, choice):
    fields = torch.cat([moving(length, seed) for seed, length in enumerate((21, 25, 14))])
    video = read_video(stored(tmp_path, interlace(fields)), deinterlace=choice)
    frames = list(video.frames())
    assert len(video.cuts) == 2
    for start in range(1, len(video) + 1):
        torch.testing.assert_close(list(video.frames(start)), frames[start:], rtol=0, atol=0)


def test_deinterlacing_keeps_audio_in_sync(tmp_path):
    source = stored(tmp_path, interlace(moving(60)), sounds=[Audio(click=0.9)])
    write_video(read_video(source), tmp_path / "out.mp4")
    played = play(tmp_path / "out.mp4")
    assert played.times == pytest.approx(np.arange(60) / float(2 * NTSC), abs=1e-3)
    assert played.sounds[0]["clicks"] == pytest.approx([0.9], abs=0.003)


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("cut", [20, 21], ids=["between frames", "between fields"])
def test_the_deinterlacer_sees_nothing_across_a_cut(tmp_path, cut, order):
    def after_cut(seed):
        fields = torch.cat([moving(cut, seed), moving(44 - cut, 9)])
        video = read_video(make(tmp_path / "in.mkv", interlace(fields, order), "ffv1", "yuv444p"))
        assert video.cuts == (cut,)
        assert psnr(video.to_batch()[cut - 1], fields[cut - 1]) > 30
        return video.to_batch()[cut:]

    assert torch.equal(after_cut(1), after_cut(2))


def cuts_of(tmp_path, clip):
    in_file = read_video(make(tmp_path / "in.mp4", clip, options={"crf": "23"})).cuts
    assert Video.from_batch(clip).cuts == in_file
    return in_file


def test_cuts_are_found_even_around_a_short_shot(tmp_path):
    clip = torch.cat([moving(length, seed) for seed, length in enumerate((14, 5, 20, 9))])
    assert cuts_of(tmp_path, clip) == (14, 19, 39)


def test_unrelated_images_are_each_a_shot():
    tints = torch.cartesian_prod(*[torch.tensor([0.0, 0.5])] * 3)
    images = torch.cat([moving(1, seed) / 2 + tint for seed, tint in enumerate(tints)])
    assert Video.from_batch(images).cuts == tuple(range(1, 8))


def test_a_cut_within_one_scene_is_found(tmp_path):
    clip = read_video(EXAMPLE).to_batch()
    assert cuts_of(tmp_path, clip) == ()
    assert cuts_of(tmp_path, torch.cat([clip[:30, :120, :200], clip[30:, 60:, 120:]])) == (30,)


def test_a_cut_between_fast_pans_is_found(tmp_path):
    clip = torch.cat([scene(15, 96, 128, seed, speed=(0, 14)) for seed in (1, 2)])
    assert cuts_of(tmp_path, clip) == (15,)


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_flash_is_not_a_cut(tmp_path, length):
    clip = moving(30)
    clip[12 : 12 + length] = (clip[12 : 12 + length] + 0.7).clamp(0, 1)
    assert cuts_of(tmp_path, clip) == ()


@pytest.mark.parametrize("fades", [True, False])
def test_a_long_flash_is_not_a_cut(tmp_path, fades):
    clip = scene(30, 96, 128)
    light = torch.exp(-torch.arange(18) / 4) if fades else (torch.arange(18) < 5).float()
    clip[12:] = (clip[12:] + light.view(-1, 1, 1, 1)).clamp(0, 1)
    assert cuts_of(tmp_path, clip) == ()


@pytest.mark.parametrize(
    "look",
    [
        lambda clip: clip / 5,
        lambda clip: 0.25 + clip.mean(-1, keepdim=True).expand_as(clip) / 2,
        lambda clip: torch.nn.functional.pad(clip, (0, 0, 136, 136)),
    ],
    ids=["dark", "flat and grey", "between bars"],
)
def test_cuts_are_found_in_faint_pictures(tmp_path, look):
    assert cuts_of(tmp_path, look(torch.cat([moving(12, seed) for seed in range(3)]))) == (12, 24)


def test_a_light_switched_on_is_not_a_cut(tmp_path):
    clip = moving(30)
    clip[:15] *= 0.5
    assert cuts_of(tmp_path, clip) == ()


@pytest.mark.parametrize("held", [1, 3], ids=["film", "animation"])
@pytest.mark.parametrize("speed", [8, 25, 45])
def test_a_sudden_fast_pan_is_not_a_cut(tmp_path, speed, held):
    pan = scene(8, 96, 128, speed=(0, speed))
    clip = torch.cat([pan[[0] * 10], pan.repeat_interleave(held, 0), pan[[-1] * 10]])
    assert cuts_of(tmp_path, clip) == ()
