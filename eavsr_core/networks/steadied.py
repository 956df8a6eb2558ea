"""Any image model as a video model: its frames are averaged along the motion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.models.image_model import BYTES_PER_PIXEL_AND_SCALE, check_image_model
from ...video_core.models.video_model import OnProgress, VideoModel, counter, unheard
from ...video_core.ops.blur import blur
from ...video_core.ops.resize import resize
from ...video_core.ops.warp import resize_flow, stretch, warp
from ...video_core.runtime.choices import DEFAULT_STEADINESS, Precision
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.precision import dtype_for
from .averaging import towards_average

if TYPE_CHECKING:
    from spandrel import ImageModelDescriptor

MOST_KEPT = 0.9
"""Of the weight gathered so far, at each frame."""
LEAST_FLICKER, MOST_FLICKER = 0.05, 0.13
"""The mismatch that passes for flicker at a steadiness of a half: in flat areas, and at most."""


@dataclass(frozen=True)
class Steadying:
    KEY = "Steadying network scale steadiness"
    network: str
    scale: int
    """At most the image model's own. Its frames are steadied at this size."""
    steadiness: float = DEFAULT_STEADINESS


class SteadiedModel(VideoModel):
    family, window, window_overlap = "image", 48, 3
    architecture: Steadying

    def __init__(self, image_model: "ImageModelDescriptor") -> None:
        super().__init__()
        check_image_model(image_model)
        self.image_model, self.network = image_model, image_model.model.eval()
        self.architecture = Steadying(image_model.architecture.id, image_model.scale)
        self.tiling = image_model.tiling.name

    def adjust(self, scale: int, steadiness: float) -> None:
        """With a steadiness of 0 it gives the image model's own frames, one by one."""
        scale = min(scale, self.image_model.scale) if steadiness else self.image_model.scale
        self.architecture = replace(self.architecture, scale=scale, steadiness=float(steadiness))
        if not steadiness:
            self.window, self.window_overlap = 4, 0

    def dtype_for(self, precision: Precision, device: torch.device) -> torch.dtype:
        """bf16 is never automatic: these networks' pixels would be rounded to 8 bits or fewer."""
        if precision == "bf16" and not self.image_model.supports_bfloat16:
            raise DamvsrError("This image model cannot run in bf16: leave the precision on auto.")
        half = torch.float16 if self.image_model.supports_half else torch.float32
        return dtype_for(precision, device, half)

    def set_precision(self, dtype: torch.dtype) -> Self:
        return self.to(dtype)

    def bytes_per_pixel(self, dtype: torch.dtype) -> int:
        frame = 12 * self.architecture.scale**2
        working = BYTES_PER_PIXEL_AND_SCALE * self.image_model.scale * dtype.itemsize // 4
        return self.window * (2 * frame + 24) + max(working, 12 * frame)

    def stream(
        self, frames: Sequence[Tensor], on_progress: OnProgress = unheard
    ) -> Iterator[Tensor]:
        if not self.architecture.steadiness:
            for done, frame in enumerate(frames, 1):
                result = self.upscale(frame)
                on_progress(done / len(frames))
                yield result
            return
        advance, results = counter(on_progress, 40 * len(frames) - 1), []
        for frame in frames:
            # Before the average, which then removes the noise that comes back with the colours.
            results.append(_with_colours_of(frame, self.upscale(frame)))
            advance(36)
        shifts = towards_average(
            frames, results, range(len(frames)), self.compare, lambda: advance(1)
        )
        for result, shift in zip(results, shifts, strict=True):
            advance(2)
            yield shift.add_(result)

    def upscale(self, frames: Tensor) -> Tensor:
        # Channels last, as ComfyUI gives them: convolutions then need no reordering.
        # Always a copy, because some architectures, such as RCAN, modify their input in place.
        given = frames.to(self.image_model.dtype, copy=True, memory_format=torch.channels_last)
        result = self.image_model(given)
        result = result.to(torch.float32, copy=True).contiguous()  # spandrel's is read-only
        height, width = (self.architecture.scale * side for side in frames.shape[-2:])
        return resize(result.flatten(0, 1), width, height).unflatten(0, (-1, 3))

    def compare(self, mean: Tensor, own: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        """Generated detail cancels out at the source's size, and a real change does not."""
        fine_flow = resize_flow(flow, own.shape[-2:])
        difference = warp(mean, fine_flow, repeat_border=True, sharp=True).sub_(own)
        coarse, seen = (F.avg_pool2d(x, self.architecture.scale) for x in (difference, own))
        # Flicker grows with the contrast nearby, but not as far as changing text does.
        usual = (LEAST_FLICKER**2 + 2 * _energy(seen - blur(blur(seen)))).clamp(max=MOST_FLICKER**2)
        excess = _energy(coarse) / (usual * (2 * self.architecture.steadiness) ** 2)
        return difference, MOST_KEPT * (-F.max_pool2d(excess, 3, 1, 1).square()).exp()


def _energy(x: Tensor) -> Tensor:
    return blur(x.square().mean(1, keepdim=True))


def _with_colours_of(source: Tensor, result: Tensor) -> Tensor:
    """The source's low frequencies, under the result's detail."""
    missing = source - F.avg_pool2d(result, result.shape[-1] // source.shape[-1])
    return result + stretch(blur(blur(missing), 2), result.shape[-2:])
