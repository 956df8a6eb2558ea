"""EAVSR and EAVSR+ (Wang et al., 2023), and the compact members of their family."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....video_core.models.video_model import OnProgress, VideoModel, unheard
from ....video_core.ops.blur import blur
from ....video_core.ops.flow import LucasKanade, flows_along
from ....video_core.ops.warp import stretch, warp
from ..layers import Conv, DetailEncoder, Doubling, VggEncoder, local_mean, trunk
from ..subpixels import with_detail
from .alignment import MultiAdaSTN
from .architecture import SWITCHES, Architecture, read_architecture
from .spynet import SPyNet

STILL_SIDE, STILL_CHANGE = 15, 0.25 / 255
"""A square this wide is held less as its mean change nears this, and not at all beyond."""


class Network(VideoModel):
    family, window, window_overlap = "eavsr", 30, 5
    architecture: Architecture
    read_architecture = staticmethod(read_architecture)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        channels, features, bias = architecture.channels, architecture.features, architecture.bias
        self.spynet = SPyNet() if architecture.spynet else LucasKanade()
        self.encoder = DetailEncoder(features) if architecture.detail_only else VggEncoder(features)
        self.deform_align, self.backbone, self.fusion = (nn.ModuleDict() for _ in range(3))
        inputs = features
        for name, blocks in zip(architecture.branches, architecture.blocks, strict=True):
            inputs += channels
            self.deform_align[name] = MultiAdaSTN(architecture)
            self.backbone[name] = trunk(inputs, blocks, architecture)
            if architecture.second_order:
                self.fusion[name] = Conv(features + 2 * channels, channels, 1, bias=bias)
        if architecture.subpixels > 1:
            # Only its length matters: no weight's shape would tell a loader this setting.
            self.register_buffer("subpixels", torch.ones(architecture.subpixels))
        if architecture.state_limit:
            self.register_buffer("state_limit", torch.full((1,), architecture.state_limit))
        for switch in SWITCHES:
            if getattr(architecture, switch):
                self.register_buffer(switch, torch.ones(1))
        if architecture.reconstruction_blocks:
            self.reconstruction = trunk(inputs, architecture.reconstruction_blocks, architecture)
            for stage in range(1, architecture.scale.bit_length()):
                self.add_module(
                    f"upsample{stage}", nn.Sequential(Doubling(channels, channels, bias))
                )
            self.conv_hr = Conv(channels, channels, slope=0.1, bias=bias)
            self.conv_last = Conv(channels, 3, bias=bias)
        else:
            self.to_pixels = Conv(channels, 3 * architecture.scale**2, bias=bias)
        self.to(memory_format=torch.channels_last)

    def bytes_per_pixel(self, dtype: torch.dtype) -> int:
        shape = self.architecture
        kept = shape.features * 4 // 3 + shape.channels * (len(shape.blocks) - 1)
        frame_and_flows = 4 * (3 + 2 + 2)
        head = 3 * shape.scale**2 if shape.reconstruction_blocks else 0
        working = shape.channels * (16 + head + 32 * bool(shape.deform_groups))
        return self.window * (kept * dtype.itemsize + frame_and_flows) + 4 * working

    def stream(
        self, frames: Sequence[Tensor], on_progress: OnProgress = unheard
    ) -> Iterator[Tensor]:
        """Each frame is yielded as soon as the last branch has passed it."""
        branches, scale = self.architecture.branches, self.architecture.scale
        height, width = frames[0].shape[-2:]
        right, bottom = (-side % self.architecture.size_multiple for side in (width, height))
        if right or bottom:
            frames = [F.pad(frame, (0, right, 0, bottom), mode="replicate") for frame in frames]
        pyramids = []
        for frame in frames:
            pyramids.append(self.encode(frame))
            on_progress(0)
        # Per frame: its features, then each finished branch's state.
        gathered = [[pyramid[0]] for pyramid in pyramids]
        flows: dict[int, list[Tensor]] = {}
        holds = [_stillness(*two) for two in pairwise(frames) if self.architecture.holds_still]
        for index, name in enumerate(branches):
            step = 1 if index % 2 else -1
            if step not in flows:
                flows[step] = []
                for flow in flows_along(frames[::step], self.spynet):
                    flows[step].append(flow)
                    on_progress(index / len(branches))
            ordered = gathered[::step]
            states = self.propagate(name, pyramids[::step], ordered, flows[step], holds[::step])
            for done, (features, state) in enumerate(zip(ordered, states, strict=True)):
                features.append(state)
                on_progress((index + (done + 1) / len(frames)) / len(branches))
                if name == branches[-1]:
                    result = self.reconstruct(frames[done], features)
                    features.clear()
                    yield result[..., : height * scale, : width * scale]

    def encode(self, frame: Tensor) -> list[Tensor]:
        """The frame's feature pyramid, from fine to coarse."""
        features = self.encoder(frame)
        height, width = features.shape[-2:]
        levels = range(max(self.architecture.resflow_levels, 1))
        return [stretch(features, (height >> level, width >> level)) for level in levels]

    def propagate(
        self,
        name: str,
        pyramids: Sequence[list[Tensor]],
        gathered: Sequence[list[Tensor]],
        flows: Sequence[Tensor],
        holds: Sequence[Tensor] = (),
    ) -> Iterator[Tensor]:
        """One branch's states (eq. 2). Arguments and results are in the branch's own order."""
        align, second_order = self.deform_align[name], self.architecture.second_order
        states: deque[Tensor] = deque(maxlen=2)
        count, _, height, width = pyramids[0][0].shape
        nothing = pyramids[0][0].new_zeros(count, height, width, self.architecture.channels)
        nothing = nothing.permute(0, 3, 1, 2)
        for i, (current, features) in enumerate(zip(pyramids, gathered, strict=True)):
            aligned = older = nothing
            if i > 0:
                aligned = align(pyramids[i - 1], current, states[-1], flows[i - 1])
            if i > 1 and second_order:
                flow = flows[i - 1] + warp(flows[i - 2], flows[i - 1])
                older = align(pyramids[i - 2], current, states[-2], flow)
            if i > 0 and second_order:
                aligned = self.fusion[name](torch.cat([aligned, current[0], older], 1))
            state = self.backbone[name](torch.cat([*features, aligned], 1)).add_(aligned)
            if limit := self.architecture.state_limit:
                state = _limited(state, current[0], limit)
            if i > 0 and holds:
                state = torch.lerp(state, states[-1], holds[i - 1].to(state.dtype))
            states.append(state)
            yield state

    def reconstruct(self, frame: Tensor, features: list[Tensor]) -> Tensor:
        """Eq. 3. The skip and the sum are float32, so the input's own levels are never rounded."""
        scale = self.architecture.scale
        if not self.architecture.reconstruction_blocks:
            return with_detail(frame, self.to_pixels(features[-1]), scale, 15)
        hidden = self.reconstruction(torch.cat(features, 1))
        for stage in range(1, scale.bit_length()):
            hidden = self.get_submodule(f"upsample{stage}")(hidden)
        detail = self.conv_last(self.conv_hr(hidden))
        return F.interpolate(frame, scale_factor=scale, mode="bilinear").add_(detail)

    def set_precision(self, dtype: torch.dtype) -> "Network":
        """Cast the convolutions. Constants, and the kernels that end in a flow, stay float32."""
        for name, parameter in self.named_parameters():
            if ".trans_l" not in name:
                parameter.data = parameter.data.to(dtype)
        return self


def _stillness(previous: Tensor, current: Tensor) -> Tensor:
    """(N, 1, H, W): 1 where nothing nearby changed, falling to 0."""
    change = local_mean((current - previous).abs().mean(1, keepdim=True), STILL_SIDE)
    return (1 - change / STILL_CHANGE).clamp_(min=0)


def _limited(state: Tensor, features: Tensor, limit: float) -> Tensor:
    """Scaled down wherever its RMS is more than `limit` times that of the features around."""
    size, room = (x.square().mean(1, keepdim=True).float() for x in (state, features))
    room = limit**2 * blur(blur(room))
    return state * ((room + 1e-10) / (size.maximum(room) + 1e-10)).sqrt().to(state.dtype)
