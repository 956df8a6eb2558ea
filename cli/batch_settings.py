"""The settings string that a directory job stores with each result in `.damvsr-done.json`.

A result is reused only if the string is identical, so labels and their order are a file format.
"""

from argparse import Namespace
from pathlib import Path

from ..damvsr_core.catalogue import UPSCALERS
from ..video_core.runtime.files import stamp_of
from ..video_core.runtime.fingerprint import get_labeled_values

JOB_ENTRIES = {
    "upscale": "model strength steadiness models device precision memory",
    "propagate": "upscaler spacing keyframe mask base models device",
    "restore": "keyframe upscaler preset seed steps strength guidance colour_fix sharpen use_lora "
    "models svd controlnet backward lora any_base device memory precision tile_size tiles store",
}
"""By command, for `get_labeled_values`. `edit` needs keyframes, so it takes no directory."""
LEADING_ENTRIES = "command input output scale height width"
TRAILING_ENTRIES = (
    "start duration deinterlace deinterlace_rate crop fps codec quality crf bit_depth overwrite"
)

OPTIONAL_LABELS = {"width", "crop", "deinterlace_rate", "steadiness", "spacing"}
"""Omitted when None, so that records from before the option existed still match. Add new options
here."""
OPTIONAL_UPSCALE_LABELS = {*OPTIONAL_LABELS, "strength", "models"}
IGNORED_LABELS = "input", "output", "overwrite"
"""Always stored as None: they do not affect a result."""
WEIGHT_LABELS = "model", "upscaler", "svd", "backward", "lora", "controlnet"
"""A path in one of these is stored as the size and modification time of each file under it."""


def format_batch_settings(arguments: Namespace) -> str:
    """Serialize the `arguments` that determine each result of a directory job."""
    entries = f"{LEADING_ENTRIES} {JOB_ENTRIES[arguments.command]} {TRAILING_ENTRIES}".split()
    optional_labels = OPTIONAL_UPSCALE_LABELS if arguments.command == "upscale" else OPTIONAL_LABELS
    settings = {
        label: value
        for label, value in get_labeled_values(arguments, entries).items()
        if value is not None or label not in optional_labels
    }
    settings |= dict.fromkeys(IGNORED_LABELS)
    for label in WEIGHT_LABELS:
        if (value := settings.get(label)) and value not in UPSCALERS:
            path = Path(value)
            files = sorted(filter(Path.is_file, [path, *path.rglob("*")]))
            settings[label] = list(map(stamp_of, files)) or value
    return repr(settings)
