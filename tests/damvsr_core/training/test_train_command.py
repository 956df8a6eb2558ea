import socket
import subprocess
import sys

import pytest
import tiny
import torch
from footage import ROOT, command
from transformers import GLPNConfig, GLPNForDepthEstimation, GLPNImageProcessor

from damvsr import load_controlnet
from damvsr.cli.main import main
from damvsr.damvsr_core.training.controlnet import ControlNetTask
from damvsr.damvsr_core.training.recipe import read_recipe
from damvsr.video_core.runtime.weights import read_weights, write_weights


@pytest.fixture
def line(files, models, tmp_path):
    def words(recipe, *options, run="run"):
        given = "train", recipe, files.footage, tmp_path / run, "--models", models, *options
        return [*map(str, given), "--device", "cpu"]

    return words


def test_the_shipped_recipes_are_the_papers():
    for trains, steps in (("controlnet", 60_000), ("backward", 45_000), ("decoder", 10_000)):
        recipe = read_recipe(ROOT / "recipes" / f"damvsr_{trains}.toml")
        assert (recipe.trains, recipe.steps, recipe.frames) == (trains, steps, 14)
        assert recipe.learning_rate * recipe.rate_share(steps - 1) == 8e-5
    miniature = map(read_recipe, (ROOT / "recipes" / "miniature").glob("*.toml"))
    assert {recipe.trains for recipe in miniature} == {"controlnet", "backward", "decoder"}


def test_a_depth_controlnet_is_shown_each_clips_own_depth(
    line, write_recipe, tmp_path, monkeypatch
):
    torch.manual_seed(0)
    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
    config = GLPNConfig(decoder_hidden_size=8, initializer_range=0.2, **sizes)
    GLPNForDepthEstimation(config).save_pretrained(estimator := tmp_path / "estimator")
    GLPNImageProcessor().save_pretrained(estimator)
    shown, error = [], ControlNetTask.error
    monkeypatch.setattr(ControlNetTask, "error", lambda *x: shown.append(x[-1]) or error(*x))
    recipe = write_recipe("controlnet", hint="depth", steps=1, clips=2, pool=0)
    assert main(line(recipe, "--depth-model", estimator)) == 0
    assert load_controlnet(tmp_path / "run" / "model.safetensors", "depth")
    for hint in shown[0]:
        assert (hint.min(), hint.max()) == (-1, 1) and torch.equal(hint[:, 0], hint[:, 2])
    assert not torch.equal(*shown[0])


def test_two_processes_under_accelerate_equal_one(line, write_recipe, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    )
    settings = {"steps": 2, "pool": 0, "gradient_checkpointing": True}
    call = command(tmp_path, *line(write_recipe("backward", **settings), run="two"))
    call["args"][:1] = [sys.executable, *launch.split()]
    subprocess.run(**call, check=True, timeout=600)
    assert main(line(write_recipe("backward", accumulate=2, **settings), run="one")) == 0
    two, one = (read_weights(tmp_path / run / "model.safetensors") for run in ("two", "one"))
    # A step moves a weight by about 4e-3. Adam magnifies rounding where a gradient is nearly zero.
    assert max((two[key] - one[key]).abs().mean() for key in one) < 1e-5


@pytest.mark.parametrize(
    ("trains", "changes", "options", "message"),
    [
        ("unet", {}, "", "'trains' must be one of controlnet, backward, decoder"),
        ("backward", {"width": 100}, "", "wrong at 'width'"),
        ("backward", {"rank": 4}, "", "wrong at 'rank'"),
        ("decoder", {"classifier": ""}, "", "give 'classifier'"),
        ("controlnet", {"hint": "depth"}, "", "run damvsr download depth-estimator"),
        ("controlnet", {}, "--controlnet other", "no use of --controlnet"),
        ("", {}, "--svd other", "no use of --svd"),
        ("backward", {}, "--controlnet other", "a UNet with another num_attention_heads"),
        ("controlnet", {}, "--start-from lora.safetensors", "is not a ControlNet"),
        ("decoder", {}, "--start-from lora.safetensors", "not this decoder's LoRA of rank 4"),
    ],
)
def test_mistakes_are_explained(
    trains, changes, options, message, line, write_recipe, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    tiny.save_folder(tmp_path / "other", "controlnet", num_attention_heads=[1] * 4)
    write_weights(tiny.weights("vae_lora"), tmp_path / "lora.safetensors")
    recipe = write_recipe(trains, **changes) if trains else ROOT / "recipes" / "compact_x2.toml"
    assert main(line(recipe, *options.split())) == 1
    assert message in capsys.readouterr().err
