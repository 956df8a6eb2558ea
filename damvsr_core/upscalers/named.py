"""The upscalers that can be asked for by name."""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path

from ...video_core.models.releases import Release, default_models_folder
from ...video_core.runtime.errors import DamvsrError
from ..catalogue import UPSCALERS, locate
from ..keyframes.references import Enhancer
from ..presets import Precision


def upscaler_from(
    name_or_file: str,
    models: str | PathLike[str] | None = None,
    seed: int = 0,
    precision: Precision = "auto",
) -> Enhancer:
    """A name from the catalogue, whose weights are in `models`, or a file that spandrel reads."""
    if name_or_file in UPSCALERS:
        paths = locate(UPSCALERS[name_or_file], Path(models or default_models_folder()))
        return load_named(name_or_file, paths, seed, precision)
    if not Path(name_or_file).exists():
        raise DamvsrError(
            f"The upscaler '{name_or_file}' is neither a file nor one of {', '.join(UPSCALERS)}."
        )
    from .single_image import load_upscaler  # spandrel takes seconds to import

    return load_upscaler(name_or_file)


def load_named(
    name: str, paths: Mapping[Release, Path], seed: int, precision: Precision
) -> Enhancer:
    """Its module is imported only now, since diffusers takes seconds."""
    module = import_module(f".{name}", __package__)
    return module.load(*(paths[each] for each in UPSCALERS[name]), seed=seed, precision=precision)
