"""BasicVSR (Chan et al., 2021), and RealBasicVSR (2022), which cleans each frame before it.

Attribute names are OpenMMLab's keys.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...video_core.models.video_model import OnProgress, VideoModel, counter, unheard
from ...video_core.ops.flow import flows_along
from ...video_core.ops.warp import warp
from .convolution import RELU
from .eavsr.spynet import SPyNet
from .layers import Conv, Doubling, named, pair

SLOPE, HEAD_CHANNELS = 0.1, 64
BASICSR_KEYS = {
    r"^basicvsr\.": "",
    r"_trunk\.": "_resblocks.",
    r"^upconv(\d)": r"upsample\1.upsample_conv",
}
"""How BasicSR's keys, and RealBasicVSR's nesting, become BasicVSR's in OpenMMLab."""


@dataclass(frozen=True)
class BasicArchitecture:
    KEY = "BasicVSR channels blocks cleaning_blocks scale"
    channels: int = 64
    blocks: int = 30
    cleaning_blocks: int = 0
    """RealBasicVSR has 20 of each."""
    scale: int = 4


class BasicVSR(VideoModel):
    family, window, window_overlap = "basicvsr", 50, 6
    architecture: BasicArchitecture

    def __init__(self, architecture: BasicArchitecture) -> None:
        super().__init__()
        self.architecture, channels = architecture, architecture.channels
        if blocks := architecture.cleaning_blocks:
            self.image_cleaning = nn.Sequential(_trunk(3, channels, blocks), Conv(channels, 3))
        self.spynet = SPyNet()
        self.backward_resblocks = _trunk(3 + channels, channels, architecture.blocks)
        self.forward_resblocks = _trunk(3 + channels, channels, architecture.blocks)
        self.fusion = Conv(2 * channels, channels, 1, SLOPE)
        self.upsample1 = named(upsample_conv=Doubling(channels, channels))
        self.upsample2 = named(upsample_conv=Doubling(channels, HEAD_CHANNELS))
        self.conv_hr = Conv(HEAD_CHANNELS, HEAD_CHANNELS, slope=SLOPE)
        self.conv_last = Conv(HEAD_CHANNELS, 3)
        self.to(memory_format=torch.channels_last)

    @staticmethod
    def respelled(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        for pattern, replacement in BASICSR_KEYS.items():
            tensors = {re.sub(pattern, replacement, key): value for key, value in tensors.items()}
        # BasicSR numbers SPyNet's activations too.
        layer = re.compile(r"(spynet\..*\.basic_module\.)(\d)(?=\.(weight|bias))")
        return {
            layer.sub(lambda found: f"{found[1]}{int(found[2]) // 2}.conv", key): value
            for key, value in tensors.items()
        }

    @staticmethod
    def read_architecture(tensors: Mapping[str, Tensor]) -> BasicArchitecture | None:
        def blocks(trunk: str) -> int:
            return sum(key.startswith(trunk) and key.endswith("conv1.weight") for key in tensors)

        if (first := tensors.get("backward_resblocks.main.0.weight")) is None:
            return None
        return BasicArchitecture(len(first), blocks("backward_res"), blocks("image_cleaning"))

    def bytes_per_pixel(self, dtype: torch.dtype) -> int:
        kept = self.architecture.channels * dtype.itemsize + 4 * (3 + 3 + 2)
        return self.window * kept + 3 * 16 * HEAD_CHANNELS * dtype.itemsize + 2048

    def stream(
        self, frames: Sequence[Tensor], on_progress: OnProgress = unheard
    ) -> Iterator[Tensor]:
        is_real = bool(self.architecture.cleaning_blocks)
        advance, frames = counter(on_progress, (2 + is_real) * len(frames)), list(frames)
        for index in range(len(frames) * is_real):
            # Once, as its authors' inference does.
            frames[index] = frames[index] + self.image_cleaning(frames[index])
            advance(1)
        futures = []
        for state in self.propagate(self.backward_resblocks, frames[::-1]):
            futures.append(state)
            advance(1)
        for frame, past in zip(frames, self.propagate(self.forward_resblocks, frames), strict=True):
            hidden = self.fusion(torch.cat([futures.pop(), past], 1))
            detail = self.conv_last(self.conv_hr(self.upsample2(self.upsample1(hidden))))
            advance(1)
            yield F.interpolate(frame, scale_factor=4, mode="bilinear").add_(detail)

    def propagate(self, trunk: nn.Module, frames: Sequence[Tensor]) -> Iterator[Tensor]:
        """Eq. 2 of its paper."""
        count, _, height, width = frames[0].shape
        state = self.fusion.weight.new_zeros(count, self.architecture.channels, height, width)
        flows = flows_along(frames, self.spynet)
        for index, frame in enumerate(frames):
            state = warp(state, next(flows)) if index else state
            state = trunk(torch.cat([frame.to(state.dtype), state], 1))
            yield state


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = Conv(channels, channels, slope=RELU), Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x)).add_(x)


def _trunk(inputs: int, channels: int, blocks: int) -> nn.Module:
    body = nn.Sequential(*(_Block(channels) for _ in range(blocks)))
    return named(main=pair(Conv(inputs, channels, slope=SLOPE), body))
