import random
import re
import shutil
from dataclasses import replace

import pytest
import torch
from footage import EXAMPLE, ROOT, as_bytes, make, scene
from PIL import Image

from damvsr import DamvsrError, Host, load_model, read_video
from damvsr.cli.main import main
from damvsr.eavsr_core.checkpoint import BUNDLED, bundled_model
from damvsr.eavsr_core.training import clips, trainer
from damvsr.eavsr_core.training.losses import flat, flicker, harm, is_clean, l1
from damvsr.eavsr_core.training.recipe import Loss, Recipe, Shape, read_recipe
from damvsr.eavsr_core.training.start import new_network
from damvsr.video_core.ops.downscale import downscale
from damvsr.video_core.training.degradation import degrade

RECIPE = """
steps = 60
validate_every = 10
learning_rate = 0.01
drawings = 1
batches = [{ clips = 2, frames = 3, side = 16 }]

[architecture]
scale = 2
channels = 8
features = 8
blocks = [1, 1]
resflow_levels = 2
deform_groups = 2
reconstruction_blocks = 0
detail_only = true
spynet = false
"""
GATED = """
steps = 60
validate_every = 10
learning_rate = 0.02
optimiser = "muon"
drawings = 1
pool = { clips = 6, frames = 4, side = 24, renew_every = 2 }
batches = [{ clips = 2, frames = 3, side = 16, scored = 2 }]
gated = { scale = 2, features = 16, widths = [16, 8, 8] }
loss = { clean = 1, harm = 1, steadiness = 0.5 }
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "VALIDATION", Shape(clips=3, frames=3, side=24))
    (tmp_path / "pictures").mkdir()
    for number, frame in enumerate(as_bytes(read_video(EXAMPLE).to_batch()[::20])):
        Image.fromarray(frame).save(tmp_path / "pictures" / f"{number}.png")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


@pytest.mark.parametrize("text", [RECIPE, GATED], ids=["eavsr", "gated"])
def test_the_command_trains_a_model_that_improves_and_loads(folder, capsys, text):
    (folder / "recipe.toml").write_text(text.replace("steps = 60", "steps = 150"))
    assert (
        main(["train", *(str(folder / name) for name in ("recipe.toml", "pictures", "run"))]) == 0
    )
    scores = [float(score) for score in re.findall(r"([\d.]+) dB clean", capsys.readouterr().err)]
    assert scores[-1] > scores[0] + 0.2
    assert (
        load_model(folder / "run" / "model.safetensors").architecture
        == read_recipe(folder / "recipe.toml").network
    )


@pytest.mark.parametrize("text", [RECIPE, GATED], ids=["eavsr", "gated"])
def test_a_stopped_run_resumes_to_the_same_weights(folder, text):
    (folder / "recipe.toml").write_text(text)

    class Stopping(Host):
        def reach(self, done):
            if done == 7:
                raise KeyboardInterrupt

    def run(name, host):
        recipe = read_recipe(folder / "recipe.toml").model_copy(
            update={"steps": 10, "checkpoint_every": 5}
        )
        return trainer.train(recipe, folder / "pictures", folder / name, host=host).read_bytes()

    with pytest.raises(KeyboardInterrupt):
        run("stopped", Stopping("cpu"))
    assert run("stopped", Host("cpu")) == run("whole", Host("cpu"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("steps = 60", "steps = -1", "'steps'"),
        ("steps = 60", "steps = 60\nstepz = 1", "'stepz'"),
        ("channels", "chanels", "chanels"),
        ("scale = 2", "scale = 3", "2 or 4"),
        ("steps = 60", "steps", "not TOML"),
        ("steps = 60", "steps = 60\ngated = {}", "leave out 'architecture'"),
        ("steps = 60", "steps = 60\nloss = { dists = 1 }", "need 'vgg16'"),
        ("= 60", "= 60\npool = { clips = 1, frames = 2, side = 16, renew_every = 1 }", "as long"),
        ("side = 16", "side = 16, scale = 4", "need 'gated' with scale = 4"),
        ("side = 16", "side = 16, scored = 2, first_scored = 2", "at most frames, which is 3"),
        ("steps = 60", "steps = 60\ncuda_graphs = true", "needs 'gated'"),
        ("steps = 60", "steps = 60\nloss = { pixel_gan = 1 }", "need 'lpips' or 'dists'"),
        ("steps = 60", "steps = 60\nloss = { grid = 1 }", "'loss.grid'"),
        ("steps = 60", "steps = 60\nsoft_footage = 'missing'", "missing"),
        ("spynet = false", "", "SPyNet is never trained"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(folder, old, new, cause):
    (folder / "recipe.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(DamvsrError, match=cause):
        trainer.train(read_recipe(folder / "recipe.toml"), folder / "pictures", folder / "run")


@pytest.mark.parametrize("scale", [2, 4])
def test_each_bundled_model_has_its_recipe(scale):
    recipe = read_recipe(ROOT / "recipes" / "bundled" / f"faithful_x{scale}.toml")
    assert recipe.network == bundled_model(scale, "faithful").architecture
    for name in (
        "bundled/default_base",
        "bundled/default_sharpen",
        "bundled/default_finish",
        "fine_tune",
    ):
        recipe = read_recipe(ROOT / "recipes" / f"{name}.toml")
        assert scale in recipe.scales
        assert replace(recipe.network, scale=scale) == bundled_model(scale).architecture


def test_the_wide_recipes_train_one_network_that_fits_12_mb_at_both_scales():
    pixel, adversarial = (
        read_recipe(ROOT / "recipes" / "wide" / f"{name}.toml") for name in ("pixel", "adversarial")
    )
    assert pixel.network == adversarial.network and pixel.scales == adversarial.scales == [4, 2]
    assert 2 * sum(p.numel() for p in new_network(pixel, None).parameters()) * 2 < 12e6


def test_starting_from_other_gated_widths_is_refused_unless_the_run_exists(folder):
    (folder / "recipe.toml").write_text(GATED.replace("steps = 60", "steps = 1"))
    arguments = read_recipe(folder / "recipe.toml"), folder / "pictures", folder / "run"
    with pytest.raises(DamvsrError, match=r"recipe's 'gated' has 16 and \[16, 8, 8\]"):
        trainer.train(*arguments, BUNDLED / "default_x2.safetensors")
    expected = trainer.train(*arguments).read_bytes()
    assert trainer.train(*arguments, BUNDLED / "default_x2.safetensors").read_bytes() == expected


def test_an_x2_run_starts_as_the_x4_model_downscaled(inference):
    architecture = replace(bundled_model(4).architecture, scale=2)
    recipe = Recipe(steps=1, gated=architecture, batches=[Shape(clips=1, frames=1, side=8)])
    clip = read_video(EXAMPLE).to_batch()[None, :2, 60:108, 100:148].permute(0, 1, 4, 2, 3)
    wanted = torch.nn.functional.avg_pool2d(bundled_model(4)(clip)[0], 2)
    started, fresh = (
        l1(new_network(recipe, start)(clip)[0] - wanted)
        for start in (BUNDLED / "default_x4.safetensors", None)
    )
    assert started < fresh / 3


def test_downscaling_is_matlabs_bicubic_with_mirrored_edges():
    impulses = torch.zeros(2, 1, 8, 16)
    impulses[0, ..., 8] = impulses[1, ..., 0] = 1
    middle, edge = downscale(impulses, 2)[:, 0, 0] * 256
    assert middle.tolist() == pytest.approx([0, 0, -3, 29, 111, -9, 0, 0], abs=1e-3)
    assert edge[:2].tolist() == pytest.approx([111 + 29, -9 - 3], abs=1e-3)


def test_damage_is_mild_and_keeps_the_colours():
    clip = read_video(EXAMPLE).to_batch()[:4, :128, :128].permute(0, 3, 1, 2)
    for seed in range(8):
        error = degrade(clip, 2, 1, random.Random(seed)) - degrade(clip, 2, 0, random.Random(seed))
        assert 0 < error.abs().mean() < 0.06
        assert error.mean((0, 2, 3)).abs().max() < 0.006


def test_a_run_may_grow_longer_but_not_change_what_it_teaches(folder, capsys):
    def status(steps, more=""):
        (folder / "recipe.toml").write_text(
            RECIPE.replace("steps = 60", f"steps = {steps}\n{more}")
        )
        return main(["train", *(str(folder / name) for name in ("recipe.toml", "pictures", "run"))])

    assert (status(1), status(2), status(3, "damaged = 1")) == (0, 0, 1)
    said = capsys.readouterr().err
    assert "holds step 1 of 2" in said and "another 'damaged'" in said


def test_a_finished_run_does_not_pass_for_one_on_other_footage(folder, capsys):
    def status(footage, steps=1):
        (folder / "recipe.toml").write_text(RECIPE.replace("steps = 60", f"steps = {steps}"))
        return main(["train", *(str(folder / name) for name in ("recipe.toml", footage, "run"))])

    shutil.copytree(folder / "pictures", folder / "copy")
    assert (status("pictures"), status("copy")) == (0, 0)
    Image.new("RGB", (320, 180)).save(folder / "copy" / "1.png")
    assert (status("copy"), status("copy", 2)) == (1, 0)
    said = capsys.readouterr().err
    assert "a finished run on other footage" in said and "footage has changed" in said


def test_a_video_too_small_to_crop_is_refused_before_the_first_step(folder):
    make(folder / "pictures" / "small.mp4", scene(1, 16, 16))
    with pytest.raises(DamvsrError, match=r"small\.mp4' is 16x16, but the recipe needs 32x32"):
        clips.open_clips(folder / "pictures", read_recipe(folder / "recipe.toml"))


def test_a_setting_newer_than_the_checkpoint_counts_as_its_default(folder):
    recipe = read_recipe(folder / "recipe.toml").model_copy(update={"steps": 1})
    trainer.train(recipe, folder / "pictures", folder / "older")
    state = torch.load(path := folder / "older" / "checkpoint.pt")
    del state["lesson"]["loss"]["steadiness"]
    torch.save(state, path)
    steady = recipe.model_copy(update={"steps": 2, "loss": Loss(steadiness=1)})
    with pytest.raises(DamvsrError, match="another 'loss'"):
        trainer.train(steady, folder / "pictures", path.parent)
    longer = recipe.model_copy(update={"steps": 2, "weight_decay": 0.5})
    trainer.train(longer, folder / "pictures", path.parent)
    assert torch.load(path)["optimiser"]["param_groups"][0]["weight_decay"] == 0.5


def test_an_error_that_moves_with_the_scene_is_no_flicker():
    picture, pattern = (scene(1, 64, 96, seed)[0].permute(2, 0, 1) for seed in (0, 1))

    def panned(image):
        return torch.stack([image[..., 4 * n : 4 * n + 64] for n in range(4)])[None]

    moving, stuck = panned(pattern), panned(pattern)[:, :1].expand(-1, 4, -1, -1, -1)
    steady, shimmering = (l1(flicker(each, panned(picture), 2)) for each in (moving, stuck))
    assert steady < shimmering / 5


def test_a_crop_of_a_clip_is_clean_only_if_it_was_no_more_than_downscaled():
    clip = read_video(EXAMPLE).to_batch()[:2, :128, :128].permute(0, 3, 1, 2)
    for damaged in (0, 1):
        small = degrade(clip, 4, damaged, random.Random(0))[..., 4:20, 8:24]
        assert is_clean(small, clip[..., 16:80, 32:96], 4).flatten().tolist() == [not damaged] * 2


def test_flat_areas_weigh_more():
    textured = (0.5 + 0.2 * (torch.arange(64) * torch.pi / 8).sin()).expand(1, 3, 64, 64)
    error = torch.full_like(textured, 0.01)
    assert flat(error, torch.zeros_like(error)) > 2 * flat(error, textured)


def test_harm_counts_only_beyond_its_margin():
    truth = torch.zeros(1, 3, 32, 32)
    result = truth + 20 / 255
    levels = [255 * float(harm(result, truth, truth, margin)) for margin in (0, 12, 25)]
    assert levels == pytest.approx([20, 8, 0], abs=0.01)
