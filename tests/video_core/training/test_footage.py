import random
from typing import get_args

import pytest
import torch
from footage import EXAMPLE, as_bytes, card, counters, make, psnr, scene
from PIL import Image

from damvsr import DamvsrError, read_video
from damvsr.video_core.training.codecs import Codec, compress, interlace
from damvsr.video_core.training.degradation import SEVERE, Damage, degrade
from damvsr.video_core.training.footage import split_footage
from damvsr.video_core.training.motion import Stills, synthesise
from damvsr.video_core.training.recordings import Recording

NONE = dict.fromkeys(("box", "soften", "noise", "compress", "compress_noisy"), 0)


@pytest.fixture(scope="module")
def clip():
    return read_video(EXAMPLE, duration=0.2).to_batch()[:4, :96, :128].permute(0, 3, 1, 2)


@pytest.mark.parametrize("codec", get_args(Codec))
def test_each_codec_loses_more_at_a_higher_crf_at_any_size(clip, codec):
    odd = clip[..., :51, :77]
    light, heavy = (psnr(compress(odd, crf, codec), odd) for crf in (12, 40))
    assert light > heavy + 3 > 20
    assert compress(clip[..., :8, :8], 30, codec).shape == (4, 3, 8, 8)


@pytest.mark.parametrize(
    "kind", ["blur", "box", "soften", "rescale", "sharpen", "tape", "noise", "jpeg", "compress"]
)
def test_each_kind_of_damage_acts_alone(clip, kind):
    def made(**shares):
        return degrade(clip, 2, 1, random.Random(3), Damage(**NONE | shares))

    assert torch.equal(made(), degrade(clip, 2, 0, random.Random(3)))
    assert 20 < psnr(made(**{kind: 1}), made()) < 55


@pytest.mark.parametrize("top_first", [True, False])
@pytest.mark.parametrize("length", [5, 6])
def test_interlacing_gives_each_frame_back_at_its_own_time(length, top_first):
    moving = scene(length, 46, 62, speed=(0, 3)).permute(0, 3, 1, 2)
    worn = interlace(moving, 12, "bwdif", top_first)
    assert worn.shape == moving.shape
    nearest = (worn[:, None] - moving).abs().mean((2, 3, 4)).argmin(1)
    assert nearest.tolist() == list(range(length))


def test_severe_damage_depends_only_on_the_seed(clip):
    first, again, other = (degrade(clip, 4, 1, random.Random(s), SEVERE) for s in (0, 0, 1))
    assert first.shape == (4, 3, 24, 32)
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_recording_gives_the_frames_asked_for_and_plays_a_short_shot_to_and_fro(tmp_path):
    make(tmp_path / "card.mkv", card(6))
    recording = Recording(tmp_path / "card.mkv")
    crops = recording.crop([3, 4, 5, 4], (8, 4, 56, 44))
    assert counters(as_bytes(crops.permute(0, 2, 3, 1))) == [3, 4, 5, 4]
    assert recording.pick(12, random.Random(0)) == [0, 1, 2, 3, 4, 5, 4, 3, 2, 1, 0, 1]


def test_clips_never_cross_a_cut(tmp_path):
    make(tmp_path / "cut.mkv", torch.cat([scene(12), scene(12, seed=5).flip(-1) * 0.4]))
    recording = Recording(tmp_path / "cut.mkv")
    shots = [{i // 12 for i in recording.pick(5, random.Random(seed))} for seed in range(40)]
    assert {frozenset(each) for each in shots} == {frozenset({0}), frozenset({1})}


def test_pictures_and_videos_mix_and_the_held_out_are_never_trained_on(tmp_path):
    for name, level in (("a.png", 0), ("b.png", 100)):
        Image.new("RGB", (64, 64), (level,) * 3).save(tmp_path / name)
    make(tmp_path / "c.mkv", torch.full((25, 48, 64, 3), 200 / 255))

    def levels(footage):
        clips = [footage.clip(2, 16, 32, 2, random.Random(seed)) for seed in range(12)]
        assert {clip.shape for clip in clips} == {(2, 3, 16, 32)}
        return {round(float(clip.mean()) * 2.55) for clip in clips}

    seen, held_out = split_footage(tmp_path)
    assert (levels(seen), levels(held_out)) == ({1, 2}, {0})
    with pytest.raises(DamvsrError, match="is 64x48, but the recipe needs 64x64"):
        for seed in range(12):
            seen.clip(2, 64, 64, 2, random.Random(seed))


def test_a_subfolder_is_a_video_only_if_it_holds_numbered_frames(tmp_path):
    camera = Image.Exif()
    camera[0x010F] = "a camera"
    for name in (
        "a",
        "b",
        "holiday/beach",
        "holiday/cat",
        "roll/IMG_1",
        "roll/IMG_2",
        "shot/1",
        "shot/2",
    ):
        (path := tmp_path / f"{name}.jpg").parent.mkdir(exist_ok=True)
        Image.new("RGB", (64, 64)).save(path, exif=camera if "IMG" in name else b"")
    assert [recording.path.name for recording in split_footage(tmp_path)[0].recordings] == ["shot"]
    Image.new("RGB", (32, 64)).save(tmp_path / "shot" / "3.jpg")
    with pytest.raises(DamvsrError, match=r"3\.jpg' is not the size"):
        split_footage(tmp_path)


def test_fast_pans_have_motion_blur():
    noise = torch.randint(256, (200, 200, 3), generator=torch.Generator().manual_seed(0))
    stills = Stills([Image.fromarray(noise.byte().numpy())], resize_factors=[1])

    def compute_mean_contrast(is_fast_pan):
        clips = (
            synthesise(stills, 3, 32, 32, 4, random.Random(seed), is_fast_pan) for seed in range(40)
        )
        return torch.stack([clip.std() for clip in clips]).mean()

    assert compute_mean_contrast(True) < 0.85 * compute_mean_contrast(False)
