from argparse import ArgumentParser
from pathlib import Path

from ...video_core.metrics.protocols import LABELS, PROTOCOLS
from ...video_core.runtime import choices
from . import common


def _compare(command: ArgumentParser) -> None:
    add = command.add_argument
    add("first", metavar="A", type=Path, help="shown on the left")
    add("second", metavar="B", type=Path, help="shown on the right")
    add("output", metavar="OUT", type=Path, help="the video to write")
    add("--layout", choices=choices.LAYOUTS, default="wipe")
    add(
        "--position",
        type=common.number,
        default=0.5,
        metavar="SHARE",
        help="where the wipe divides the width (default: 0.5)",
    )
    add("--profile", type=Path, metavar="PNG", help="also write both temporal profiles")
    add(
        "--row",
        type=common.number,
        default=0.5,
        metavar="SHARE",
        help="how far down the profile's row lies (default: 0.5)",
    )
    common.reading(command, crops=False)
    common.writing(command)


def _evaluate(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "result",
        metavar="RESULT",
        type=Path,
        help="a video, a folder of frames, or a folder of those",
    )
    against = command.add_mutually_exclusive_group().add_argument
    against("--truth", type=Path, metavar="VIDEO", help="what it should be; folders match by name")
    against(
        "--source", type=Path, metavar="VIDEO", help="its input, to measure sharpness and damage"
    )
    add("--json", action="store_true", help="print the scores as JSON")
    add(
        "--protocol",
        choices=PROTOCOLS,
        default="all",
        help="measure as a paper does (default: every metric, on RGB)",
    )
    add(
        "--metrics",
        nargs="+",
        choices=LABELS,
        metavar="NAME",
        help=f"only these, of {', '.join(LABELS)}",
    )
    add(
        "--model",
        metavar="NAME|FILE",
        help="take RESULT for the protocol's data set, and score this model on it",
    )
    add("--weights", type=Path, metavar="DIR", help="the learned metrics' files")
    add("--raft", type=Path, metavar="FILE", help="torchvision's RAFT, for the warping errors")
    common.device(command)
    common.reading(command, crops=False)
    command.set_defaults(deinterlace="off")


def _pairs(command: ArgumentParser) -> None:
    add = command.add_argument
    add("wide", metavar="WIDE", type=Path, help="the wide-angle recording")
    add("tele", metavar="TELE", type=Path, help="the telephoto recording, made at the same time")
    add("output", metavar="OUT", type=Path, help="the folder to add the pairs to")
    add("--scale", type=int, choices=(2, 4), default=4, help="default: %(default)s")
    add(
        "--zoom",
        type=common.number,
        metavar="RATIO",
        help="of the focal lengths, as in 90/13 (default: search from 1 to 10)",
    )
    add(
        "--delay",
        type=common.number,
        default=0,
        metavar="SECONDS",
        help="how much later the telephoto recording starts",
    )
    common.reading(command, crops=False)


COMMANDS = {
    "compare": ("show two videos together", _compare),
    "evaluate": ("score a video, alone or against its truth", _evaluate),
    "pairs": ("align a wide-angle and a telephoto recording for training", _pairs),
}
