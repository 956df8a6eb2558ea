"""Trying weights on the example clip, for a report that shows whether they work."""

import copy
import platform
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .. import __version__
from ..damvsr_core.control.control import Control
from ..damvsr_core.keyframes.plan import plan_keyframes
from ..damvsr_core.keyframes.references import Enhancer, make_references
from ..damvsr_core.loading.models import ControlNet, Svd
from ..damvsr_core.presets import TILE_LAYOUTS
from ..damvsr_core.sampling.cache import ClipStore
from ..damvsr_core.sampling.tiles import Tiling
from ..eavsr_core.checkpoint import bundled_model
from ..video_core.metrics.fidelity import psnr
from ..video_core.models.video_model import VideoModel
from ..video_core.ops.resize import resized
from ..video_core.read.read import read_video
from ..video_core.runtime.devices import device_name
from ..video_core.runtime.fingerprint import fingerprint
from ..video_core.runtime.host import Host
from ..video_core.video import Video
from .diffusion import measure, sample
from .speed import measure_upscale
from .upscale import upscale

EXAMPLE = Path(__file__).parents[1] / "examples" / "bunny.mp4"
Finding = tuple[str, str, Video | None]
"""A name, what was found, and the result to look at."""


def describe_machine(host: Host) -> Iterator[Finding]:
    libraries = (f"{name} {version(name)}" for name in ("torch", "diffusers", "transformers", "av"))
    yield "damvsr", f"{__version__}, {', '.join(libraries)}", None
    yield "system", f"{platform.platform()}, Python {platform.python_version()}", None
    yield "device", f"{device_name(host.device)}, {host.total_memory() / 1e9:.0f} GB", None
    size = (160, 90) if host.device.type == "cpu" else (1280, 720)
    yield "default model", str(measure_upscale(bundled_model(2), size, 76, host)), None


def check_damvsr(
    model: Svd,
    controlnet: ControlNet,
    upscaler: Enhancer | None,
    scale: float,
    frames: int,
    tiling: Tiling,
    host: Host,
    **sampling: Any,
) -> Iterator[Finding]:
    """Scores are taken before the colour fix, which would make even noise look like the source."""
    source, results = read_video(EXAMPLE).between(0, frames), []
    references = make_references(plan_keyframes(source, scale), upscaler=upscaler)
    digests = {**model.digests, "controlnet": controlnet.checkpoint.digest}
    yield "weights", ", ".join(f"{k} {fingerprint(v)[:8]}" for k, v in digests.items()), None
    yield "backward UNet", f"{len(model.backward or {})} tensors of its own", None
    average = (
        source.to_batch().mean((1, 2), keepdim=True).expand(-1, source.height, source.width, 3)
    )
    yield "a flat picture", f"{_psnr(Video.from_batch(average), source)} from the source", None
    for layout in TILE_LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            places: dict[str, Any] = {
                "tiling": replace(tiling, layout=layout),
                "store": ClipStore(Path(folder)),
            }
            controls = [Control(controlnet, source)]
            clips = sample(model, references, controls, **sampling | places, host=host)
            raw = replace(clips.preset.finish, colour_fix="none", sharpen=False)
            result, cost = measure(clips, raw)
        results.append(result)
        tiles = "{} of {}x{}".format(len(clips.grid.tiles), *clips.grid.size)
        found = f"{tiles}, {clips.preset.name}, {cost}, {_psnr(result, source)} from the source"
        yield f"{layout} tiles", found, result
    yield "the two layouts", f"{_psnr(*results)} from each other", None


def check_eavsr(model: VideoModel, frames: int, host: Host) -> Iterator[Finding]:
    truth, scale = read_video(EXAMPLE).between(0, frames), model.architecture.scale
    small = resized(truth, truth.width // scale, truth.height // scale)
    yield "bicubic", f"{_psnr(resized(small, truth.width, truth.height), truth)} at x{scale}", None
    for name, network in (
        ("bundled model", bundled_model(scale, "faithful")),
        ("your model", model),
    ):
        result = upscale(small, scale, model=network, host=host).computed(host)
        speed = measure_upscale(copy.deepcopy(network), (small.width, small.height), frames, host)
        yield name, f"{_psnr(result, truth)}, {speed}", result


def _psnr(result: Video, truth: Video) -> str:
    """At the second video's size."""
    frames = resized(result, truth.width, truth.height).to_batch()
    return f"{psnr(frames, truth.to_batch()):.1f} dB"
