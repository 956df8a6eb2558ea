"""What a program hands the library without thinking: arrays, numbers and paths."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from footage import card, play, scene
from PIL import Image

import damvsr
from damvsr import DamvsrError, Video

FORMS = {
    "uint8 array": lambda clip: clip,
    "uint8 tensor": torch.from_numpy,
    "uint16 array": lambda clip: clip.astype(np.uint16) * 257,
    "float64 array": lambda clip: clip / 255,
    "reversed view": lambda clip: clip[..., ::-1].copy()[..., ::-1],
    "read-only array": lambda clip: np.broadcast_to(clip, clip.shape),
    "list of tensors": lambda clip: list(torch.from_numpy(clip)),
    "list of Pillow images": lambda clip: [*map(Image.fromarray, clip)],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_batch_gives_the_same_frames(form):
    images = Video.from_batch(FORMS[form](card(2))).to_batch()
    assert torch.allclose(images, torch.from_numpy(card(2)) / 255)


@pytest.mark.parametrize(
    "images", ["in.mp4", None, [], np.ones((1, 4, 4, 3), int), [np.ones((4, 4, 3)), np.ones(3)]]
)
def test_what_is_no_batch_is_refused(images):
    with pytest.raises(DamvsrError, match="Images must"):
        Video.from_batch(images)


def test_bytes_and_floats_of_the_same_values_are_stored_apart():
    clip = torch.from_numpy(card(2))
    assert Video.from_batch(clip).fingerprint() != Video.from_batch(clip.float()).fingerprint()


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, torch.nan])
def test_a_pixel_that_is_not_finite_does_not_spread(value):
    clean = scene(3, 16, 16)
    spoilt = clean.clone()
    spoilt[1, 0, 0, 0] = value
    assert (Video.from_batch(spoilt).to_batch() != clean).sum() == 1
    results = [damvsr.upscale(Video.from_batch(x)).to_batch() for x in (clean, spoilt)]
    assert (results[0] - results[1])[:, 16:, 16:].abs().max() < 0.02


def test_a_reference_may_be_an_array_of_bytes():
    plan = damvsr.plan_keyframes(Video.from_batch(card(2)), 1)
    given = damvsr.make_references(plan, {0: card(1)[0]}).given[0]
    assert torch.equal(given, next(plan.video.frames()))


@pytest.mark.parametrize(
    "given", [{"pictures": {0: "edit.png"}}, {"pictures": card(2)}, {"upscaler": "realesrgan"}]
)
def test_what_is_no_reference_or_upscaler_is_refused(given):
    with pytest.raises(DamvsrError, match="must"):
        damvsr.make_references(damvsr.plan_keyframes(Video.from_batch(card(2))), **given)


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        (30, 30),
        (12.5, Fraction(25, 2)),
        (np.float32(24), 24),
        (24000 / 1001, Fraction(24000, 1001)),
        (Fraction(30000 / 1001), Fraction(30000, 1001)),
        ("60000/1001", Fraction(60000, 1001)),
        (1 / 3, Fraction(1, 3)),
    ],
)
def test_a_rate_may_be_any_number(tmp_path, rate, exact):
    damvsr.write_video(Video.from_batch(card(3), rate), tmp_path / "out.mp4")
    assert play(tmp_path / "out.mp4").video["rate"] == exact


@pytest.mark.parametrize("rate", [0, -25, float("nan"), float("inf"), None, "fast", "1/0", 1e30])
def test_what_is_no_rate_is_refused(rate):
    with pytest.raises(DamvsrError, match="frame rate"):
        Video.from_batch(card(1), rate)


@pytest.mark.parametrize("name", ["plan_keyframes", "make_references", "propagate"])
def test_a_path_given_for_a_video_is_refused(name):
    with pytest.raises(DamvsrError, match=r"must come from .* this str"):
        getattr(damvsr, name)("in.mp4")


def test_what_is_no_video_name_or_encoding_is_not_written(tmp_path):
    video, path = Video.from_batch(card(1)), tmp_path / "out.mp4"
    for arguments in (("in.mp4", path), (card(1), path), (video, None), (video, path, "h264")):
        with pytest.raises(DamvsrError, match="this"):
            damvsr.write_video(*arguments)


def test_dir_lists_the_library():
    assert {"upscale", "read_video", "Video", "DamvsrError"} <= set(dir(damvsr))
    assert "import_module" not in dir(damvsr)
