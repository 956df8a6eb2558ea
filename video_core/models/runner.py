"""Running any VideoModel over a video: windows, cuts, tiles, retries, progress and cache key."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction

import torch
from torch import Tensor

from ..ops.channels import as_grey_as, with_alpha_of
from ..ops.resize import resize
from ..ops.tiles import Blend, Span, crop
from ..ops.windows import windowed, windows_of
from ..runtime.choices import PRECISIONS, Precision
from ..runtime.devices import CPU, upload, without_spilling
from ..runtime.errors import check_choice, unless_out_of_memory
from ..runtime.host import Host
from ..runtime.memory import TileLadder
from ..video import Frames, OnAnyDevice, Video
from .plan import Plan, plan_key_tiles, plans_for, segment_length
from .video_model import VideoModel


def run_model(
    model: VideoModel,
    video: Video,
    size: tuple[int, int],
    precision: Precision,
    memory: float | None,
    host: Host,
    strength: float = 1,
) -> Video:
    """Its result, resized to that width and height. The model is cast and moved in place."""
    check_choice("The precision", precision, PRECISIONS)
    dtype, (width, height) = model.dtype_for(precision, host.device), size
    ladder = TileLadder(plans_for(model, video, size, dtype, memory, host), Plan.largest_tile, host)
    job = _Job(model.set_precision(dtype), video, size, strength, ladder, host)
    tiles = plan_key_tiles(model, video, dtype, memory, host)
    settings = *size, dtype, host.device.type, tiles, model.window, model.window_overlap
    weights = tuple(value.cpu() for value in model.state_dict().values())
    key = model.family, video.cache_key, model.architecture, weights, settings
    return replace(
        video,
        width=width,
        height=height,
        pixel_aspect=Fraction(1),
        read=OnAnyDevice(job.frames),
        cache_key=key if strength == 1 else (*key, float(strength)),
        segment_length=min(video.segment_length, segment_length(model, video, host.device)),
    )


@dataclass(frozen=True)
class _Job:
    model: VideoModel
    video: Video
    size: tuple[int, int]
    strength: float
    ladder: TileLadder[Plan]
    host: Host

    @torch.no_grad()
    def frames(self, start: int, device: torch.device) -> Frames:
        for plan in self.ladder.attempts():
            with unless_out_of_memory(), closing(self._windows(start, plan)) as frames:
                for frame in frames:
                    yield upload(frame, device)
                    start += 1
                return

    def _windows(self, start: int, plan: Plan) -> Frames:
        windows = windows_of(self.video, self.model.window, self.model.window_overlap)
        place = self.host.device if plan.is_resident else CPU

        def process(inputs: list[Tensor], window: Span) -> Iterator[Tensor]:
            due = window.stop - window.fade_out - max(start, window.start)
            return self._window(inputs, plan, due)

        with closing(windowed(self.video, windows, process, start, place)) as pairs:
            for pair in pairs:
                frame, result = (upload(each, self.host.device) for each in pair)
                rgb = resize(as_grey_as(frame, result), *self.size)
                if self.strength != 1:
                    rgb = torch.lerp(resize(frame[:3], *self.size).clamp(0, 1), rgb, self.strength)
                yield with_alpha_of(frame, rgb).clamp_(0, 1)

    def _window(self, inputs: list[Tensor], plan: Plan, due: int) -> Iterator[Tensor]:
        """Each frame's RGB at the model's own scale, on the inputs' device."""
        model, host, tiles, place = self.model, self.host, plan.tiles, inputs[0].device
        host.load(model, plan.memory)
        yielded = 0

        def run(number: int) -> Iterator[Tensor]:
            def on_progress(share: float) -> None:
                host.pulse((number + share) / len(tiles) * due - min(yielded, due))

            crops = [upload(crop(x[None, :3], tiles[number]), host.device) for x in inputs]
            results = model.stream(crops, on_progress)
            for _ in crops:
                with without_spilling(host.device):
                    result = next(results)
                yield result[0].to(place)

        if len(tiles) > 1:
            scale = model.architecture.scale
            shape = len(inputs), 3, scale * self.video.height, scale * self.video.width
            blend = Blend(shape, scale, place)
            for number, tile in enumerate(tiles):
                blend.add(tile, run(number))
            # Copies, so that frames waiting for the encoder do not keep the whole window alive.
            yield from (frame / blend.weight for frame in blend.sum)
            return
        for result in run(0):
            yield result
            yielded += 1
            # Whoever took the frame may have loaded a model that pushed this one out.
            if any(weight.device != host.device for weight in model.parameters()):
                host.load(model, plan.memory)
