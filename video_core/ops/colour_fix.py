"""Giving a generated frame (C, H, W) its source's colours, and sharpening it, without clamping."""

from torch import Tensor

from .blur import blur, gaussian_blur


def wavelet(generated: Tensor, source: Tensor) -> Tensor:
    """The source's low frequencies under the generated detail."""
    difference = source - generated
    for level in range(5):
        difference = blur(difference, 2**level)
    return generated + difference


def adain(generated: Tensor, source: Tensor) -> Tensor:
    """The source's mean and deviation in each channel."""

    def moments(frame: Tensor) -> tuple[Tensor, Tensor]:
        variance = frame.var((-2, -1), keepdim=True, correction=min(frame[0].numel() - 1, 1))
        return frame.mean((-2, -1), keepdim=True), (variance + 1e-5).sqrt()

    (mean, deviation), (wanted_mean, wanted_deviation) = moments(generated), moments(source)
    return (generated - mean) * (wanted_deviation / deviation) + wanted_mean


def unsharp(frame: Tensor) -> Tensor:
    return 2.5 * frame - 1.5 * gaussian_blur(frame, (1, 1), (4, 4))
