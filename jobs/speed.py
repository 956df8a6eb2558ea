"""Timing a model on this machine, for `damvsr check` and the benchmarks."""

import time
from collections import deque
from dataclasses import dataclass, replace

import torch

from ..video_core.media.colour import Colour
from ..video_core.media.pixels import FromTensor
from ..video_core.models.plan import plans_for
from ..video_core.models.runner import run_model
from ..video_core.models.video_model import VideoModel
from ..video_core.runtime.host import Host
from ..video_core.timeline import Timeline
from ..video_core.video import Video


@dataclass(frozen=True)
class Speed:
    size: tuple[int, int]
    rate: float
    """Frames a second, from the upload to the encoder's format."""
    planned: int
    peak: int | None
    """Bytes on a card, weights apart."""

    def __str__(self) -> str:
        peak = "" if self.peak is None else f", {self.peak / 1e9:.1f} GB used"
        memory = f"{self.planned / 1e9:.1f} GB planned{peak}"
        return f"{self.rate:.3g} frames a second from {self.size[0]}x{self.size[1]}, {memory}"


def measure_upscale(model: VideoModel, size: tuple[int, int], frames: int, host: Host) -> Speed:
    """At the model's own scale, on noise, whose content does not change the work."""
    noise = torch.rand(1, *size[::-1], 3, generator=torch.Generator().manual_seed(0))
    still = Video.from_batch(noise)
    video = replace(
        still,
        timeline=Timeline.constant(frames, still.timeline.rate),
        read=lambda start: (noise[0].permute(2, 0, 1) for _ in range(start, frames)),
    )
    large = model.architecture.scale * size[0], model.architecture.scale * size[1]
    plan = plans_for(model, video, large, model.dtype_for("auto", host.device), None, host)[0]
    convert = FromTensor("yuv420p", Colour().as_played(*large))

    def run(clip: Video) -> None:
        results = run_model(model, clip, large, "auto", None, host).frames(0, host.device)
        deque(map(convert, results), maxlen=1)[0]()

    run(video.between(0, min(frames, 2)))  # the first call of each kernel is slow
    if is_cuda := host.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(host.device)
    before = torch.cuda.memory_allocated(host.device) if is_cuda else 0
    began = time.perf_counter()
    run(video)
    peak = torch.cuda.max_memory_allocated(host.device) - before if is_cuda else None
    return Speed(size, frames / (time.perf_counter() - began), plan.memory, peak)
