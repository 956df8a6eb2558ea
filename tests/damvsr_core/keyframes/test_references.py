from dataclasses import replace

import pytest
import torch
from footage import EXAMPLE, scene

from damvsr import DamvsrError, Host, Video, make_references, plan_keyframes, read_video
from damvsr.damvsr_core.keyframes.plan import parse_anchors
from damvsr.damvsr_core.keyframes.references import report_bare_shots
from damvsr.video_core.ops.resize import resize

CLIP = scene(36, 18, 32)
VIDEO = Video.from_batch(CLIP)
TWO_SHOTS = replace(VIDEO, cuts=(20,))


class Listener(Host):
    said = ""

    def notify(self, message):
        self.said += message


class Inverter:
    cache_key = "inverter"

    def enhance(self, index, frame, host):
        return 1 - resize(frame, 64, 36)


def test_anchors_keep_their_order_which_the_cache_key_ignores():
    typed, ordered = (plan_keyframes(VIDEO, anchors=each) for each in ([30, 10], [10, 30]))
    assert typed.selected("") == [30, 10] and typed.indices == ordered.indices
    assert make_references(typed).cache_key[2] == (10, 30)


def test_a_shot_with_no_edit_is_named_and_can_be_given_an_anchor():
    plan = plan_keyframes(TWO_SHOTS, anchors=[5])
    report_bare_shots(make_references(plan, {5: CLIP[5]}), host := Listener())
    assert "Frames 20 to 35 stay as they are" in host.said
    assert parse_anchors("5, shots", TWO_SHOTS) == [5, 28] and parse_anchors("5", TWO_SHOTS) == [5]


def test_spacing():
    plan = plan_keyframes(VIDEO, spacing=7)
    assert plan.indices == [0, 7, 14, 21, 28, 35]
    assert make_references(plan).cache_key[5:] == (7,)
    with pytest.raises(DamvsrError, match="1 to 1000 frames apart, not 0"):
        plan_keyframes(VIDEO, spacing=0)


def test_moving_the_keyframes_is_announced():
    make_references(plan_keyframes(VIDEO), {26: CLIP[26]}, host=(host := Listener()))
    assert host.said == "Frame 26 was not a keyframe, so the keyframes have moved to 0, 13, 26, 35."


def test_only_a_picture_of_something_else_is_doubted():
    video = read_video(EXAMPLE, duration=0.04)
    (frame,) = video.to_batch()
    for picture, is_doubted in (((1 - frame).mul(3).round() / 3, False), (frame.flip(1), True)):
        make_references(plan_keyframes(video), {0: picture}, host=(host := Listener()))
        assert ("does not resemble" in host.said) == is_doubted


@pytest.mark.parametrize(
    ("given", "is_upscaled"),
    [(CLIP[0], True), (torch.zeros(36, 64, 4), True), (torch.zeros(36, 64, 3), False)],
    ids=["source's size", "layer", "result's size"],
)
def test_a_repainted_keyframe_keeps_the_upscalers_detail(given, is_upscaled):
    references = make_references(plan_keyframes(VIDEO), {0: given}, Inverter())
    frame = next(VIDEO.frames())
    picture, generated = (references.picture(index, frame, Host()) for index in (0, 13))
    assert torch.allclose(picture, generated, atol=1e-5) == is_upscaled
    assert isinstance(references.cache_key_of(0), tuple) == is_upscaled
