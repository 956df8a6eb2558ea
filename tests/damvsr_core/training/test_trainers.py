import random
import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import tiny
import torch
from torch import nn

from damvsr import Host, load_controlnet, load_svd
from damvsr.damvsr_core.catalogue import CONTROLNET, SVD
from damvsr.damvsr_core.presets import PRESETS, Sampling
from damvsr.damvsr_core.sampling import euler
from damvsr.damvsr_core.sampling.prediction import Hint, ImageConditioning, predict
from damvsr.damvsr_core.training.clips import clips_in
from damvsr.damvsr_core.training.noising import Noised, noised
from damvsr.damvsr_core.training.recipe import RECIPES, read_recipe
from damvsr.damvsr_core.training.trainer import TASKS, train
from damvsr.video_core.runtime.weights import read_weights
from damvsr.video_core.training.loop import run_training

CPU = torch.device("cpu")
each_training = pytest.mark.parametrize("trains", RECIPES)


@pytest.fixture(scope="module")
def make_task(files, write_recipe):
    def make(trains, start_from=None, **changes):
        recipe = read_recipe(write_recipe(trains, **changes))
        return TASKS[trains](recipe, replace(files, start_from=start_from), CPU)

    return make


@pytest.fixture(scope="module")
def trained(make_task, tmp_path_factory):
    """A few steps of a training, with every network's tensors as they were before."""

    @cache
    def run(trains):
        torch.manual_seed(0)
        task = make_task(trains)
        before, loss = tensors_of(task), loss_of(task).item()
        export = run_training(
            lambda _: task, task.recipe, tmp_path_factory.mktemp("run"), Host(CPU)
        )
        return SimpleNamespace(task=task, before=before, loss=loss, export=export)

    return run


def tensors_of(task):
    parts = vars(task) | vars(getattr(task, "appearance_losses", task))
    networks = nn.ModuleDict({k: v for k, v in parts.items() if isinstance(v, nn.Module)})
    return {key: value.clone() for key, value in networks.state_dict().items()}


def changed_in(run):
    after = tensors_of(run.task)
    assert {"encoder", "appearance", "denoiser", "controlnet"} <= {k.split(".")[0] for k in after}
    return {key for key, value in run.before.items() if not torch.equal(value, after[key])}


def loss_of(task):
    torch.manual_seed(1)
    return sum(next(task.losses(task.batch(0, random.Random(0)))).values())


@each_training
def test_the_loss_falls_and_the_export_starts_another_run(trains, trained, make_task):
    run = trained(trains)
    assert loss_of(run.task).item() < 0.99 * run.loss
    again = make_task(trains, run.export).learners[0].model.state_dict()
    torch.testing.assert_close(again, run.task.learners[0].model.state_dict(), rtol=0, atol=0)


def test_the_controlnet_starts_as_the_unets_encoder_and_alone_changes(trained):
    run, unet = trained("controlnet"), tiny.weights("unet")
    copied = [k for k in unet if not k.startswith(("up_blocks", "conv_norm_out", "conv_out"))]
    assert all(torch.equal(run.before[f"controlnet.{key}"], unet[key]) for key in copied)
    outputs = [k for k in run.before if re.search("controlnet_(down|mid)_block", k)]
    assert len(outputs) == 26 and not any(run.before[key].any() for key in outputs)
    changed = changed_in(run)
    assert all(key.startswith("controlnet.") for key in changed)
    assert changed >= {k for k in run.before if k.startswith("controlnet.") and "weight" in k}


def test_only_the_temporal_value_and_output_weights_change(trained):
    run = trained("backward")
    trained_keys = {key for key in tiny.weights("unet_backward") if key.endswith("weight")}
    assert len(trained_keys) == 32 and read_weights(run.export).keys() == trained_keys
    assert changed_in(run) == {f"denoiser.unet.{key}" for key in trained_keys}


def test_only_the_lora_and_its_discriminator_change(trained):
    run = trained("decoder")
    released = tiny.weights("vae_lora").keys()
    assert len(released) == 14 and read_weights(run.export).keys() == released
    changed = changed_in(run)
    judges = {key for key in changed if key.startswith("discriminator.")}
    wanted = {f"decoder.decoder.{key}".replace(".weight", ".default.weight") for key in released}
    assert "discriminator.first.0.weight" in judges and changed - judges == wanted


@pytest.mark.usefixtures("inference")
@pytest.mark.parametrize("trains", ["controlnet", "backward"])
def test_inference_with_the_export_predicts_what_training_did(trains, trained, files):
    run, is_backward = trained(trains), trains == "backward"
    denoiser = load_svd(files.models[SVD], is_backward and run.export).denoiser(torch.float32)
    controlnet = load_controlnet(files.models[CONTROLNET] if is_backward else run.export)
    network = controlnet.network(torch.float32)
    torch.manual_seed(0)
    latents, hints = torch.randn(2, 3, 4, 8, 8), torch.randn(2, 3, 3, 64, 64)
    conditionings = [
        ImageConditioning(torch.randn(2, 1, 24), torch.randn(2, 4, 8, 8)) for _ in range(2)
    ]
    times = torch.tensor([0.5, -0.2])

    def predicted(clip, ends):
        own = [
            ImageConditioning(x.context[clip, None], x.latent[clip, None])
            for x in conditionings[:ends]
        ]
        hint, sampling = Hint(network, network.embed(hints[clip]), (1, 1)), Sampling(guidance=1)
        return predict(denoiser, latents[clip], times[clip, None], own, [hint], sampling)

    # Two references give the mean of both passes.
    wanted = [
        2 * predicted(n, 2) - predicted(n, 1) if is_backward else predicted(n, 1) for n in (0, 1)
    ]
    assert run.task.error(Noised(latents, times, torch.stack(wanted)), conditionings, hints) < 1e-7


@pytest.mark.usefixtures("inference")
def test_inference_with_the_lora_decodes_what_training_did(trained, files):
    run, latents = trained("decoder"), torch.randn(2, 4, 8, 8, generator=torch.manual_seed(0))
    svd, wanted = load_svd(files.models[SVD], None, run.export), run.task.decoder(latents)
    torch.testing.assert_close(svd.decoder(torch.float32, True)(latents), wanted, atol=1e-3, rtol=0)
    assert (svd.decoder(torch.float32)(latents) - wanted).abs().max() > 0.05


def test_the_decoder_learns_from_the_steps_that_it_is_asked_to(make_task):
    sampling = make_task("decoder", sampling_steps=8).sampling
    assert sampling.steps - sampling.first_step == 8
    assert replace(sampling, steps=30) == PRESETS["synthetic"].sampling


def test_the_sampler_recovers_the_clip_from_the_target():
    sampling = Sampling(steps=5, strength=0.6, reinjects=False)
    sigma = torch.tensor(euler.noise_levels(5)[sampling.first_step])
    clean = torch.randn(1, 2, 4, 8, 8, generator=torch.manual_seed(0))
    clips = noised(clean, (float(sigma.log()), 0))

    def oracle(scaled, time):
        assert time == pytest.approx(float(clips.time))
        return clips.velocity

    noisy = clips.latents * (sigma**2 + 1).sqrt()
    assert float(((noisy - clean) / sigma).std()) == pytest.approx(1, abs=0.1)
    share = euler.noise_levels(5)[sampling.first_step + 1] / sigma
    stepped = next(euler.denoise(oracle, noisy, sampling, torch.randn))
    torch.testing.assert_close(stepped, clean.lerp(noisy, share), atol=1e-4, rtol=0)


@each_training
def test_gradient_checkpointing_keeps_less_and_changes_no_gradient(trains, trained, make_task):
    gradients, kept = [], []
    for recomputes in (False, True):
        torch.manual_seed(0)
        task = make_task(trains, trained(trains).export, gradient_checkpointing=recomputes)
        kept.append(sizes := [])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x
        ):
            loss = loss_of(task)
        loss.backward()
        gradients.append([x.grad for x in task.learners[0].optimiser.param_groups[0]["params"]])
    torch.testing.assert_close(*gradients)
    assert sum(kept[1]) < 0.7 * sum(kept[0])


@each_training
def test_a_stopped_run_in_mixed_precision_resumes_exactly(trains, files, write_recipe, tmp_path):
    class Stopping(Host):
        def reach(self, done):
            raise KeyboardInterrupt

    mixed = {"precision": "bf16", "gradient_checkpointing": True, "checkpoint_every": 1}
    recipe = read_recipe(write_recipe(trains, steps=2, frames=3, **mixed))
    with pytest.raises(KeyboardInterrupt):
        train(recipe, files, tmp_path / "stopped", Stopping(CPU))
    resumed, whole = (train(recipe, files, tmp_path / x, Host(CPU)) for x in ("stopped", "whole"))
    assert resumed.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("reference", ["truth", "source"])
def test_the_references_are_the_ends_of_the_chosen_frames(reference, make_task):
    task = make_task("backward", frames=3, reference=reference, pool=0)
    (clip,) = clips_in(task.batch(0, random.Random(1)))
    frames = torch.cat([clip.truth, clip.source])
    nearest = [
        int((task.encoder(2 * frames - 1) - conditioning.latent).flatten(1).norm(dim=1).argmin())
        for conditioning in task.encoded(clip).conditionings
    ]
    assert nearest == {"truth": [0, 2], "source": [3, 5]}[reference]


def test_unconditional_clips_lose_their_references_and_keep_their_hints(make_task, monkeypatch):
    task, seen = make_task("backward", unconditional=1), []
    monkeypatch.setattr(task, "error", lambda *given: seen.append(given) or torch.zeros(()))
    loss_of(task)
    task.validate()
    (_, blank, hints), (_, shown, _) = seen
    assert hints.std() > 0 and not any(x.context.any() or x.latent.any() for x in blank)
    assert all(x.context.any() and x.latent.any() for x in shown)
