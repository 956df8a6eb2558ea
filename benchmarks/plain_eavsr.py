"""EAVSR and EAVSR+ as the official code formulates them, with no tuning at all.

Contiguous float32 tensors, one convolution per head, all 18 offsets, and torchvision's deformable
convolution. It shares no code with the product: it is the speed baseline and the tests' oracle.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import deform_conv2d


def warp(image: Tensor, flow: Tensor, padding: str = "zeros") -> Tensor:
    height, width = image.shape[-2:]
    y, x = torch.meshgrid(
        *(torch.arange(n, device=flow.device) for n in (height, width)), indexing="ij"
    )
    x, y = x.to(flow) + flow[:, 0], y.to(flow) + flow[:, 1]
    grid = torch.stack([2 * x / max(width - 1, 1) - 1, 2 * y / max(height - 1, 1) - 1], -1)
    return F.grid_sample(image, grid, padding_mode=padding, align_corners=True)


def zoom(image: Tensor, factor: float, corners: bool = False) -> Tensor:
    return F.interpolate(image, scale_factor=factor, mode="bilinear", align_corners=corners)


class PlainEavsr:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = {key: value.contiguous() for key, value in weights.items()}

    def conv(self, name: str, x: Tensor, groups: int = 1) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2, groups=groups)

    def normalise(self, name: str, rgb: Tensor) -> Tensor:
        return (rgb - self.weights[f"{name}.mean"]) / self.weights[f"{name}.std"]

    def spynet(self, current: Tensor, neighbour: Tensor) -> Tensor:
        height, width = current.shape[-2:]
        size = -(-height // 32) * 32, -(-width // 32) * 32
        pair = [F.interpolate(x, size, mode="bilinear") for x in (current, neighbour)]
        levels = [[self.normalise("spynet", x) for x in pair]]
        for _ in range(5):
            levels.insert(0, [F.avg_pool2d(x, 2) for x in levels[0]])
        flow = torch.zeros_like(levels[0][0][:, :2])
        for level, (current, neighbour) in enumerate(levels):
            flow = 2 * zoom(flow, 2, corners=True) if level else flow
            x = torch.cat([current, warp(neighbour, flow, "border"), flow], 1)
            for layer in range(5):
                x = self.conv(f"spynet.basic_module.{level}.basic_module.{layer}.conv", x)
                x = x.relu_() if layer < 4 else x
            flow = flow + x
        flow = F.interpolate(flow, (height, width), mode="bilinear")
        return flow * flow.new_tensor([width / size[1], height / size[0]]).view(2, 1, 1)

    def encode(self, rgb: Tensor) -> Tensor:
        x = self.normalise("encoder", rgb)
        for name in ("conv1_1", "conv1_2", "conv2_1", "conv2_2"):
            x = self.conv(f"encoder.model.{name}", x).relu_()
        return self.conv("encoder.tail", self.conv("encoder.model.conv3_1", x))

    def trunk(self, name: str, x: Tensor) -> Tensor:
        first = x = F.leaky_relu_(self.conv(f"{name}.main.0", x), 0.1)
        index = 0
        while f"{(block := f'{name}.main.2.rg.{index}')}.res.0.weight" in self.weights:
            r = self.conv(f"{block}.res.2", self.conv(f"{block}.res.0", x).relu_())
            squeezed = self.conv(f"{block}.ca.conv_du.0", F.adaptive_avg_pool2d(r, 1)).relu_()
            x = x + r * self.conv(f"{block}.ca.conv_du.2", squeezed).sigmoid()
            index += 1
        return first + self.conv(block, x)

    def estimate(self, name: str, neighbour: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets in torchvision's layout, and the features that they came from."""
        count, channels, height, width = current.shape
        x = torch.cat([neighbour, current], 1)
        x = F.leaky_relu_(self.conv(f"{name}.concat.0", x, 2 * channels), 0.2)
        x = F.leaky_relu_(self.conv(f"{name}.concat2.0", x, channels), 0.2)
        matrix, shift = (
            self.conv(f"{name}.{head}", x).permute(0, 2, 3, 1)
            for head in ("transform_matrix_conv", "translation_conv")
        )
        taps = self.weights[f"{name}.regular_matrix"]
        offsets = matrix.reshape(-1, 2, 2) @ taps - taps + shift.reshape(-1, 2, 1)
        offsets = offsets.transpose(1, 2).reshape(count, height, width, -1)
        return offsets.permute(0, 3, 1, 2).contiguous(), x

    def align(
        self, name: str, neighbour: list[Tensor], current: list[Tensor], state: Tensor, flow: Tensor
    ) -> Tensor:
        residual = None
        for level in (2, 1, 0):
            base = zoom(flow, 0.5**level, corners=True) * 0.5**level if level else flow
            residual = (
                torch.zeros_like(base) if residual is None else 2 * zoom(residual, 2, corners=True)
            )
            moved = warp(neighbour[level], base + residual)
            offsets, _ = self.estimate(f"{name}.flow_l{level + 1}", moved, current[level])
            residual = residual + self.conv(f"{name}.trans_l{level + 1}.conv_first", offsets)
        flow = flow + residual
        offsets, x = self.estimate(f"{name}.adastn", warp(neighbour[0], flow), current[0])
        mask = self.conv(f"{name}.adastn.mask_conv", x).sigmoid()
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return deform_conv2d(warp(state, flow), offsets, weight, bias, padding=(1, 1), mask=mask)

    def branch(
        self, name: str, pyramids: list[list[Tensor]], inputs: list[list[Tensor]], flows: Tensor
    ) -> list[Tensor]:
        states: list[Tensor] = []
        for i, current in enumerate(pyramids):
            near = far = torch.zeros_like(current[0])
            if i > 0:
                flow = flows[i - 1 : i]
                near = self.align(
                    f"deform_align.{name}", pyramids[i - 1], current, states[-1], flow
                )
            if i > 0 and f"fusion.{name}.weight" in self.weights:
                if i > 1:
                    flow = flow + warp(flows[i - 2 : i - 1], flow)
                    far = self.align(
                        f"deform_align.{name}", pyramids[i - 2], current, states[-2], flow
                    )
                near = self.conv(f"fusion.{name}", torch.cat([near, current[0], far], 1))
            states.append(near + self.trunk(f"backbone.{name}", torch.cat([*inputs[i], near], 1)))
        return states

    def __call__(self, clip: Tensor) -> Tensor:
        """(T, 3, H, W) with at least two frames and sides divisible by four."""
        clip = clip.contiguous()
        flows = {-1: self.spynet(clip[:-1], clip[1:]).flip(0), 1: self.spynet(clip[1:], clip[:-1])}
        pyramids = [[x, zoom(x, 0.5), zoom(x, 0.25)] for x in self.encode(clip).split(1)]
        inputs = [[pyramid[0]] for pyramid in pyramids]
        for name in ("backward_1", "forward_1", "backward_2", "forward_2"):
            if f"backbone.{name}.main.0.weight" in self.weights:
                step = 1 if name.startswith("forward") else -1
                states = self.branch(name, pyramids[::step], inputs[::step], flows[step])
                for features, state in zip(inputs[::step], states, strict=True):
                    features.append(state)
        results = []
        for frame, features in zip(clip.split(1), inputs, strict=True):
            x = self.trunk("reconstruction", torch.cat(features, 1))
            for stage in ("upsample1.0", "upsample2.0"):
                if f"{stage}.weight" in self.weights:
                    x = F.leaky_relu_(F.pixel_shuffle(self.conv(stage, x), 2), 0.1)
            x = self.conv("conv_last", F.leaky_relu_(self.conv("conv_hr", x), 0.1))
            results.append(x + zoom(frame, x.shape[-1] // frame.shape[-1]))
        return torch.cat(results)
