"""The training runs in tests/data/0.4.0/training. Run as a script on 0.4.0, it records them."""

import json
import lzma
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import tiny
from footage import as_bytes, scene
from PIL import Image

import damvsr
from damvsr.cli.main import main

TRAINING_DATA = Path(__file__).parents[1] / "data" / "0.4.0" / "training"
DATASETS = {
    "gated_muon_pool": "photos",
    "eavsr_soap": "pairs",
    "gated_adam_discriminator": "photos",
    "decoder_discriminator": "photos",
}
"""The dataset directory of each run. Its recipe is `<run name>.toml`, without `steps`."""


def run_train_command(name, step_count, run_directory, model_directory):
    recipe_path = run_directory.with_suffix(".toml")
    recipe_path.write_text(f"steps = {step_count}\n{(TRAINING_DATA / f'{name}.toml').read_text()}")
    paths = recipe_path, TRAINING_DATA / DATASETS[name], run_directory
    return main(["train", *map(str, paths), "--device", "cpu", "--models", str(model_directory)])


def extract_checkpoint(name, run_directory):
    run_directory.mkdir()
    path = run_directory / "checkpoint.pt"
    path.write_bytes(lzma.decompress((TRAINING_DATA / f"{name}.pt.xz").read_bytes()))
    return path


@contextmanager
def record_string_seeds():
    """Yield a set that receives every string with which a `random.Random` is seeded."""
    seeds, original_seed = set(), random.Random.seed

    def record_seed(generator, seed=None, *arguments):
        if isinstance(seed, str):
            seeds.add(seed)
        original_seed(generator, seed, *arguments)

    with patch.object(random.Random, "seed", record_seed):
        yield seeds


def write_datasets():
    def write_image(pixels, size, name):
        (path := TRAINING_DATA / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((size, size)).quantize(16).convert("RGB").save(path)

    for index in range(2):
        frames = as_bytes(scene(2, 96, 96, index))
        write_image(frames[0], 96, f"photos/{index}.png")
        for frame_index, frame in enumerate(frames):
            write_image(frame, 8, f"pairs/LR/{index}/{frame_index}.png")
            write_image(frame, 16, f"pairs/HR/{index}/{frame_index}.png")


def write_complete_recipes():
    """Write one recipe of each type that sets every key, except the four removed loss keys."""
    from damvsr.damvsr_core.training.recipe import RECIPES
    from damvsr.eavsr_core.training.recipe import Recipe

    upscaler = Recipe(
        steps=1,
        gated={},
        pool={"clips": 1, "frames": 2, "side": 8, "renew_every": 1},
        batches=[{"clips": 1, "frames": 2, "side": 8, "scored": 1}],
        vgg16="vgg16.pth",
        loss={"classifier": "vgg19.pth", "vgg16": "vgg16.pth", "raft": "raft.pth"},
    )
    configs = {
        "upscaler": upscaler.model_dump(
            mode="json", exclude={"loss": {"contrast", "grid", "stripes", "fine"}}
        )
    }
    for name, recipe_type in RECIPES.items():
        paths = {"classifier": "vgg19.pth", "vgg16": "vgg16.pth"} if name == "decoder" else {}
        configs[name] = recipe_type(trains=name, **paths).model_dump(mode="json")
    (TRAINING_DATA / "complete_recipes").mkdir(exist_ok=True)
    for name, config in configs.items():
        lines = (f"{k} = {json.dumps(v, separators=(', ', ' = '))}\n" for k, v in config.items())
        (TRAINING_DATA / "complete_recipes" / f"{name}.toml").write_text("".join(lines))


def write_fixtures(scratch_directory):
    """Store each run's checkpoint at step 1, and the seeds with which it resumes to step 2."""
    write_datasets()
    write_complete_recipes()
    model_directory, seeds_by_run = tiny.publish(scratch_directory / "models"), {}
    for name in DATASETS:
        run_directory = scratch_directory / name
        assert run_train_command(name, 1, run_directory, model_directory) == 0
        checkpoint = (run_directory / "checkpoint.pt").read_bytes()
        (TRAINING_DATA / f"{name}.pt.xz").write_bytes(lzma.compress(checkpoint))
        with record_string_seeds() as seeds:
            assert run_train_command(name, 2, run_directory, model_directory) == 0
        seeds_by_run[name] = sorted(seeds)
    (TRAINING_DATA / "seeds.json").write_text(json.dumps(seeds_by_run, indent=2) + "\n")


if __name__ == "__main__":
    assert damvsr.__version__ == "0.4.0"
    with tempfile.TemporaryDirectory() as directory:
        write_fixtures(Path(directory))
