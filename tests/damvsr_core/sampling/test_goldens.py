"""The official code's outputs on small networks; tests/data/README.md says how they were made."""

import json
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file

from damvsr import Host, Video
from damvsr.damvsr_core.control.control import Control
from damvsr.damvsr_core.loading.architectures import RELEASED, config_from
from damvsr.damvsr_core.loading.checkpoints import empty
from damvsr.damvsr_core.networks.appearance import clip_input
from damvsr.damvsr_core.presets import PRESETS, Sampling
from damvsr.damvsr_core.sampling import euler
from damvsr.damvsr_core.sampling.engine import ClipInputs, Engine
from damvsr.damvsr_core.sampling.prediction import Hint, ImageConditioning, predict
from damvsr.damvsr_core.sampling.tiles import TileGrid
from damvsr.video_core.ops import colour_fix

pytestmark = pytest.mark.usefixtures("inference")
LIMITS = json.loads((tiny.DATA / "cases.json").read_text())["tolerances"]
RUNS = {"realworld": "real-world", "synthetic": "synthetic", "forward": "accelerated"}
FP32 = torch.float32


@cache
def golden(name):
    return load_file(tiny.DATA / f"{name}.safetensors")


def assert_near(found, wanted):
    assert found.numel() == wanted.numel()
    error = (found.cpu().flatten() - wanted.flatten()).norm() / wanted.norm()
    assert error <= LIMITS["relative_l2"]


def embedded_hint(network):
    return network.embed(golden("networks")["hint_u8"][0] / 255 * 2 - 1)


def test_the_formula_gives_the_goldens_weights():
    for component, check in json.loads((tiny.DATA / "weight_checks.json").read_text()).items():
        total = sum(value.double().abs().sum() for value in tiny.weights(component).values())
        assert float(total) == pytest.approx(check["sum_abs"], rel=1e-6)


@pytest.mark.parametrize("kind", RELEASED)
def test_full_size_networks_have_the_released_keys_and_shapes(kind):
    assert config_from(kind, tiny.config(kind, "full")) == RELEASED[kind]
    tensors = empty(kind, RELEASED[kind]).state_dict()
    assert {key: list(value.shape) for key, value in tensors.items()} == tiny.manifest("full")[kind]


def test_networks(svd, rgb):
    case, controlnet = golden("networks"), rgb.network(FP32)
    inputs = [case[name] for name in ("sample", "timestep", "context", "added_time_ids")]
    residuals = controlnet(*inputs, embedded_hint(controlnet))
    for found, name in zip(residuals, [*(f"down.{n:02}" for n in range(12)), "mid"], strict=True):
        assert_near(found, case[f"controlnet.{name}"])
    denoiser = svd.denoiser(FP32)
    assert_near(denoiser(*inputs, [0.3 * x for x in residuals]), case["unet.scale_0_3"])
    assert_near(denoiser(*inputs), case["unet.plain"])


@pytest.mark.parametrize(
    ("name", "sampling"),
    [
        ("no_cfg", Sampling(guidance=1, backward_control=1)),
        ("cfg", Sampling()),
        ("cfg_weighted", Sampling(weighted=True)),
    ],
)
def test_one_bidirectional_prediction(svd, rgb, name, sampling):
    case, network = golden("step"), rgb.network(FP32)
    conditionings = [
        ImageConditioning(case[f"context_{end}"], case[f"ref_latent_{end}"])
        for end in ("first", "last")
    ]
    hint = Hint(network, embedded_hint(network), (1, sampling.backward_control))
    scaled = case["latents"][0] / (case["sigma"] ** 2 + 1).sqrt()
    found = predict(svd.denoiser(FP32), scaled, case["timestep"], conditionings, [hint], sampling)
    assert_near(found, case[f"pred.{name}"])


def recorded_run(svd, rgb, sampling, device="cpu"):
    case = golden("clips")
    frames = case["lq_u8"] / 255
    control = Control(rgb, Video.from_batch(frames.permute(0, 2, 3, 1)))
    engine = Engine(svd, [control], sampling, TileGrid((128, 64), (128, 64)), Host(device))
    references = [case["ref_first"][0], case["ref_last"][0]][: 1 + sampling.bidirectional]
    draws = (case[name] for name in sorted(case) if name.startswith("noise."))
    return engine, ClipInputs(frames, references, [frames]), lambda shape: next(draws).view(shape)


def test_schedule_and_stages(svd, rgb):
    case, sigmas = golden("clips"), euler.noise_levels(30)
    torch.testing.assert_close(torch.tensor(sigmas), case["sigmas"])
    torch.testing.assert_close(
        torch.tensor(list(map(euler.time_of, sigmas[:-1]))), case["timesteps"]
    )
    engine, clip, noise = recorded_run(svd, rgb, Sampling())
    assert_near(engine.start(clip, noise((14, 4, 8, 16))), case["stage.start_latents"])
    (conditionings,) = engine.conditionings(
        clip.references, {*engine.grid.tiles}, noise((1, 3, 64, 128))
    ).values()
    for conditioning, end in zip(conditionings, ("first", "last"), strict=True):
        assert_near(conditioning.context, case[f"stage.context_{end}"])
        assert_near(conditioning.latent, case[f"stage.ref_latent_{end}"])


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_whole_run(svd, rgb, run, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    case, preset = golden("clips"), PRESETS[RUNS[run]]
    engine, clip, noise = recorded_run(replace(svd), rgb, preset.sampling, device)
    first, *_, last = engine.steps(clip, noise, random.Random(0))
    assert_near(first, case[f"{run}.latents_step12"])
    assert_near(last, case[f"{run}.latents"])
    frames = torch.stack(engine.decode(last, preset.finish.decoder_lora))
    assert (frames - case[f"{run}.frames"]).abs().max() <= LIMITS["frames_max_abs"]


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_run_of_ten_steps(svd, rgb, run):
    engine, clip, noise = recorded_run(svd, rgb, replace(PRESETS[RUNS[run]].sampling, steps=10))
    *_, last = engine.steps(clip, noise, random.Random(0))
    assert_near(last, golden("clips")[f"{run}.latents_10steps"])


@pytest.mark.parametrize("name", ["decoded", "decoded_lora"])
def test_decoder(svd, name):
    case, decoder = golden("codec"), svd.decoder(FP32, name == "decoded_lora")
    assert_near(
        torch.cat([decoder(x) for x in case["vae.latents"][0].split(2)]), case[f"vae.{name}"]
    )


def test_clip(svd):
    pixels = np.random.RandomState(2024).randint(0, 256, (576, 1024, 3))
    picture = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    assert_near(clip_input(picture, 224)[..., ::7, ::7], golden("codec")["clip.pixels_every_7th"])
    assert_near(svd.appearance(FP32)(picture), golden("codec")["clip.embedding"])


@pytest.mark.parametrize("name", ["wavelet", "adain", "unsharp"])
def test_finishing(name):
    case = golden("post")
    inputs = [case["generated"], case["source"]][: 1 if name == "unsharp" else 2]
    found = torch.stack(list(map(getattr(colour_fix, name), *inputs)))
    assert (found - case[name]).abs().max() <= LIMITS["post_max_abs"]
