"""Running a model over a data set the way that a paper does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from torch import Tensor

from ..video_core.data.datasets import check_pair, name_of_sequence, pairs_in, sequences_in
from ..video_core.metrics.protocols import PROTOCOLS
from ..video_core.models.video_model import VideoModel
from ..video_core.ops.crop import cropped
from ..video_core.ops.downscale import decimate, downscale, to_8_bits
from ..video_core.runtime.choices import Bundled
from ..video_core.runtime.errors import DamvsrError
from ..video_core.runtime.host import Host
from ..video_core.video import Video
from .upscale import model_for, upscale

UNTILED = 1e6
"""Gigabytes. The papers upscale whole frames."""


def run_protocol(
    folder: Path,
    protocol: str,
    model: VideoModel | Bundled,
    read: Callable[[Path], Video],
    host: Host,
) -> Iterator[tuple[str, Video, Video]]:
    """Each test sequence's name, result and truth."""
    rules = PROTOCOLS[protocol]
    if not (scale := rules.scale):
        able = ", ".join(name for name, each in PROTOCOLS.items() if each.scale)
        raise DamvsrError(f"Running a model needs one of the protocols {able}.")
    model = model_for(scale, model)
    if model.architecture.scale != scale:
        raise DamvsrError(f"The {protocol} protocol needs a x{scale} model.")
    if rules.inputs == "recorded":
        pairs = pairs_in(folder, "test")
    else:
        pairs = [(path, path) for path in sequences_in(folder)]
    if not pairs:
        raise DamvsrError(f"'{folder}' holds no test sequences in the {protocol} layout.")
    for given, wanted in pairs:
        truth = read(wanted)
        small = truth if given == wanted else read(given)
        check_pair(small, truth, scale, given)
        if small.width == truth.width:
            small = _downscaled(small, scale, decimate if rules.inputs == "recorded" else downscale)
        cuts = tuple(range(rules.chunk, len(small), rules.chunk)) if rules.chunk else ()
        small = replace(small, cuts=cuts, pixel_aspect=Fraction(1))
        result = upscale(small, scale, model=model, precision="fp32", memory=UNTILED, host=host)
        yield name_of_sequence(wanted), result, _divisible(truth, scale)


def _divisible(video: Video, scale: int) -> Video:
    return cropped(video, *(range(side - side % scale) for side in (video.width, video.height)))


def _downscaled(video: Video, scale: int, method: Callable[[Tensor, int], Tensor]) -> Video:
    width, height = video.width // scale, video.height // scale
    if min(width, height) < 2:
        raise DamvsrError(f"Frames of {video.width}x{video.height} are too small to downscale.")
    return _divisible(video, scale).mapped(
        lambda frame: to_8_bits(method(frame[None, :3], scale))[0],
        (method.__name__, scale),
        width=width,
        height=height,
        alpha=False,
    )
