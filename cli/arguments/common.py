"""Values and options that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError
from fractions import Fraction
from pathlib import Path

from ...video_core.media.formats import CONTAINERS, VIDEO_CODECS, Encoding
from ...video_core.runtime import choices

FOLDER_RATE = Fraction(25)


def ratio(text: str) -> Fraction:
    try:
        value = Fraction(text.replace(",", ".").lower().strip("x"))
        float(value)
    except (ValueError, ArithmeticError):
        raise ArgumentTypeError(f"'{text}' is not a number such as 2, 1.5 or 3/2") from None
    return value


def number(text: str) -> float:
    return float(ratio(text))


def seconds(text: str) -> float:
    parts = text.split(":")
    if len(parts) > 3:
        raise ArgumentTypeError(f"'{text}' is not a time such as 90, 1:30 or 0:01:30.5")
    return sum(number(part) * 60**place for place, part in enumerate(reversed(parts)))


def files(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "input",
        metavar="IN",
        type=Path,
        help="a video, a folder of numbered frames, or a folder of videos",
    )
    add(
        "output",
        metavar="OUT",
        type=Path,
        help=f"a file ({' '.join(CONTAINERS)}), frames as in dir/%%05d.png, or a folder",
    )


def size(command: ArgumentParser, default: object = choices.DEFAULT_SCALE) -> None:
    add = command.add_argument
    add(
        "--scale",
        type=number,
        metavar="N",
        help=f"{choices.SMALLEST_SCALE} to {choices.LARGEST_SCALE}, fractions too "
        f"(default: {default})",
    )
    add("--height", type=int, metavar="PIXELS", help="the result's height, in place of a scale")
    add("--width", type=int, metavar="PIXELS", help="or its width; with both, a box to fit")


def memory(command: ArgumentParser) -> None:
    command.add_argument(
        "--memory",
        type=number,
        metavar="GB",
        help="device memory that tiles may take (default: a share of the total)",
    )


def models(command: ArgumentParser) -> None:
    command.add_argument(
        "--models",
        type=Path,
        metavar="DIR",
        help="such as ComfyUI/models/damvsr (default: in your user data folder)",
    )


def device(command: ArgumentParser) -> None:
    command.add_argument(
        "--device", help="such as cpu, cuda:1 or mps (default: the GPU, if there is one)"
    )


def reading(command: ArgumentParser, crops: bool = True) -> None:
    add = command.add_argument_group("reading").add_argument
    add("--start", type=seconds, default=0, metavar="TIME", help="in seconds, or as 1:30")
    add("--duration", type=seconds, metavar="TIME", help="default: to the end")
    add(
        "--deinterlace",
        choices=choices.DEINTERLACE_CHOICES,
        default="auto",
        help="auto looks at the frames; tff and bff give the field order",
    )
    if crops:
        add(
            "--deinterlace-rate",
            choices=choices.DEINTERLACE_RATES,
            help="field (the default) keeps all the motion; frame keeps the source's rate",
        )
        add(
            "--crop",
            metavar="auto|L:T:R:B",
            help="black borders, or margins in source pixels",
        )
    add(
        "--fps",
        type=ratio,
        default=FOLDER_RATE,
        help="the rate of a folder of frames (default: 25)",
    )


def writing(command: ArgumentParser) -> None:
    add = command.add_argument_group("writing").add_argument
    add(
        "--codec",
        choices=VIDEO_CODECS,
        help="default: the most playable that keeps the video's depth and alpha",
    )
    add(
        "--quality",
        choices=choices.QUALITIES,
        default=Encoding.quality,
        help="default: %(default)s",
    )
    add("--crf", type=float, help="the encoder's own quality figure, in place of --quality")
    add("--bit-depth", type=int, choices=choices.BIT_DEPTHS, help="default: the source's")
    add("--overwrite", action="store_true", help="replace an existing output")
