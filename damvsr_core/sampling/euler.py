"""SVD's noise levels and Euler sampler (Karras et al., 2022), with DAM-VSR's start and repeats."""

import math
from collections.abc import Callable, Iterator

from torch import Tensor

from ..presets import Sampling

LARGEST_SIGMA, SMALLEST_SIGMA, RHO = 700, 0.002, 7

Noise = Callable[[tuple[int, ...]], Tensor]
"""Draws standard normal values of a shape."""


def noise_levels(steps: int) -> list[float]:
    """One for each step, then zero."""
    first, last = LARGEST_SIGMA ** (1 / RHO), SMALLEST_SIGMA ** (1 / RHO)
    return [(first + step / (steps - 1) * (last - first)) ** RHO for step in range(steps)] + [0]


def time_of(sigma: float) -> float:
    return math.log(sigma) / 4


def starts_from_noise(sampling: Sampling) -> bool:
    return sampling.textbook_start and sampling.first_step == 0


def start(source: Tensor | None, noise: Tensor, sampling: Sampling) -> Tensor:
    """`source` is the video's scaled latents, unless sampling starts from noise."""
    sigma = noise_levels(sampling.steps)[sampling.first_step]
    if source is None:
        return noise * math.hypot(sigma, 1)
    if sampling.textbook_start:
        return source + sigma * noise
    # The release puts the time where sigma belongs, so its first input is nearly zero.
    return (source + time_of(sigma) * noise) / math.hypot(time_of(sigma), 1)


def denoise(
    predict: Callable[[Tensor, float], Tensor], latents: Tensor, sampling: Sampling, noise: Noise
) -> Iterator[Tensor]:
    """The latents after each step. `predict` takes scaled latents and the time, and gives v."""
    sigmas = noise_levels(sampling.steps)
    for step in range(sampling.first_step, sampling.steps):
        sigma, following = sigmas[step : step + 2]
        spread = math.hypot(sigma, 1)
        for repeat in range(1 + sampling.repeats(step)):
            if repeat:
                lost = math.sqrt(sigma**2 - following**2)
                latents = latents + lost * noise(latents.shape).to(latents.device)
            velocity = predict(latents / spread, time_of(sigma))
            clean = latents / spread**2 - velocity * (sigma / spread)
            latents = clean.lerp(latents, following / sigma)
        yield latents
