"""Checkpoints and recipes of 0.4.0 open, and are written with the same keys."""

import dataclasses
import json
import tomllib

import pytest
import torch
from formats.training_runs import (
    DATASETS,
    TRAINING_DATA,
    extract_checkpoint,
    record_string_seeds,
    run_train_command,
)
from pydantic import Field
from torch.amp import GradScaler

from damvsr import DamvsrError
from damvsr.damvsr_core.training import recipe as diffusion_recipe
from damvsr.eavsr_core.training import recipe as upscaler_recipe
from damvsr.video_core.training.recipe import Schedule, Settings
from damvsr.video_core.training.state import Progress, load_state, save_state
from damvsr.video_core.training.task import Learner

REMOVED_KEYS = {("loss", key) for key in ("contrast", "grid", "stripes", "fine")}


def flatten_config(value, key_path=()):
    """Return the set of (key path, value) pairs in nested dictionaries and lists."""
    if not isinstance(value, dict | list):
        return set() if key_path in REMOVED_KEYS else {(key_path, value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {pair for key, child in children for pair in flatten_config(child, (*key_path, key))}


def get_learner_keys(checkpoint):
    """Return each learner's tensor names, and its optimizer's state keys by parameter index."""
    return [
        (list(learner["network"]), {k: set(v) for k, v in learner["optimiser"]["state"].items()})
        for learner in (checkpoint, *checkpoint["others"])
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", DATASETS)
def test_run_resumes_with_the_same_keys_and_seeds(name, models, tmp_path, capsys):
    path = extract_checkpoint(name, tmp_path / "run")
    stored = torch.load(path)
    with record_string_seeds() as seeds:
        assert run_train_command(name, 2, path.parent, models) == 0
    assert "step 1 of 2" in capsys.readouterr().err
    resumed = torch.load(path)
    assert (resumed["step"], resumed["footage"]) == (2, stored["footage"])
    assert stored.keys() <= resumed.keys()
    assert get_learner_keys(resumed) == get_learner_keys(stored)
    assert flatten_config(stored["lesson"]) <= flatten_config(resumed["lesson"])
    assert set(json.loads((TRAINING_DATA / "seeds.json").read_text())[name]) <= seeds


@pytest.mark.slow
def test_removed_loss_keys_are_ignored_and_other_loss_keys_are_compared(models, tmp_path, capsys):
    path = extract_checkpoint("gated_muon_pool", tmp_path / "run")
    checkpoint = torch.load(path)
    checkpoint["lesson"]["loss"] |= {key: 0.5 for _, key in REMOVED_KEYS}
    torch.save(checkpoint, path)
    assert run_train_command("gated_muon_pool", 1, path.parent, models) == 0
    checkpoint["lesson"]["loss"]["flat"] = 0.5
    torch.save(checkpoint, path)
    assert run_train_command("gated_muon_pool", 1, path.parent, models) == 1
    assert "another 'loss'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["upscaler", "controlnet", "backward", "decoder"])
def test_every_recipe_key_is_accepted_and_dumped_unchanged(name):
    path = TRAINING_DATA / "complete_recipes" / f"{name}.toml"
    recipe = (upscaler_recipe if name == "upscaler" else diffusion_recipe).read_recipe(path)
    actual = flatten_config(recipe.model_dump(mode="json", by_alias=True))
    assert flatten_config(tomllib.loads(path.read_text())) <= actual


def make_learners(optimizer_type=torch.optim.AdamW):
    model = torch.nn.Linear(1, 1)
    return [Learner(model, optimizer_type(model.parameters(), lr=0.1))]


def test_renamed_recipe_fields_are_stored_and_read_by_alias(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Network:
        feature_count: int = dataclasses.field(default=1, metadata={"alias": "features"})

    class Batch(Settings):
        frame_size: int = Field(alias="side")

    class Recipe(Schedule):
        batch_shape: Batch = Field(alias="batch")
        network: Network

    config = {"batch": {"side": 8}, "network": {"features": 2}}
    path, scaler = tmp_path / "checkpoint.pt", GradScaler(enabled=False)
    recipe = Recipe(steps=1, **config)
    save_state(path, Progress(1, "hash"), make_learners(), scaler, recipe)
    assert torch.load(path)["lesson"] == config
    assert load_state(path, make_learners(), scaler, recipe) == (1, "hash")
    changed_recipe = Recipe(steps=1, **config | {"batch": {"side": 16}})
    with pytest.raises(DamvsrError, match="another 'batch'"):
        load_state(path, make_learners(), scaler, changed_recipe)


def test_adam_state_of_another_pytorch_version_loads_only_into_adam(tmp_path):
    path, scaler, recipe = tmp_path / "checkpoint.pt", GradScaler(enabled=False), Schedule(steps=1)
    save_state(path, Progress(1, None), make_learners(), scaler, recipe)
    checkpoint = torch.load(path)
    del checkpoint["optimiser"]["param_groups"][0]["differentiable"]
    torch.save(checkpoint, path)
    learners = make_learners()
    assert load_state(path, learners, scaler, recipe) == (1, None)
    learners[0].model(torch.ones(1)).backward()
    learners[0].optimiser.step()
    with pytest.raises(DamvsrError, match="architecture and optimiser"):
        load_state(path, make_learners(torch.optim.SGD), scaler, recipe)
