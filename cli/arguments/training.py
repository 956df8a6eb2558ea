from argparse import ArgumentParser
from pathlib import Path

from . import common


def _train(command: ArgumentParser) -> None:
    add = command.add_argument
    add("recipe", metavar="RECIPE", type=Path, help="a TOML file such as recipes/fine_tune.toml")
    add(
        "footage",
        metavar="FOOTAGE",
        type=Path,
        help="a folder of photographs and videos, or of recorded pairs",
    )
    add(
        "run",
        metavar="RUN",
        type=Path,
        help="the folder for the checkpoint, curves and model.safetensors; a run resumes from it",
    )
    add(
        "--start-from",
        type=Path,
        metavar="FILE",
        help="a model to go on from; EAVSR takes whichever of its weights fit",
    )
    common.device(command)
    common.models(command)
    add = command.add_argument_group(
        "DAM-VSR's frozen weights, in place of the released ones"
    ).add_argument
    for name in ("svd", "controlnet", "backward"):
        add(f"--{name}", type=Path, metavar="PATH")
    add("--depth-model", type=Path, metavar="DIR", help="a transformers model for depth hints")


COMMANDS = {"train": ("train an EAVSR model, or a part of DAM-VSR", _train)}
