"""The convolution that every layer uses, in the fastest form for the device and precision."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

RELU, LINEAR = 0.0, 1.0

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Where Winograd's polynomials are evaluated, beside infinity. These lose the least precision."""
TAPS = len(POINTS) + 1
STRIP_ELEMENTS = 1 << 19
"""A strip's temporaries stay in the cache, and are small enough for the allocator to reuse."""
NARROWEST = 48 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32
"""Channels. The wider the vectors, the less a narrow layer is bound by its arithmetic."""


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, slope: float = LINEAR, groups: int = 1
) -> Tensor:
    """A size-keeping convolution in the weight's precision, then a leaky ReLU of that slope."""
    is_autocast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
    x = (x if is_autocast else x.to(weight.dtype)).contiguous(memory_format=torch.channels_last)
    padding = [weight.shape[-1] // 2] * 2
    if x.is_cpu and not torch.is_grad_enabled() and not is_autocast:
        if x.dtype == torch.float32 and _suits_winograd(x, weight):
            return _winograd(x, weight, bias, slope)
        if slope != LINEAR and _has_onednn(x.dtype):
            fused = torch.ops.mkldnn._convolution_pointwise  # what torch.compile would call
            y: Tensor = fused(
                x, weight, bias, padding, [1, 1], [1, 1], groups, "leaky_relu", [slope], ""
            )
            return y
    return _activate(F.conv2d(x, weight, bias, padding=padding, groups=groups), slope)


def _activate(y: Tensor, slope: float) -> Tensor:
    return y if slope == LINEAR else F.leaky_relu_(y, slope)


@cache
def _has_onednn(dtype: torch.dtype) -> bool:
    return bool(torch.backends.mkldnn.is_available()) and (
        dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def _suits_winograd(x: Tensor, weight: Tensor) -> bool:
    """Its transforms only pay on wide layers and pictures of some size."""
    outputs, inputs, size, _ = weight.shape
    is_wide = min(outputs, inputs) >= NARROWEST
    return size > 1 and is_wide and x.shape[-2] >= 16 and x[0, 0].numel() >= 4096


@cache
def _transforms(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's three matrices for a kernel of that size: for the input, kernel and output."""

    def evaluation(terms: int) -> Tensor:
        finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    with torch.inference_mode(False):
        matrices = evaluation(TAPS).inverse().T, evaluation(size), evaluation(TAPS + 1 - size).T
        for_input, for_kernel, for_output = (matrix.float().contiguous() for matrix in matrices)
    return for_input, for_kernel, for_output


def _winograd(x: Tensor, weight: Tensor, bias: Tensor | None, slope: float) -> Tensor:
    """Minimal filtering down the columns (Lavin and Gray, 2016), exact but for rounding.

    Eight one-row convolutions give six rows of a 3x3 convolution, which would take eighteen. In
    float32 a CPU is bound by arithmetic, so that nearly halves the time. Transforming one axis only
    keeps whole rows contiguous, and leaves the rest to the ordinary convolution.
    """
    count, inputs, height, width = x.shape
    outputs, _, size, _ = weight.shape
    for_input, for_kernel, for_output = _transforms(size)
    rows, reach = len(for_output), size // 2
    kernels = (for_kernel @ weight.permute(2, 0, 3, 1).reshape(size, -1)).view(
        TAPS, outputs, 1, size, inputs
    )
    bands = -(-height // rows)
    strips = -(-bands * rows * width * max(inputs, outputs) // STRIP_ELEMENTS)
    per_strip = -(-bands // strips)
    y = x.new_empty(count, bands, rows, width * outputs)
    for image, result in zip(x.permute(0, 2, 3, 1).flatten(2), y, strict=True):
        for number, strip in enumerate(result.split(per_strip)):
            top = number * per_strip * rows - reach
            bottom = top + len(strip) * rows + 2 * reach
            lines = image[max(top, 0) : bottom]
            if top < 0 or bottom > height:
                lines = F.pad(lines, (0, 0, max(-top, 0), max(bottom - height, 0)))
            spread = x.new_empty(TAPS, len(strip), width * inputs)
            torch.bmm(
                for_input.expand(len(strip), -1, -1),
                lines.unfold(0, TAPS, rows).mT,
                out=spread.transpose(0, 1),
            )
            products = [
                # The point 1 reaches every output row with weight 1, so it carries the bias.
                F.conv2d(
                    _as_image(line, width),
                    kernel.permute(0, 3, 1, 2),
                    bias if tap == 1 else None,
                    padding=(0, reach),
                )
                .permute(0, 2, 3, 1)
                .reshape(len(strip), -1)
                for tap, (line, kernel) in enumerate(zip(spread, kernels, strict=True))
            ]
            torch.bmm(for_output.expand(len(strip), -1, -1), torch.stack(products, 1), out=strip)
            _activate(strip, slope)
    return y.view(count, -1, width, outputs)[:, :height].permute(0, 3, 1, 2)


def _as_image(lines: Tensor, width: int) -> Tensor:
    return lines.view(1, len(lines), width, -1).permute(0, 3, 1, 2)
