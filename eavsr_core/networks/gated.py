"""The default models: a gated average of each frame's neighbours, then a small U-Net."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...video_core.models.video_model import OnProgress, VideoModel, counter, unheard
from .averaging import towards_average
from .layers import Conv, local_mean
from .subpixels import warp_subpixels, with_detail

SLOPE = 0.1
SUBPIXELS = 4
"""Features are warped as images this many times finer than the frame, which keeps its aliasing."""
MOST_KEPT = 0.92
"""Of the weight gathered so far, at each frame."""
DETAIL_GAIN = 8
"""Brings typical detail near unit variance."""
ROUNDING = 2e-3
"""A smaller difference is the warp's own rounding, which would make a still scene shimmer."""
WIDEST_DETAIL = 21
"""Pixels. What is wider is neither seen nor changed, so colours cannot shift."""


@dataclass(frozen=True)
class GatedArchitecture:
    KEY = "Gated scale features widths"
    scale: int = 4
    features: int = 32
    """Width of what is averaged."""
    widths: tuple[int, int, int] = (48, 64, 96)
    """Of the U-Net, at full, half and quarter size."""

    def __post_init__(self) -> None:
        if self.scale not in (2, 4):
            raise ValueError("scale must be 2 or 4")
        if min(self.features, *self.widths) < 1 or self.features % SUBPIXELS**2:
            raise ValueError(f"widths must be positive, and features a multiple of {SUBPIXELS**2}")


class GatedNetwork(VideoModel):
    """It sees only detail and has no bias on the way to the pixels, so a flat area or a ramp is
    left to the bicubic skip."""

    family, window, window_overlap = "gated", 40, 4
    windows_per_segment = 2
    tile_multiple = 4
    """The U-Net's coarsest grid, so that neighbouring tiles generate the same detail."""

    def __init__(self, architecture: GatedArchitecture) -> None:
        super().__init__()
        self.architecture, features = architecture, architecture.features
        self.encoder = nn.Sequential(Conv(9, features, bias=False), _Block(features))
        self.gate = nn.Sequential(Conv(2 * features, 16, slope=SLOPE, bias=False), Conv(16, 1))
        self.decoder = _UNet(2 * features, *architecture.widths)
        self.to_pixels = Conv(architecture.widths[0], 3 * architecture.scale**2, bias=False)
        self.to(memory_format=torch.channels_last)

    @staticmethod
    def read_architecture(tensors: Mapping[str, Tensor]) -> GatedArchitecture | None:
        if "gate.0.weight" not in tensors:
            return None
        levels = "decoder.0.weight", "decoder.1.down.weight", "decoder.1.body.1.down.weight"
        full, half, quarter = (len(tensors[key]) for key in levels)
        scale = 4 if len(tensors["to_pixels.weight"]) == 3 * 4**2 else 2
        return GatedArchitecture(scale, len(tensors["encoder.0.weight"]), (full, half, quarter))

    def bytes_per_pixel(self, dtype: torch.dtype) -> int:
        shape, frame_flow_and_weight = self.architecture, 4 * (3 + 2 + 1)
        kept = 2 * shape.features * dtype.itemsize + frame_flow_and_weight
        return self.window * kept + 24 * (shape.features + shape.widths[0] + 2 * shape.scale**2)

    def forward(self, clips: Tensor, wanted: slice = slice(None)) -> Tensor:
        """In whole batches, and with the U-Net run on the wanted frames alone."""
        count, frames = len(clips), clips.transpose(0, 1)
        features = self.encode(frames.flatten(0, 1)).split(count)
        indices = range(len(frames))[wanted]
        shifts = towards_average(frames.unbind(), features, indices, self.compare)
        both = torch.cat(features[wanted]), torch.cat(list(shifts))
        results = self.decode(frames[wanted].flatten(0, 1), *both)
        return results.unflatten(0, (-1, count)).transpose(0, 1)

    def stream(
        self, frames: Sequence[Tensor], on_progress: OnProgress = unheard
    ) -> Iterator[Tensor]:
        # An encoding, a flow and a step back each take about a tenth of a frame's time.
        advance, features = counter(on_progress, 10 * len(frames) - 1), []
        for frame in frames:
            features.append(self.encode(frame))
            advance(1)
        shifts = towards_average(
            frames, features, range(len(frames)), self.compare, lambda: advance(1)
        )
        for frame, own, shift in zip(frames, features, shifts, strict=True):
            result = self.decode(frame, own, shift)
            advance(7)
            yield result

    def encode(self, frames: Tensor) -> Tensor:
        frames = frames.contiguous()
        fine = (frames - local_mean(frames, 5)).mul_(DETAIL_GAIN)
        wide = (frames - local_mean(frames, WIDEST_DETAIL)).mul_(DETAIL_GAIN / 2)
        # Layers without biases cannot tell faint from strong, as telling noise from detail needs.
        return self.encoder(torch.cat([fine, wide, (4 * fine).tanh_().mul_(0.5)], 1))

    def compare(self, mean: Tensor, own: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        """The gate sees how well the mean fits the frame, and decides how much of it is kept."""
        difference = F.hardshrink(warp_subpixels(mean, flow, SUBPIXELS) - own, ROUNDING)
        gate = self.gate(torch.cat([own, difference], 1)).float().sigmoid()
        return difference, MOST_KEPT * gate

    def decode(self, frames: Tensor, own: Tensor, shift: Tensor) -> Tensor:
        phases = self.to_pixels(self.decoder(torch.cat([own, shift], 1))).div_(DETAIL_GAIN)
        return with_detail(frames, phases, self.architecture.scale, WIDEST_DETAIL)


class _Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (Conv(width, width, slope=slope, bias=False) for slope in (SLOPE, 1))
        super().__init__(first, second)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x)


class _Level(nn.Module):
    """Adds to its input what its layers find at half the size."""

    def __init__(self, outer: int, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.down = nn.Conv2d(outer, width, 2, stride=2, bias=False)
        self.body = nn.Sequential(*layers)
        self.up = Conv(width, 4 * outer, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        found = self.up(self.body(self.down(x)))
        # A pixel shuffle that moves whole pixels, not single values.
        blocks = found.permute(0, 2, 3, 1).unflatten(3, (2, 2, -1)).transpose(2, 3)
        pixels = x.permute(0, 2, 3, 1)
        return (pixels.reshape(blocks.shape) + blocks).reshape(pixels.shape).permute(0, 3, 1, 2)


class _UNet(nn.Sequential):
    def __init__(self, inputs: int, full: int, half: int, quarter: int) -> None:
        lowest = _Level(half, quarter, _Block(quarter), _Block(quarter), _Block(quarter))
        lower = _Level(full, half, _Block(half), lowest, _Block(half))
        super().__init__(Conv(inputs, full, bias=False), lower, _Block(full))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        if height % 4 or width % 4:  # it is halved twice
            x = F.pad(x, (0, -width % 4, 0, -height % 4))
        return super().forward(x)[..., :height, :width]
