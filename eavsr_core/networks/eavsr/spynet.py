"""The base flow of eq. 4, from (current, neighbour) RGB batches."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....video_core.ops.warp import resize_flow, stretch, warp
from ..convolution import LINEAR, RELU
from ..layers import Conv, ImageNetInput, named


class SPyNet(ImageNetInput):
    """Ranjan and Black, 2017."""

    LEVELS = 6

    def __init__(self) -> None:
        super().__init__()
        self.basic_module = nn.ModuleList(self._level() for _ in range(self.LEVELS))

    @staticmethod
    def _level() -> nn.Module:
        layers = (
            named(conv=Conv(inputs, outputs, 7, LINEAR if outputs == 2 else RELU))
            for inputs, outputs in pairwise((8, 32, 64, 32, 16, 2))
        )
        return named(basic_module=nn.Sequential(*layers))

    def forward(self, current: Tensor, neighbour: Tensor) -> Tensor:
        size = current.shape[-2:]
        multiple = tuple(-(-side // 32) * 32 for side in size)
        pyramid = [self.normalise(stretch(torch.cat([current, neighbour]), multiple))]
        while len(pyramid) < self.LEVELS:
            pyramid.append(F.avg_pool2d(pyramid[-1], 2))
        flow = current.new_zeros(len(current), 2, *pyramid[-1].shape[-2:])
        for module, level in zip(self.basic_module, reversed(pyramid), strict=True):
            current, neighbour = level.chunk(2)
            flow = resize_flow(flow, level.shape[-2:], align_corners=True)
            flow = flow + module(
                torch.cat([current, warp(neighbour, flow, repeat_border=True), flow], 1)
            )
        return resize_flow(flow, size)
