from argparse import ArgumentParser
from pathlib import Path

from ...video_core.runtime import choices
from . import common


def _upscale(command: ArgumentParser) -> None:
    add = command.add_argument
    common.files(command)
    common.size(command)
    add(
        "--model",
        type=Path,
        metavar="NAME|FILE",
        help="default restores worn video and faithful invents nothing; realbasicvsr, "
        "realesr-general and realesrgan are downloaded first; or a video or image model's file",
    )
    add(
        "--strength",
        type=common.number,
        metavar="S",
        help="0 is a plain resize, and 1 (the default) the model's whole result",
    )
    add(
        "--steadiness",
        type=common.number,
        metavar="S",
        help=f"for image models: 0 (each frame alone) to 1 (default: {choices.DEFAULT_STEADINESS})",
    )
    common.models(command)
    common.device(command)
    add(
        "--precision",
        choices=choices.PRECISIONS,
        default="auto",
        help="auto is bf16 where the hardware has it",
    )
    common.memory(command)
    common.reading(command)
    common.writing(command)


COMMANDS = {"upscale": ("upscale and restore a video", _upscale)}
