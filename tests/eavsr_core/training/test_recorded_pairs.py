import random

import pytest
import torch
from footage import EXAMPLE, ROOT, psnr
from torch.nn import functional as F
from torchvision import models

from damvsr import DamvsrError, Host, load_model, read_video
from damvsr.eavsr_core.checkpoint import save_model
from damvsr.eavsr_core.networks.eavsr.network import Network
from damvsr.eavsr_core.training import clips
from damvsr.eavsr_core.training.recipe import Loss, Recipe, Shape, read_recipe
from damvsr.eavsr_core.training.start import new_network
from damvsr.eavsr_core.training.targets import aligned_target, guided_filter
from damvsr.eavsr_core.training.trainer import EavsrTask, train
from damvsr.video_core.media.images import save_still
from damvsr.video_core.ops.downscale import decimate, downscale
from damvsr.video_core.ops.flow import LucasKanade
from damvsr.video_core.runtime.weights import read_weights

TINY = {
    "scale": 2,
    "channels": 8,
    "features": 8,
    "blocks": (1, 1),
    "second_order": False,
    "attention": False,
    "resflow_levels": 0,
    "deform_groups": 0,
    "reconstruction_blocks": 0,
    "detail_only": True,
    "spynet": False,
}
PAPER = {"pixel": "l1", "align_position": True, "correct_colour": True}


@pytest.fixture(scope="module")
def sharp():
    return read_video(EXAMPLE).to_batch()[::10, 40:140, 100:200].permute(0, 3, 1, 2).contiguous()


@pytest.fixture(autouse=True)
def little_validation(monkeypatch):
    monkeypatch.setattr(clips, "VALIDATION", Shape(clips=1, frames=2, side=16))


def recipe(steps=1, loss=None, architecture=None, **settings):
    return Recipe(
        steps=steps,
        batches=[Shape(clips=2, frames=2, side=24)],
        architecture=TINY | (architecture or {}),
        loss=loss or {},
        **settings,
    )


def write(folder, **sides):
    for side, frames in sides.items():
        for number, frame in enumerate(frames):
            for index in range(2):
                save_still(frame.permute(1, 2, 0), folder / side / f"{number:03}" / f"{index}.png")
    return folder


def spoilt(sharp):
    """The input, its true upscale, and a copy of that moved by (3, 2) and recoloured."""
    tint = torch.tensor([0.85, 0.9, 0.8]).view(3, 1, 1)
    true = sharp[..., :96, :96]
    return downscale(true, 2), true, sharp[..., 2:98, 3:99] * tint + 0.07


def test_the_guided_filter_is_a_linear_fit_in_each_window(sharp):
    guide, source = sharp[:1, :1], sharp[3:4, 1:2]
    windows = [F.unfold(x[..., 18:83, 18:83].double(), 33)[0] for x in (guide, source)]
    design = torch.stack([windows[0].T, torch.ones_like(windows[0].T)], -1)
    slope, offset = torch.linalg.lstsq(design, windows[1].T[..., None]).solution.mean(0)
    expected = slope * guide[0, 0, 50, 50] + offset
    assert guided_filter(guide, source)[0, 0, 50, 50] == pytest.approx(expected.item(), abs=1e-4)


def test_the_target_takes_the_inputs_place_and_colours(sharp):
    small, true, given = spoilt(sharp)

    def score(flow, **loss):
        target, _ = aligned_target(small, given, Loss(**loss), flow)
        return psnr(target[..., 8:, 8:], true[..., 8:, 8:])

    published = score(LucasKanade(), correct_colour=True)
    assert published > score(None, correct_colour=True) + 1 > score(None) + 2
    assert score(LucasKanade(), correct_colour=True, keep_detail=True) > published + 3
    _, mask = aligned_target(small, sharp[..., 2:98, 3:99], Loss(), LucasKanade())
    assert mask[..., :2].mean() < 0.1 and mask[..., 8:-4, 8:-4].all()


def test_the_papers_loss_beats_plain_l1_on_spoilt_pairs(sharp, tmp_path):
    small, true, given = spoilt(sharp)
    write(tmp_path, wide=small, tele=given)

    def score(name, loss):
        settings = recipe(60, loss, learning_rate=0.01)
        network = load_model(train(settings, tmp_path, tmp_path / name, host=Host("cpu")))
        with torch.no_grad():
            return psnr(network(small[:1, None])[0], true[:1])

    assert score("paper", PAPER) > score("plain", {"pixel": "l1"}) + 1


@pytest.mark.parametrize(("small", "large"), [("LR", "HR"), ("LQ", "GT"), ("wide", "tele")])
def test_pairs_stored_at_one_size_are_downscaled_cropped_and_turned_together(
    sharp, tmp_path, small, large
):
    sources, _ = clips.open_clips(write(tmp_path, **{small: sharp[:2], large: sharp[:2]}), recipe())
    given, truth = clips.batch(sources[2], Shape(clips=8, frames=3, side=16), random.Random(0))
    expected = decimate(truth.flatten(0, 1), 2).clamp(0, 1)
    torch.testing.assert_close(given.flatten(0, 1), expected, atol=0.51 / 255, rtol=0)


def test_pairs_of_another_scale_are_refused(sharp, tmp_path):
    with pytest.raises(DamvsrError, match="or 1/2 of it, not 2 of 25x25"):
        clips.open_clips(write(tmp_path, wide=downscale(sharp[:2], 4), tele=sharp[:2]), recipe())


def test_the_gan_trains_both_sides_and_resumes_exactly(sharp, tmp_path):
    class Stopping(Host):
        def reach(self, done):
            raise KeyboardInterrupt

    small, _, given = spoilt(sharp[:2])
    write(tmp_path, wide=small, tele=given)
    torch.save(models.resnet18().state_dict(), classifier := tmp_path / "resnet.pth")
    judges = {"perceptual": 1, "classifier": classifier, "adversarial": 0.05}
    loss = PAPER | judges | {"discriminator_channels": 4}
    settings = recipe(3, loss, optimiser="adam", alignment_rate=0.1, checkpoint_every=1)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, tmp_path / "stopped", host=Stopping("cpu"))
    early = read_weights(tmp_path / "stopped" / "checkpoint.pt")["others"][0]["network"]
    resumed, whole = (train(settings, tmp_path, tmp_path / name) for name in ("stopped", "whole"))
    assert resumed.read_bytes() == whole.read_bytes()
    late = read_weights(tmp_path / "stopped" / "checkpoint.pt")["others"][0]["network"]
    assert not torch.equal(early["first.0.weight"], late["first.0.weight"])
    from_checkpoint = load_model(tmp_path / "whole" / "checkpoint.pt").state_dict()
    torch.testing.assert_close(from_checkpoint, load_model(whole).state_dict())


@pytest.mark.parametrize("deform_groups", [0, 2])
@pytest.mark.parametrize("resflow_levels", [0, 2])
def test_each_row_of_table_3_learns_in_every_weight(sharp, tmp_path, resflow_levels, deform_groups):
    switches = {"resflow_levels": resflow_levels, "deform_groups": deform_groups}
    settings = recipe(architecture=switches)
    task = EavsrTask(settings, write(tmp_path, LR=sharp[:2], HR=sharp[:2]), None, "cpu")
    (terms,) = task.losses(task.batch(0, random.Random(0)))
    sum(terms.values()).backward()
    assert all(p.grad.any() for p in task.network.parameters())
    keys = " ".join(task.network.state_dict())
    assert ("flow_l" in keys, "adastn" in keys) == (bool(resflow_levels), bool(deform_groups))


def test_a_wide_network_trains_and_validates_in_bf16(sharp, tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "VALIDATION", Shape(clips=1, frames=2, side=64))
    large = F.interpolate(sharp[:2], (128, 128))
    wide = {"channels": 32, "resflow_levels": 1, "deform_groups": 2}
    settings = recipe(loss=PAPER, architecture=wide, precision="bf16")
    model = load_model(train(settings, write(tmp_path, LR=large, HR=large), tmp_path / "run"))
    assert model.to_pixels.weight.dtype == torch.float32


def test_spynet_can_be_borrowed_alone(tmp_path):
    donor = Network(recipe(architecture={"spynet": True}).architecture)
    save_model(donor, path := tmp_path / "donor.safetensors")
    for borrow in ("all", "spynet"):
        network = new_network(recipe(architecture={"spynet": True}, borrow=borrow), path)
        torch.testing.assert_close(network.spynet.state_dict(), donor.spynet.state_dict())
        assert torch.equal(network.to_pixels.weight, donor.to_pixels.weight) == (borrow == "all")


def test_the_encoder_starts_from_vgg16(tmp_path):
    layers = models.vgg.make_layers(models.vgg.cfgs["D"][:7])
    torch.save(layers.state_dict(prefix="features."), path := tmp_path / "vgg16.pth")
    network = new_network(recipe(architecture={"detail_only": False}, vgg16=path), None)
    assert torch.equal(network.encoder.model.conv3_1.weight, layers[10].weight)


@pytest.mark.parametrize("name", ["eavsr_plus", "eavsrgan_plus", "own_pairs_x4"])
def test_the_recipes_for_recorded_pairs_use_the_aligned_target(name):
    loss = read_recipe(ROOT / "recipes" / f"{name}.toml").loss
    assert loss.align_position and loss.correct_colour
