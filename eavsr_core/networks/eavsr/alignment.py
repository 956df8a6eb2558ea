"""MultiAdaSTN (section 4.2): ResflowNet refines the flow, DeformNet what a flow cannot express."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....video_core.ops.blur import blur
from ....video_core.ops.warp import pixel_grid, resize_flow, sample, to_grid, warp
from ....video_core.runtime.devices import constant
from ..convolution import convolve
from ..layers import Conv, named
from ..subpixels import warp_subpixels
from .architecture import Architecture

CPU_STRIP_PIXELS, GPU_STRIP_PIXELS = 1 << 10, 1 << 16
"""Deforming needs nine copies of the state, so it goes a strip at a time."""
TEAR = 1.0
"""Pixels between neighbouring flows at which none of the state is kept. At half that, all is."""


class AdaSTN(nn.Module):
    """Per pixel and group, an affine map (A, b) of the 3x3 taps G (eq. 10-11), in (y, x) order."""

    regular_matrix: Tensor

    def __init__(self, features: int, groups: int = 1, size: int = 3, masks: bool = False) -> None:
        super().__init__()
        taps = [[-1.0, -1, -1, 0, 0, 0, 1, 1, 1], [-1.0, 0, 1, -1, 0, 1, -1, 0, 1]]
        self.register_buffer("regular_matrix", torch.tensor(taps))
        self.concat = nn.Sequential(Conv(2 * features, 2 * features, 3, 0.2, groups=2 * features))
        self.concat2 = nn.Sequential(Conv(2 * features, features, 3, 0.2, groups=features))
        self.transform_matrix_conv = Conv(features, 4 * groups, size)
        self.translation_conv = Conv(features, 2 * groups, size)
        self.heads = [self.transform_matrix_conv, self.translation_conv]
        if masks:
            self.mask_conv = Conv(features, 9 * groups, size)
            self.heads.append(self.mask_conv)

    def forward(self, neighbour: Tensor, current: Tensor) -> Tensor:
        """Every head's channels, from one convolution: A, b, then any mask logits."""
        both, pairing = self.concat(torch.cat([neighbour, current], 1)), self.concat2[0]
        assert isinstance(pairing, Conv) and pairing.bias is not None
        # Groups of two channels have no fast kernel, so filter each channel and then add the pairs.
        kernels, halves = pairing.weight.reshape(-1, 1, 3, 3), pairing.bias.repeat_interleave(2) / 2
        both = convolve(both, kernels, halves, groups=both.shape[1])
        hidden = F.leaky_relu_(both[:, ::2] + both[:, 1::2], pairing.slope)
        weight = torch.cat([head.weight for head in self.heads])
        return convolve(
            hidden, weight, torch.cat([head.get_parameter("bias") for head in self.heads])
        )


class MultiAdaSTN(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        features, channels = architecture.features, architecture.channels
        for level in range(1, architecture.resflow_levels + 1):
            self.add_module(f"flow_l{level}", AdaSTN(features))
            self.add_module(f"trans_l{level}", named(conv_first=Conv(18, 2)))
        if architecture.deform_groups:
            self.adastn = AdaSTN(features, architecture.deform_groups, size=5, masks=True)
            kernel = Conv(channels, channels, bias=architecture.bias)
            self.weight, self.bias = kernel.weight, kernel.bias

    def forward(
        self, neighbour: Sequence[Tensor], current: Sequence[Tensor], state: Tensor, flow: Tensor
    ) -> Tensor:
        """The neighbour's state, aligned to the current frame. Pyramids run from fine to coarse."""
        flow = self.refine(neighbour, current, flow)
        state = warp_subpixels(state, flow, self.architecture.subpixels)
        if self.architecture.drops_tears:
            state = state * _intact(flow.detach()).to(state.dtype)
        if not self.architecture.deform_groups:
            return state
        return self.deform(state, self.adastn(warp(neighbour[0], flow), current[0]))  # eq. 12

    def refine(
        self, neighbour: Sequence[Tensor], current: Sequence[Tensor], flow: Tensor
    ) -> Tensor:
        """ResflowNet, eq. 5-9."""
        residual = torch.zeros_like(flow)
        for level in reversed(range(self.architecture.resflow_levels)):
            size = current[level].shape[-2:]
            residual = resize_flow(residual, size, align_corners=True)
            moved = warp(neighbour[level], resize_flow(flow, size, align_corners=True) + residual)
            residual = residual + self._residual_flow(level + 1, moved, current[level])
        return flow + residual

    def _residual_flow(self, level: int, neighbour: Tensor, current: Tensor) -> Tensor:
        """Eq. 7. The 18 offsets are linear in (A - I, b), so they fold into the last kernel."""
        estimator = self.get_submodule(f"flow_l{level}")
        kernel = (
            self.get_parameter(f"trans_l{level}.conv_first.weight").float().unflatten(1, (9, 2))
        )
        bias = self.get_parameter(f"trans_l{level}.conv_first.bias").float()
        for_matrix = torch.einsum("okihw,jk->oijhw", kernel, estimator.get_buffer("regular_matrix"))
        folded = torch.cat([for_matrix.flatten(1, 2), kernel.sum(1)], 1)
        return convolve(estimator(neighbour, current).float() - _identity(current), folded, bias)

    def deform(self, state: Tensor, heads: Tensor) -> Tensor:
        """Eq. 13: a modulated deformable convolution whose taps land at p + AG + b."""
        groups = self.architecture.deform_groups
        count, channels, height, width = state.shape
        images, pixels = count * groups, height * width
        grouped = state.float().contiguous().view(images, -1, height, width)
        matrix, shift, logits = (
            heads.float().contiguous().split([4 * groups, 2 * groups, 9 * groups], 1)
        )
        centre = to_grid(shift.reshape(images, 2, height, width).flip(1) + pixel_grid(state), state)
        # A's two columns: one tap's step down and one across, as (x, y) in the grid's units.
        y, x = matrix.reshape(images, 2, 2, pixels).unbind(1)
        steps = torch.stack([x * (2 / width), y * (2 / height)], -1)
        masks = logits.sigmoid().reshape(images, 1, 9, pixels)
        down, across = self.adastn.regular_matrix.view(2, 9, 1, 1)
        kernel, results = self.weight.reshape(channels, -1), []
        length = CPU_STRIP_PIXELS if state.is_cpu else GPU_STRIP_PIXELS
        strips = (
            centre.view(images, 1, pixels, 2).split(length, 2),
            steps.split(length, 2),
            masks.split(length, 3),
        )
        for middle, step, mask in zip(*strips, strict=True):
            grid = torch.addcmul(middle, step[:, :1], down).addcmul_(step[:, 1:], across)
            columns = sample(grouped, grid).mul_(mask).view(count, channels * 9, -1)
            results.append(columns.to(state.dtype).mT @ kernel.T)
        aligned = (
            torch.cat(results, 1) if self.bias is None else torch.cat(results, 1).add_(self.bias)
        )
        return aligned.view(count, height, width, channels).permute(0, 3, 1, 2)


@constant
def _identity() -> Tensor:
    return torch.tensor([1.0, 0, 0, 1, 0, 0]).view(6, 1, 1)


def _intact(flow: Tensor) -> Tensor:
    """(N, 1, H, W): 1 where the flow is smooth, falling to 0."""
    padded = F.pad(flow, (0, 1, 0, 1), mode="replicate")
    strain = (padded[..., 1:, :-1] - flow).abs() + (padded[..., :-1, 1:] - flow).abs()
    return (2 - 2 * blur(strain.sum(1, keepdim=True)) / TEAR).clamp_(0, 1)
