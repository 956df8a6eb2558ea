import random
from dataclasses import replace

import pytest
import tiny
import torch
from diffusers import EulerDiscreteScheduler, StableVideoDiffusionPipeline
from footage import scene
from PIL import Image
from transformers import CLIPImageProcessorPil

import damvsr
from damvsr import PRESETS, Control, DamvsrError, Host, Video
from damvsr.damvsr_core.loading.architectures import build
from damvsr.damvsr_core.sampling import drift
from damvsr.damvsr_core.sampling.engine import ClipInputs, Engine
from damvsr.damvsr_core.sampling.tiles import TileGrid

pytestmark = pytest.mark.slow

QUICK = PRESETS["edit"].changed(steps=2, guidance=1)


def picture(seed):
    return scene(1, 16, 16, seed)[0]


@pytest.fixture
def edit(svd, options):
    def run(images, pictures, preset=QUICK, **changes):
        video = images if isinstance(images, Video) else Video.from_batch(images)
        given = {"model": svd, "preset": preset, **options, **changes}
        return damvsr.edit(video, pictures, **given).to_batch()

    return run


def test_an_edit_in_the_middle_reaches_both_ends(edit, sampled):
    images = scene(50, 16, 16)
    one, other = edit(images, {20: picture(1)}), edit(images, {20: picture(2)})
    assert sampled[:5] == [(20, 10), (10, 0), (20, 33), (33, 41), (41, 49)]
    assert ((one - other).abs().mean((1, 2, 3)) > 1e-3).all()


def test_chains_meet_in_a_two_way_clip_and_depend_on_their_own_edit_only(edit, sampled):
    images = scene(40, 16, 16)
    before = edit(images, {0: picture(1), 39: picture(2)})
    assert sorted(sampled) == [(0, 13), (13, 26), (39, 26)]
    after = edit(images, {0: picture(1), 39: picture(3)})
    assert sampled[3:] == [(39, 26), (13, 26)]
    assert torch.equal(before[:13], after[:13]) and not torch.equal(before[14], after[14])


def test_earlier_frames_are_sampled_as_the_reversed_video(edit, depth, monkeypatch):
    sample = Engine.sample
    monkeypatch.setattr(Engine, "sample", lambda engine, clip, *_: sample(engine, clip, "same"))
    images, guide = scene(4, 16, 16), scene(4, 16, 16, seed=4)
    back = edit(images, {3: picture(1)}, controls=[Control(depth, Video.from_batch(guide))])
    mirrored = [Control(depth, Video.from_batch(guide.flip(0)))]
    assert torch.equal(back.flip(0), edit(images.flip(0), {0: picture(1)}, controls=mirrored))


def test_each_controlnet_acts_by_its_own_strength(edit, rgb, depth):
    images = scene(3, 16, 16)
    source, near, far = (Video.from_batch(scene(3, 16, 16, seed)) for seed in (0, 1, 2))

    def result(*controls):
        return edit(images, {0: picture(1)}, controls=controls)

    assert torch.equal(result(Control(depth, near, 0)), result())
    assert torch.equal(
        result(Control(depth, near), Control(rgb, source, 0)), result(Control(depth, near))
    )
    different = [
        result(),
        result(Control(depth, near)),
        result(Control(depth, far)),
        result(Control(depth, near, invert=True)),
        result(Control(depth, near), Control(rgb, source, 0.5)),
        result(Control(depth, near), Control(rgb, source)),
    ]
    assert torch.pdist(torch.stack(different).flatten(1)).min() > 1e-3
    halves = result(Control(depth, near, 0.5), Control(depth, near, 0.5))
    torch.testing.assert_close(halves, different[1], atol=1e-4, rtol=0)


def test_the_source_shows_through_only_below_full_strength(svd):
    def start(strength, source):
        sampling = PRESETS["edit"].changed(strength=strength).sampling
        engine = Engine(svd, [], sampling, TileGrid((64, 64), (64, 64)), Host("cpu"))
        return engine.start(ClipInputs(source, [], []), torch.ones(1, 4, 8, 8))

    source = scene(1, 64, 64).permute(0, 3, 1, 2)
    torch.testing.assert_close(start(1, source), torch.full((1, 4, 8, 8), 700.0007))
    clean = 0.18215 * svd.encoder(2 * source - 1)
    torch.testing.assert_close(start(0.6, source), clean + 35.4, atol=0.05, rtol=0)


@pytest.mark.usefixtures("inference")
def test_one_direction_without_a_controlnet_is_diffusers_own_pipeline(svd):
    networks = {}
    for part in (svd.unet, svd.vae, svd.image_encoder):
        networks[part.kind] = build(part.kind, part.config).eval()
        networks[part.kind].load_state_dict(part.tensors)
    pipeline = StableVideoDiffusionPipeline(
        **networks,
        scheduler=EulerDiscreteScheduler(**tiny.config("scheduler")),
        feature_extractor=CLIPImageProcessorPil(**tiny.config("feature_extractor")),
    )
    pixels = (255 * scene(1, 64, 128)[0]).byte()
    start = torch.randn(1, 5, 4, 8, 16, generator=torch.Generator().manual_seed(1))
    theirs = pipeline(
        Image.fromarray(pixels.numpy()),
        height=64,
        width=128,
        num_frames=5,
        num_inference_steps=6,
        latents=start,
        generator=torch.Generator().manual_seed(2),
        output_type="latent",
    ).frames[0]

    draws = iter([start[0], torch.randn(1, 3, 64, 128, generator=torch.Generator().manual_seed(2))])
    sampling = PRESETS["edit"].changed(steps=6).sampling
    engine = Engine(svd, [], sampling, TileGrid((128, 64), (128, 64)), Host("cpu"))
    clip = ClipInputs([None] * 5, [pixels.permute(2, 0, 1) / 255], [])
    *_, ours = engine.steps(clip, lambda _: next(draws), random.Random(0))
    assert (ours - theirs).norm() / theirs.norm() < 1e-4


def test_nothing_crosses_a_cut_or_leaves_the_mask(edit):
    images = scene(9, 16, 16)
    video = replace(Video.from_batch(images), cuts=(3, 6))
    moving = torch.zeros(9, 16, 16, 1)
    for index in range(9):
        moving[index, :, index : index + 4] = 1
    for mask in (moving, moving[:1]):
        result = edit(video, {4: picture(1)}, mask=Video.from_batch(mask))
        may_change = mask.bool().expand_as(images).clone()
        may_change[:3] = may_change[6:] = False
        assert torch.equal(result != images, may_change)


def test_wrong_lengths_are_refused_with_both_figures(edit, depth):
    images, short = scene(5, 16, 16), Video.from_batch(scene(4, 16, 16))
    with pytest.raises(DamvsrError, match="depth video has 4 frames and the source has 5"):
        edit(images, {0: picture(1)}, controls=[Control(depth, short)])
    with pytest.raises(DamvsrError, match="mask has 4 frames and the video has 5"):
        edit(images, {0: picture(1)}, mask=short)
    with pytest.raises(DamvsrError, match="at least one edited frame"):
        edit(images, {})


def test_depth_has_one_range_for_each_shot(depth):
    metres = torch.linspace(2, 4, 16).expand(6, 16, 16).clone()
    metres[1, :4], metres[3:] = 6, 10 * metres[3:]  # something comes near, and then a cut
    control = Control(depth, Video.from_batch(metres[..., None]))
    shown = control.shown((3,), Host()).to_batch()[..., 0]
    assert torch.equal(shown[0, 8], shown[1, 8])
    assert [float(shown[n].max()) for n in (0, 1, 3)] == pytest.approx([0.5, 1, 1])
    inverted = replace(control, invert=True).shown((3,), Host())
    assert torch.equal(next(inverted.frames(4))[0], 1 - shown[4])
    nearness = next(replace(control, distances=True).shown((3,), Host()).frames())[0, 8]
    torch.testing.assert_close(nearness, (1 / metres[0, 8] - 1 / 6) * 3)


def test_drift_is_undone_but_an_edit_and_a_change_of_light_are_not():
    first, last = scene(2, 48, 64, speed=(3, 9)).permute(0, 3, 1, 2)
    last = 0.8 * last
    warm = torch.tensor([0.08, 0, -0.08]).view(3, 1, 1)
    edited = first + warm
    edited[:, :12, :12] = 1  # an object that has left by the last frame
    wanted = (last + warm).clamp(0, 1)
    drifted = (wanted - 0.4) * 1.1 + 0.45
    fixed = drift.corrected(drifted, drift.correction(drifted, last, drift.tint(edited, first)))
    assert (fixed - wanted).abs().mean() < 0.1 * (drifted - wanted).abs().mean()


def test_a_chain_ends_with_its_edits_tint(edit):
    images = 0.3 + 0.4 * scene(20, 32, 32)
    result = edit(images, {0: images[0] + torch.tensor([0.15, 0, -0.15])})
    tint = (result[-1] - images[-1]).flatten(0, 1).median(0).values
    torch.testing.assert_close(tint, torch.tensor([0.15, 0, -0.15]), atol=0.04, rtol=0)


def test_a_transparent_reference_is_a_layer_over_its_frame():
    images, layer = scene(1, 16, 16), torch.zeros(16, 16, 4)
    layer[:4] = 1
    plan = damvsr.plan_keyframes(Video.from_batch(images), 1)
    frame = images[0].permute(2, 0, 1)
    shown = damvsr.make_references(plan, {0: layer}).picture(0, frame, Host())
    assert torch.equal(shown[:, 4:], frame[:, 4:]) and (shown[:, :4] == 1).all()


def test_processes_share_out_whole_chains_and_then_their_meetings(svd, options, sampled):
    class Stop(Exception):
        pass

    class Member(Host):
        ranks = 2

        def meet(self):
            raise Stop

    video, pictures = Video.from_batch(scene(66, 16, 16)), {0: picture(1), 65: picture(2)}
    shares = []
    for Member.rank in (0, 1):
        with pytest.raises(Stop):
            damvsr.edit(
                video, pictures, model=svd, preset=QUICK, host=Member(), **options
            ).shared_work()
        shares.append(sampled[sum(map(len, shares)) :])
    assert shares == [[(0, 13), (13, 26)], [(65, 52), (52, 39)]]
