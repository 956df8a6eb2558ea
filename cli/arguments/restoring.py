"""The commands that work from keyframes."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path

from ...damvsr_core import presets
from ...video_core.runtime import choices
from . import common


def keyframe(text: str) -> tuple[int, Path]:
    index, _, name = text.partition("=")
    if not (index.strip().isdecimal() and name):
        raise ArgumentTypeError(f"'{text}' is not a frame number and a picture, as in 20=edit.png")
    return int(index), Path(name).expanduser()  # a shell leaves ~ alone after 20=


def tile_size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal()):
        raise ArgumentTypeError(f"'{text}' is not a size such as 1024x576")
    return int(width), int(height)


def _restore(command: ArgumentParser) -> None:
    common.files(command)
    common.size(command)
    _keyframe(command, "your own reference for a frame")
    _restoration(command)
    _layout_and_files(command)


def _check(command: ArgumentParser) -> None:
    add = command.add_argument
    add("output", metavar="DIR", type=Path, help="the folder for the results, to look at")
    add("--scale", type=common.number, default=4, metavar="N", help="default: 4, to 1280x720")
    add("--frames", type=int, default=14, metavar="N", help="default: 14, one clip")
    add("--eavsr", type=Path, metavar="FILE", help="check this EAVSR checkpoint instead")
    add("--overwrite", action="store_true", help="replace existing results")
    command.set_defaults(tiles="cheapest", store=None)
    _restoration(command)


def _restoration(command: ArgumentParser) -> None:
    _upscaler(command, "default: realesrgan, or the faithful model for the synthetic preset")
    names = [name for name, preset in presets.PRESETS.items() if preset.restores]
    command.add_argument("--preset", choices=names, default=names[0], help="default: %(default)s")
    _diffusion(command)


def _edit(command: ArgumentParser) -> None:
    add = command.add_argument
    common.files(command)
    _keyframe(command, "an edited frame", required=True)
    _mask(command)
    common.size(command, default=1)
    depth = command.add_mutually_exclusive_group().add_argument
    depth(
        "--depth",
        type=Path,
        metavar="VIDEO",
        help="of the whole source, near as white (default: it is estimated)",
    )
    depth("--depth-model", type=Path, metavar="DIR", help="a transformers model to estimate it")
    add("--invert-depth", action="store_true", help="for depth in which near is black")
    add("--distances", action="store_true", help="for a depth model that gives metres")
    add("--depth-preview", type=Path, metavar="OUT", help="first write the depth that is followed")
    for role, default in (("depth", 1), ("rgb", 0)):
        add(
            f"--{role}-strength",
            type=common.number,
            default=default,
            metavar="N",
            help=f"of the {role} ControlNet; 0 leaves it out (default: {default})",
        )
    add("--depth-controlnet", type=Path, metavar="PATH", help="in place of the released one")
    command.set_defaults(preset="edit")
    _diffusion(command)
    _layout_and_files(command)


def _propagate(command: ArgumentParser) -> None:
    common.files(command)
    common.size(command, default=f"{choices.DEFAULT_SCALE} with an upscaler, otherwise 1")
    _upscaler(command, "it runs on the keyframes only")
    _spacing(command)
    _keyframe(command, "an edited frame")
    _mask(command)
    command.add_argument(
        "--base",
        choices=choices.BASES,
        default=choices.BASES[0],
        help="the upscale that keyframes are laid over (default: %(default)s)",
    )
    common.models(command)
    common.device(command)
    common.reading(command)
    common.writing(command)


def _keyframes(command: ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="IN", type=Path, help="a video or a folder of numbered frames")
    add("output", metavar="DIR", type=Path, help="the folder for the pictures, named by frame")
    add("--frames", metavar="LIST", default="", help="such as 0,20 (default: every keyframe)")
    _spacing(command)
    add("--overwrite", action="store_true", help="replace existing pictures")
    common.reading(command)


def _download(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "names",
        metavar="NAME",
        nargs="*",
        default=["real-world"],
        help=f"a preset ({', '.join(presets.PRESETS)}), an upscaler or one model, such as svd "
        "(default: real-world)",
    )
    add("--yes", action="store_true", help="accept the sizes and licences without being asked")
    common.models(command)


def _upscaler(command: ArgumentParser, note: str) -> None:
    command.add_argument(
        "--upscaler",
        metavar="NAME|FILE",
        help=f"realesrgan, invsr, resshift, or any file that spandrel reads; {note}",
    )


def _spacing(command: ArgumentParser) -> None:
    command.add_argument(
        "--spacing", type=int, metavar="N", help="the most frames between keyframes (default: 13)"
    )


def _keyframe(command: ArgumentParser, what: str, required: bool = False) -> None:
    command.add_argument(
        "--keyframe",
        type=keyframe,
        action="extend",
        nargs="+",
        default=[],
        required=required,
        metavar="INDEX=IMAGE",
        help=f"{what}, counted from 0; give as many as you like",
    )


def _mask(command: ArgumentParser) -> None:
    command.add_argument(
        "--mask",
        type=Path,
        metavar="M",
        help="a picture, or a video of the whole source: only what is white changes",
    )


def _diffusion(command: ArgumentParser) -> None:
    add = command.add_argument_group("sampling (the preset's unless given)").add_argument
    add("--seed", type=int, default=0, help="default: 0")
    add("--steps", type=int, metavar="N", help="of the whole schedule")
    add("--strength", type=common.number, metavar="SHARE", help="denoise: less keeps more")
    add("--guidance", type=common.number, metavar="N", help="CFG scale: 1 is twice as fast")
    add("--colour-fix", choices=presets.COLOUR_FIXES)
    add("--sharpen", action=BooleanOptionalAction)
    add("--use-lora", action=BooleanOptionalAction, help="decode with the decoder LoRA")

    common.models(command)
    add = command.add_argument_group("weights, in place of the released ones").add_argument
    add("--svd", type=Path, metavar="PATH", help="a diffusers folder or svd.safetensors")
    for name in ("controlnet", "backward", "lora"):
        add(f"--{name}", type=Path, metavar="PATH")
    add("--any-base", action="store_true", help="allow an SVD that is far from the backward UNet")

    common.device(command)
    common.memory(command)
    add = command.add_argument
    add("--precision", choices=presets.PRECISIONS, default="auto", help="auto is fp16 on a GPU")
    add("--tile-size", type=tile_size, metavar="WxH", help="in place of the layout's own")


def _layout_and_files(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--tiles", choices=presets.TILE_LAYOUTS, default="cheapest", help="default: %(default)s")
    add("--store", type=Path, metavar="DIR", help="for sampled clips (default: your cache folder)")
    common.reading(command)
    common.writing(command)


COMMANDS = {
    "restore": ("upscale a video and generate new detail with DAM-VSR", _restore),
    "edit": ("make a video follow its edited frames", _edit),
    "propagate": ("carry keyframes along the motion, without diffusion", _propagate),
    "keyframes": ("save frames as pictures, to edit or enhance", _keyframes),
    "download": ("fetch the weights that restore and edit need", _download),
    "check": ("try released weights on a known clip, and print a report", _check),
}
