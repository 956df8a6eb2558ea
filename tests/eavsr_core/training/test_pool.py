import multiprocessing
import random
import subprocess
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest
import torch
from footage import command, make, scene
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

from damvsr import DamvsrError
from damvsr.eavsr_core.training.clips import open_clips
from damvsr.eavsr_core.training.pool import ClipPool
from damvsr.eavsr_core.training.recipe import Pool, Recipe, Shape

CPU = torch.device("cpu")
SHAPE = Shape(clips=6, frames=3, side=8, scored=2)


def generate_pair(scale, shape, rng):
    """Random pixels, and their nearest-neighbor upscale."""
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    low_res = torch.randint(256, (shape.frames, 3, shape.side, shape.side), generator=generator)
    return low_res / 255, F.interpolate(low_res / 255, scale_factor=scale)


def make_pool(sources=None, worker_count=0, renew_every=None):
    sources = sources or {scale: partial(generate_pair, scale) for scale in (4, 2)}
    settings = Pool(clips=3, frames=4, side=12, renew_every=renew_every)
    return closing(ClipPool(sources, settings, 0, worker_count, CPU))


def sample_inputs(pool, step):
    return pool.sample_batch(step, SHAPE, 4, random.Random(step))[0]


@pytest.fixture
def dataset(tmp_path):
    """Images, and a video, which a worker process has to open again."""
    for index in range(3):
        pixels = scene(1, 64, 64, index)[0].mul(255).byte().numpy()
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    make(tmp_path / "video.mp4", scene(40, 64, 64))
    return tmp_path


@settings(max_examples=25)
@given(st.sampled_from([2, 4]), st.integers(1, 4), st.integers(1, 4), st.integers(0, 1000))
def test_input_and_ground_truth_get_the_same_crop_flips_and_frames(scale, frames, scored, seed):
    shape = Shape(clips=4, frames=frames, side=8, scored=scored)
    with make_pool() as pool:
        low_res, truth, first = pool.sample_batch(0, shape, scale, random.Random(seed))
    assert low_res.shape == (4, frames, 3, 8, 8) and truth.shape[1] == min(scored, frames)
    expected = low_res[:, first : first + scored].flatten(0, 1)
    assert torch.equal(truth.flatten(0, 1), F.interpolate(expected, scale_factor=scale))


def test_batches_depend_only_on_the_step_with_or_without_workers(dataset):
    recipe = Recipe(steps=1, drawings=0, batches=[SHAPE], gated={"scale": 4})
    sources, _ = open_clips(dataset, recipe)
    with make_pool(sources, 2, renew_every=2) as pool:
        batches = [sample_inputs(pool, step) for step in range(10)]
    with make_pool(sources, renew_every=2) as resumed:
        assert all(
            torch.equal(sample_inputs(resumed, step), batches[step]) for step in range(7, 10)
        )


def test_without_renew_every_the_pool_takes_ready_clips_and_repeats_none_on_resume(dataset):
    recipe = Recipe(steps=1, drawings=0, batches=[SHAPE], gated={"scale": 4})
    sources, _ = open_clips(dataset, recipe)
    with make_pool(sources, 1) as pool:
        sample_inputs(pool, 0)
        first_indices = pool.indices
        pool.pending[-1].result()
        sample_inputs(pool, 1)
        assert len(pool.indices) == 3 and pool.indices.start >= first_indices.stop
    with make_pool(sources) as resumed:
        sample_inputs(resumed, 2)
        assert resumed.indices.start >= pool.indices.stop


def test_a_killed_worker_is_reported_in_one_sentence(dataset):
    recipe = Recipe(steps=1, drawings=0, batches=[SHAPE], gated={"scale": 4})
    with make_pool(open_clips(dataset, recipe)[0], 1, renew_every=1) as pool:
        existing = set(multiprocessing.active_children())
        sample_inputs(pool, 0)
        (worker,) = set(multiprocessing.active_children()) - existing
        worker.kill()
        with pytest.raises(DamvsrError, match="set 'loaders' below 1"):
            sample_inputs(pool, 20)


def test_workers_exit_when_the_command_is_killed(dataset):
    (dataset / "recipe.toml").write_text(
        "steps = 100000\nloaders = 1\ndrawings = 0\ncheckpoint_every = 1\n"
        "gated = { features = 16, widths = [8, 8, 8] }\n"
        "pool = { clips = 2, frames = 2, side = 8 }\n"
        "batches = [{ clips = 1, frames = 2, side = 8 }]\n"
    )
    call = command(dataset)
    call["args"] = [sys.executable, "-m", "damvsr.cli", "train", "recipe.toml", ".", ".run"]
    with subprocess.Popen(**call) as process:
        while not (dataset / ".run" / "checkpoint.pt").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
