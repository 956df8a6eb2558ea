import os
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from footage import command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from damvsr import DamvsrError, Host
from damvsr.video_core.runtime.weights import read_weights, write_weights
from damvsr.video_core.training.loop import run_training
from damvsr.video_core.training.recipe import Schedule
from damvsr.video_core.training.task import Learner, Report, Task


class Line(Task):
    """Two learners fit y = 3x under noise from the global generator, behind a frozen layer."""

    def __init__(self, device):
        self.models = [nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)) for _ in range(2)]
        for model in self.models:
            nn.init.ones_(model[0].requires_grad_(False).weight)
        self.learners = [
            Learner(model, torch.optim.SGD(model[1].parameters(), 0.1, momentum=0.5))
            for model in self.models
        ]
        self.dtypes = set()

    def batch(self, step, rng):
        return (torch.tensor([[rng.gauss(0, 1)] for _ in range(8)]),)

    def losses(self, batch):
        (x,) = batch
        for name, model in zip(("first", "second"), self.models, strict=True):
            self.dtypes.add((y := model(x)).dtype)
            yield {name: (y - 3 * x + 0.1 * torch.randn_like(x)).square().mean()}

    def validate(self):
        return Report({"slope": self.models[0][1].weight.item()}, {"grey": torch.rand(3, 4, 4)})

    def export(self, path):
        write_weights(nn.ModuleList(self.models).state_dict(), path)


class Stopping(Host):
    def reach(self, done):
        if done == 13:
            raise KeyboardInterrupt


def run(folder, task=Line, host=Host, **settings):
    schedule = Schedule(steps=40, validate_every=10, checkpoint_every=4, **settings)
    return run_training(task, schedule, folder, host("cpu"))


@pytest.mark.parametrize("settings", [{}, {"accumulate": 2, "loaders": 3, "precision": "bf16"}])
def test_a_stopped_run_ends_with_the_same_weights_and_curves(tmp_path, settings):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "stopped", host=Stopping, **settings)
    resumed = run(tmp_path / "stopped", **settings)
    assert resumed.read_bytes() == run(tmp_path / "whole", **settings | {"loaders": 0}).read_bytes()
    for model in "01":
        assert read_weights(resumed)[f"{model}.1.weight"].item() == pytest.approx(3, abs=0.1)
    events = EventAccumulator(str(tmp_path / "whole")).Reload()
    assert [point.step for point in events.Scalars("validation/slope")] == [10, 20, 30, 40]
    assert len(events.Scalars("loss/second")) == 40 and events.Images("grey")
    saved = read_weights(tmp_path / "whole" / "checkpoint.pt")["network"]
    assert saved.keys() == {"1.weight", "1.bias"}


def test_each_run_has_its_own_precision(tmp_path):
    for precision, dtype in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
        task = Line("cpu")
        run(tmp_path / precision, lambda device, task=task: task, precision=precision)
        assert task.dtypes == {dtype}


def test_two_processes_learn_what_one_does_from_both_batches(tmp_path):
    script = f"import runpy, pathlib; runpy.run_path({__file__!r})['run'](pathlib.Path('two'))"
    launch = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    call = command(tmp_path)
    call["args"] = [sys.executable, *launch.split(), "--no-python", sys.executable, "-c", script]
    call["env"]["PYTHONPATH"] += os.pathsep + os.pathsep.join(sys.path)
    subprocess.run(**call, check=True, timeout=600)
    one = read_weights(run(tmp_path / "one", accumulate=2))
    torch.testing.assert_close(read_weights(tmp_path / "two" / "model.safetensors"), one)


def test_a_checkpoint_with_only_a_network_and_an_optimiser_resumes(tmp_path):
    class Single(Line):
        def __init__(self, device):
            super().__init__(device)
            del self.learners[1]

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "old", Single, Stopping)
    state = read_weights(path := tmp_path / "old" / "checkpoint.pt")
    torch.save({key: state[key] for key in ("step", "network", "optimiser")}, path)
    with pytest.raises(DamvsrError, match="not from a run of this"):
        run(tmp_path / "old")
    assert run(tmp_path / "old", Single).read_bytes() == run(tmp_path / "new", Single).read_bytes()


def test_a_folder_in_use_or_holding_another_model_is_left_alone(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(DamvsrError, match="Another run"):
        run(tmp_path)
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(DamvsrError, match="would replace"):
        run(tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "precious"


def test_a_run_that_diverges_says_so(tmp_path):
    class Broken(Line):
        def batch(self, step, rng):
            return (torch.full((1, 1), torch.nan),)

    with pytest.raises(DamvsrError, match="diverged"):
        run_training(Broken, Schedule(steps=100), tmp_path, Host("cpu"))
