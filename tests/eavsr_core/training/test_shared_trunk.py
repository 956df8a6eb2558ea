"""The features of the recipes in recipes/wide together, on a small network."""

import random
import re

import pytest
import torch
from footage import EXAMPLE, as_bytes, make, psnr
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import vgg

from damvsr import Host, load_model, read_video
from damvsr.cli.main import main
from damvsr.eavsr_core.training import clips, trainer
from damvsr.eavsr_core.training.recipe import Shape, read_recipe
from damvsr.video_core.ops.warp import vector
from damvsr.video_core.runtime.devices import forget_constants, retain_constants
from damvsr.video_core.runtime.weights import read_weights

RECIPE = """
steps = 120
validate_every = 20
learning_rate = 0.02
optimiser = "muon"
cuda_graphs = true
export_fp16 = true
soft_footage = "soft"
drawings = 0
color_jitter = 0.3
resize_factors = [1.0]
gated = { scale = 4, features = 16, widths = [24, 8, 8] }
pool = { clips = 6, frames = 3, side = 20, renew_every = 3 }
batches = [
    { clips = 2, frames = 3, side = 16, scored = 2, first_scored = 1 },
    { clips = 2, frames = 2, side = 16, scale = 2 },
]
damage = { blur = 0.5, isotropic = 0.5, reencode = 0.5 }

[loss]
sharpen_target = 1
denoise_target = 1
clean = 1
harm = 0.1
flat = 1
steadiness = 0.5
"""
ADVERSARIAL = """
lpips = 0.1
dists = 0.1
vgg16 = "vgg16.pth"
every = 4
pixel_gan = 0.5
feature_gan = 0.5
discriminator_channels = 4
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "VALIDATION", Shape(clips=3, frames=3, side=24))
    monkeypatch.chdir(tmp_path)
    frames = read_video(EXAMPLE).to_batch()
    for name, interval in (("photos", 20), ("soft", 200)):
        (tmp_path / name).mkdir()
        for index, frame in enumerate(as_bytes(frames[::interval])):
            Image.fromarray(frame).save(tmp_path / name / f"{index}.png")
    make(tmp_path / "soft" / "clip.mp4", frames[:3])
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


@pytest.fixture
def adversarial_recipe(directory):
    torch.manual_seed(0)
    torch.save(vgg.make_layers(vgg.cfgs["D"]).state_dict(prefix="features."), "vgg16.pth")
    (directory / "recipe.toml").write_text(RECIPE + ADVERSARIAL)
    return read_recipe(directory / "recipe.toml")


def test_one_run_improves_and_exports_both_scales_with_one_trunk(directory, capsys):
    assert main(["train", "recipe.toml", "photos", "run"]) == 0
    log = capsys.readouterr().err
    for scale in (4, 2):
        scores = [float(score) for score in re.findall(rf"([\d.]+) dB clean x{scale}", log)]
        assert scores[-1] > scores[0] + 0.05
        assert f"acutance soft x{scale}" in log and f"speckle soft x{scale}" in log
        with Image.open(f"run/validation/soft_x{scale}.png") as sheet:
            assert sheet.size == (2 * 128 * scale, 2 * 96 * scale)
    x4, x2 = (read_weights(directory / f"run/model{suffix}.safetensors") for suffix in ("", "_x2"))
    assert [key for key in x4 if not torch.equal(x4[key], x2[key])] == ["to_pixels.weight"]
    assert {weight.dtype for weight in x4.values()} == {torch.float16}
    names = "model.safetensors", "model_x2.safetensors", "checkpoint.pt"
    assert [load_model(f"run/{name}").architecture.scale for name in names] == [4, 2, 4]


def test_an_existing_x2_model_is_not_replaced(directory, capsys):
    (path := directory / "run" / "model_x2.safetensors").parent.mkdir()
    path.write_text("existing")
    assert main(["train", "recipe.toml", "photos", "run"]) == 1
    assert "would replace" in capsys.readouterr().err and path.read_text() == "existing"


def test_adversarial_run_resumes_to_the_same_weights(directory, adversarial_recipe):
    recipe = adversarial_recipe.model_copy(update={"curve": "constant", "soft_footage": None})
    for name, steps in (("resumed", 2), ("resumed", 4), ("whole", 4)):
        settings = recipe.model_copy(update={"steps": steps})
        trainer.train(settings, directory / "photos", directory / name, host=Host("cpu"))
    for name in ("model.safetensors", "model_x2.safetensors"):
        assert (directory / "resumed" / name).read_bytes() == (
            directory / "whole" / name
        ).read_bytes()


class OperationLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*args, **(kwargs or {}))


def test_step_after_warm_up_has_no_operation_that_breaks_graph_capture(
    directory, adversarial_recipe
):
    task = trainer.EavsrTask(adversarial_recipe, directory / "photos", None, torch.device("cpu"))
    batch, constants = task.batch(0, random.Random(0)), {}
    for _ in range(2):
        forget_constants()
        with retain_constants(constants), OperationLog() as log:
            for terms in task.losses(batch):
                torch.stack([*terms.values()]).sum().backward()
    assert "convolution_backward" in log.names
    # These read a value on the CPU, or make a tensor from Python data.
    assert not log.names & {"_local_scalar_dense", "nonzero", "equal", "lift_fresh"}


def test_retained_constants_survive_cache_eviction():
    like, constants = torch.zeros(1), {}
    with retain_constants(constants):
        expected = vector(like, 0.5, 0.25)
        for index in range(100):
            vector(like, index, 0)
        assert vector(like, 0.5, 0.25) is expected
    assert vector(like, 0.5, 0.25) is not expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_graphs_train_the_same_network_as_eager_steps(directory, adversarial_recipe):
    clip = read_video(EXAMPLE).to_batch()[None, :2, 40:104, 80:144].permute(0, 1, 4, 2, 3)
    results = []
    for index, (cuda_graphs, steps) in enumerate([(False, 12), (True, 12), (False, 4)]):
        update = {
            "cuda_graphs": cuda_graphs,
            "steps": steps,
            "curve": "constant",
            "learning_rate": 0.003,
        }
        recipe = adversarial_recipe.model_copy(update=update)
        path = trainer.train(
            recipe, directory / "photos", directory / str(index), host=Host("cuda")
        )
        results.append(load_model(path)(clip).detach())
    eager, graphed, early = results
    assert psnr(graphed, eager) > psnr(early, eager) + 10
