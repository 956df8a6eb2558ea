"""The options that say where weights are."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..damvsr_core import catalogue
from ..video_core.models.releases import Release, default_models_folder
from ..video_core.runtime.errors import DamvsrError

OPTIONS = {
    catalogue.SVD: "svd",
    catalogue.BACKWARD: "backward",
    catalogue.DECODER_LORA: "lora",
    catalogue.CONTROLNET: "controlnet",
    catalogue.DEPTH_CONTROLNET: "depth_controlnet",
    catalogue.DEPTH_ESTIMATOR: "depth_model",
}


def models_folder(arguments: Namespace) -> Path:
    return vars(arguments).get("models") or default_models_folder()


def paths(
    arguments: Namespace, needed: Sequence[Release], advice: str = "leave it out"
) -> dict[Release, Path]:
    """Each is where its own option says, or else in the models folder."""
    given = {each: path for each, name in OPTIONS.items() if (path := vars(arguments).get(name))}
    if unused := [OPTIONS[each].replace("_", "-") for each in given if each not in needed]:
        raise DamvsrError(f"These settings make no use of --{unused[0]}: {advice}.")
    released = [each for each in needed if each not in given]
    return given | catalogue.locate(released, models_folder(arguments))
