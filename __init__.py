"""Upscale, restore and restyle video. Nothing heavy is imported until it is used."""

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .damvsr_core.control.control import Control as Control
    from .damvsr_core.control.estimated_depth import estimate_depth as estimate_depth
    from .damvsr_core.keyframes.plan import plan_keyframes as plan_keyframes
    from .damvsr_core.keyframes.references import make_references as make_references
    from .damvsr_core.loading.models import load_controlnet as load_controlnet
    from .damvsr_core.loading.models import load_svd as load_svd
    from .damvsr_core.presets import PRESETS as PRESETS
    from .damvsr_core.sampling.cache import ClipStore as ClipStore
    from .damvsr_core.sampling.concatenate import concatenate as concatenate
    from .damvsr_core.sampling.tiles import Tiling as Tiling
    from .damvsr_core.upscalers.named import upscaler_from as upscaler_from
    from .damvsr_core.upscalers.single_image import load_upscaler as load_upscaler
    from .eavsr_core.checkpoint import load_model as load_model
    from .jobs.diffusion import edit as edit
    from .jobs.diffusion import restore as restore
    from .jobs.diffusion import sample as sample
    from .jobs.propagate import propagate as propagate
    from .jobs.upscale import upscale as upscale
    from .video_core.data.pairs import make_pairs as make_pairs
    from .video_core.media.formats import Encoding as Encoding
    from .video_core.media.images import read_picture as read_picture
    from .video_core.metrics.scoring import evaluate as evaluate
    from .video_core.ops.compare import compare as compare
    from .video_core.ops.compare import temporal_profile as temporal_profile
    from .video_core.ops.mask import confine as confine
    from .video_core.read.read import read_video as read_video
    from .video_core.runtime.errors import DamvsrError as DamvsrError
    from .video_core.runtime.host import Host as Host
    from .video_core.video import Video as Video
    from .video_core.write.write import write_video as write_video

__version__ = "0.5.0"
WEB_DIRECTORY = "./web"

# The imports above are the list of public names, for type checkers and for this module alike.
_IMPORTS = re.findall(r"from \.(\S+) import (\w+) as ", Path(__file__).read_text("utf-8"))
_MODULES = {name: module for module, name in _IMPORTS}
__all__ = sorted(_MODULES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


async def comfy_entrypoint() -> Any:
    from .nodes import Extension

    return Extension()
