"""Running whichever training a recipe names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...video_core.runtime.host import Host
from ...video_core.training.loop import run_training
from ...video_core.training.task import Task
from .backward import BackwardTask
from .controlnet import ControlNetTask
from .decoder import DecoderTask
from .recipe import Recipe
from .stage import Files

TASKS: dict[str, Callable[..., Task]] = {
    "controlnet": ControlNetTask,
    "backward": BackwardTask,
    "decoder": DecoderTask,
}


def train(recipe: Recipe, files: Files, run: Path, host: Host | None = None) -> Path:
    """Train in the folder `run`, and return the exported file's path."""
    return run_training(partial(TASKS[recipe.trains], recipe, files), recipe, run, host or Host())
