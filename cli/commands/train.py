import os
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.host import Host
from ..terminal import Terminal
from ..weights import paths

ADVICE = "to go on from a model, give --start-from"


def run(arguments: Namespace) -> None:
    _require("accelerate", "pydantic", "tensorboard", "torchmetrics", "torchvision")
    from ...video_core.training.recipe import read_toml

    train = _damvsr if "trains" in read_toml(arguments.recipe) else _eavsr
    with Terminal(arguments.device, "step") as host:
        export = train(arguments, host)
        if os.environ.get("RANK", "0") == "0":  # the process that writes it
            host.notify(f"The model is '{export}'.")


def _eavsr(arguments: Namespace, host: Host) -> Path:
    from ...eavsr_core.training.recipe import read_recipe
    from ...eavsr_core.training.trainer import train

    recipe = read_recipe(arguments.recipe)
    paths(arguments, [], ADVICE)
    return train(recipe, arguments.footage, arguments.run, arguments.start_from, host)


def _damvsr(arguments: Namespace, host: Host) -> Path:
    _require("peft")
    from ...damvsr_core.training.recipe import read_recipe
    from ...damvsr_core.training.stage import Files
    from ...damvsr_core.training.trainer import train

    recipe = read_recipe(arguments.recipe)
    files = Files(arguments.footage, paths(arguments, recipe.needs, ADVICE), arguments.start_from)
    return train(recipe, files, arguments.run, host)


def _require(*libraries: str) -> None:
    if not all(map(find_spec, libraries)):
        raise DamvsrError('Training needs an extra: run pip install ".[train]" in the checkout.')
