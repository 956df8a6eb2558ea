"""BasicVSR as its makers formulate it, untuned and on OpenMMLab's keys: the speed baseline."""

import torch
from plain_eavsr import PlainEavsr, warp, zoom
from torch import Tensor
from torch.nn import functional as F


class PlainBasicVsr(PlainEavsr):
    def states(self, name: str, clip: Tensor) -> list[Tensor]:
        flows, state = self.spynet(clip[1:], clip[:-1]), clip.new_zeros(1, 64, *clip.shape[-2:])
        blocks, states = sum(key.startswith(f"{name}.main.2") for key in self.weights) // 4, []
        for index, frame in enumerate(clip.split(1)):
            state = warp(state, flows[index - 1 : index]) if index else state
            state = F.leaky_relu_(self.conv(f"{name}.main.0", torch.cat([frame, state], 1)), 0.1)
            for block in (f"{name}.main.2.{number}" for number in range(blocks)):
                inner = self.conv(f"{block}.conv1", state).relu_()
                state = state + self.conv(f"{block}.conv2", inner)
            states.append(state)
        return states

    def __call__(self, clip: Tensor) -> Tensor:
        futures, results = self.states("backward_resblocks", clip.flip(0)), []
        for frame, past in zip(clip.split(1), self.states("forward_resblocks", clip), strict=True):
            x = F.leaky_relu_(self.conv("fusion", torch.cat([futures.pop(), past], 1)), 0.1)
            for name in ("upsample1.upsample_conv", "upsample2.upsample_conv"):
                x = F.leaky_relu_(F.pixel_shuffle(self.conv(name, x), 2), 0.1)
            x = self.conv("conv_last", F.leaky_relu_(self.conv("conv_hr", x), 0.1))
            results.append(x + zoom(frame, 4))
        return torch.cat(results)
