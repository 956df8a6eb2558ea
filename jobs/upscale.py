"""The upscale job: Video in, Video out."""

import copy
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

from ..damvsr_core.catalogue import UPSCALE_MODELS, locate
from ..eavsr_core.checkpoint import bundled_model, load_model
from ..eavsr_core.networks.steadied import SteadiedModel
from ..video_core.models.image_model import copy_image_model
from ..video_core.models.releases import default_models_folder
from ..video_core.models.runner import run_model
from ..video_core.models.video_model import VideoModel
from ..video_core.ops.resize import output_size, resized
from ..video_core.runtime.choices import BUNDLED_MODELS, DEFAULT_STEADINESS, Bundled, Precision
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.host import Host
from ..video_core.video import Video, check_video


def upscale(
    video: Video,
    scale: float | None = None,
    *,
    height: int | None = None,
    width: int | None = None,
    model: Any = None,
    strength: float = 1,
    steadiness: float | None = None,
    precision: Precision = "auto",
    memory: float | None = None,
    host: Host | None = None,
) -> Video:
    """Upscale by `scale` (2 by default), to a side, or into a box. Nothing is computed yet.

    `model` is a name, a file, or comes from `load_model`, `load_upscaler` or spandrel. It runs once
    at its own scale, and the result is resized. `strength` mixes it with a plain resize, and
    `steadiness` is for image models. `memory` is the gigabytes that it may take on the device.
    """
    check_video(video)
    size = output_size(video, scale, height, width=width)
    for name, share in (("strength", strength), ("steadiness", steadiness or 0)):
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise DamvsrError(f"The {name} must be between 0 and 1, not {share}.")
    network = model_for(factor := _factor(video, size), model)
    if isinstance(network, SteadiedModel):
        network.adjust(ceil(factor), DEFAULT_STEADINESS if steadiness is None else steadiness)
    elif steadiness is not None:
        raise DamvsrError("Steadiness is for image models, and this is a video model.")
    if not strength:
        return resized(video, *size)
    return run_model(network, video, size, precision, memory, host or Host(), strength)


def faithfully(video: Video, size: tuple[int, int], host: Host | None) -> Video:
    """At that width and height, for the jobs that build on an upscale that invents nothing."""
    network = bundled_model(_factor(video, size), "faithful")
    return run_model(network, video, size, "auto", None, host or Host())


def open_model(given: str | PathLike[str], models: Path | None = None) -> VideoModel | Bundled:
    """A file, or else a name. A bundled model stays a name, as its weights depend on the scale."""
    path, name = Path(given), str(given)
    if not path.is_file():
        if name in BUNDLED_MODELS:
            return name
        if release := UPSCALE_MODELS.get(name):
            path = locate([release], models or default_models_folder())[release]
        elif not path.suffix and not path.exists():
            names = ", ".join([*BUNDLED_MODELS, *UPSCALE_MODELS])
            raise DamvsrError(f"There is no model '{given}': give a file, or one of {names}.")
    return load_model(path)


def model_for(scale: float, model: Any) -> VideoModel:
    """A network of the caller's own, to cast and move."""
    model = "default" if model is None else model
    if isinstance(model, str | PathLike):
        opened = model if model in BUNDLED_MODELS else open_model(model)
        return opened if isinstance(opened, VideoModel) else bundled_model(scale, opened)
    if isinstance(model, VideoModel):
        return copy.deepcopy(model)
    from spandrel import ImageModelDescriptor  # it takes seconds

    if not isinstance(model, ImageModelDescriptor):
        model = getattr(model, "model", None)  # from load_upscaler
    if not isinstance(model, ImageModelDescriptor):
        raise DamvsrError("The model must be a name, a file, or come from load_model or spandrel.")
    return SteadiedModel(copy_image_model(model))


def _factor(video: Video, size: tuple[int, int]) -> float:
    return max(size[0] / video.width, size[1] / video.height)
