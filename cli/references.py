"""The options that give references and masks, as library calls."""

from argparse import Namespace
from collections import Counter

from torch import Tensor

from ..damvsr_core.keyframes.references import Enhancer
from ..damvsr_core.upscalers.named import upscaler_from
from ..video_core.media.images import is_still, read_picture
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.host import Host
from ..video_core.video import Video
from .files import read
from .weights import models_folder


def pictures(arguments: Namespace) -> dict[int, Tensor]:
    for index, count in Counter(index for index, _ in arguments.keyframe).items():
        if count > 1:
            raise DamvsrError(f"Frame {index} is given {count} pictures, and can have only one.")
    return {index: read_picture(path) for index, path in arguments.keyframe}


def upscaler(arguments: Namespace, default: str | None = None) -> Enhancer | None:
    choice = arguments.upscaler or default
    settings = {
        key: value for key, value in vars(arguments).items() if key in ("seed", "precision")
    }
    return upscaler_from(choice, models_folder(arguments), **settings) if choice else None


def mask(arguments: Namespace, host: Host) -> Video | None:
    if not arguments.mask:
        return None
    if is_still(arguments.mask):
        return Video.from_batch(read_picture(arguments.mask)[None])
    return read(arguments.mask, arguments, host)
