"""The options that `restore` and `edit` share, as library calls."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from ..damvsr_core import catalogue
from ..damvsr_core.loading.models import Svd, load_controlnet, load_svd
from ..damvsr_core.presets import PRESETS, Preset
from ..damvsr_core.sampling.cache import ClipStore
from ..damvsr_core.sampling.cost import cost_on_cpu
from ..damvsr_core.sampling.tiles import Tiling
from ..video_core.models.releases import Release
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.host import Host
from .references import upscaler
from .weights import models_folder, paths


def preset(arguments: Namespace) -> Preset:
    return PRESETS[arguments.preset].changed(
        steps=arguments.steps,
        strength=arguments.strength,
        guidance=arguments.guidance,
        colour_fix=arguments.colour_fix,
        sharpen=arguments.sharpen,
        decoder_lora=True if arguments.lora and arguments.use_lora is None else arguments.use_lora,
    )


def sampling(arguments: Namespace, host: Host) -> dict[str, Any]:
    chosen = preset(arguments)
    tiling = Tiling(arguments.tiles, arguments.tile_size, arguments.memory)
    if host.device.type == "cpu" and not arguments.device:
        raise DamvsrError(
            f"This PyTorch finds no GPU, and {cost_on_cpu((1280, 720), chosen.sampling, tiling)}: "
            "install a PyTorch for your card, or give --device cpu."
        )
    return {
        "preset": chosen,
        "seed": arguments.seed,
        "tiling": tiling,
        "store": ClipStore(arguments.store) if arguments.store else None,
        "host": host,
    }


def model(arguments: Namespace, found: dict[Release, Path]) -> Svd:
    backward, lora = found.get(catalogue.BACKWARD), found.get(catalogue.DECODER_LORA)
    return load_svd(found[catalogue.SVD], backward, lora, arguments.precision, arguments.any_base)


def restorers(arguments: Namespace) -> dict[str, Any]:
    """The model, the ControlNet and the upscaler that a restoring preset needs."""
    usual = catalogue.REAL_ESRGAN
    needed = catalogue.needed_by(preset(arguments))
    # The user's own pictures may be all that is needed.
    has_own = vars(arguments).get("keyframe") and not usual.find([models_folder(arguments)])
    found = paths(
        arguments, [x for x in needed if x != usual or not (arguments.upscaler or has_own)]
    )
    return {
        "upscaler": upscaler(arguments, usual.name if usual in found else None),
        "model": model(arguments, found),
        "controlnet": load_controlnet(found[catalogue.CONTROLNET]),
    }
