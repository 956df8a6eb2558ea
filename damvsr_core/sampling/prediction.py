"""One tile's motion-aligned bidirectional prediction (eq. 3-5)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.attention import Motion
from ..networks.controlnet import VideoControlNet
from ..networks.denoiser import TIME_IDS, Denoiser
from ..presets import Sampling


@dataclass(frozen=True)
class ImageConditioning:
    """A reference, as the networks take it."""

    context: Tensor
    """CLIP's token, (1, 1, D)."""
    latent: Tensor
    """(1, 4, h, w), not scaled."""

    def blank(self) -> "ImageConditioning":
        return ImageConditioning(torch.zeros_like(self.context), torch.zeros_like(self.latent))


@dataclass(frozen=True)
class Hint:
    network: VideoControlNet
    embedded: Tensor
    scales: tuple[float, float]
    """Of its residuals in the forward pass, and in the backward one."""


def predict(
    denoiser: Denoiser,
    latents: Tensor,
    time: Tensor,
    conditionings: Sequence[ImageConditioning],
    hints: Sequence[Hint],
    sampling: Sampling,
    after_pass: Callable[[], None] = lambda: None,
) -> Tensor:
    """The v-prediction for scaled float32 latents (T, 4, h, w), from one reference or both ends'.

    The passes run one at a time, so only one pass's activations and attention maps are held.
    """
    ramp = torch.linspace(0, 1, len(latents), device=latents.device).view(-1, 1, 1, 1)
    along = ramp if sampling.weighted else torch.full_like(ramp, 0.5)
    guidance = 1 + 2 * (sampling.guidance - 1) * along
    branches = [(conditionings, guidance)]
    if sampling.guidance != 1:
        branches.append(([conditioning.blank() for conditioning in conditionings], 1 - guidance))
    total = torch.zeros_like(latents)
    try:
        for (first, *last), share in branches:
            motion: Motion = "remember" if last else "own"
            blend = share * _pass(denoiser, latents, time, first, hints, motion)
            after_pass()
            if last:
                backward = share * _pass(denoiser, latents.flip(0), time, last[0], hints, "reverse")
                blend = torch.lerp(blend, backward.flip(0), along)  # eq. 5
                after_pass()
            total += blend
    finally:
        denoiser.forget_motion()
    return total


def _pass(
    denoiser: Denoiser,
    latents: Tensor,
    time: Tensor,
    conditioning: ImageConditioning,
    hints: Sequence[Hint],
    motion: Motion,
) -> Tensor:
    """Eq. 3, or eq. 4 on latents that are reversed already."""
    is_backward = motion == "reverse"
    reference = conditioning.latent.to(latents.device).expand_as(latents)
    context = conditioning.context.to(latents.device)
    sample = torch.cat([latents, reference], 1)[None].to(context.dtype)
    inputs = sample, time, context, time.new_tensor([TIME_IDS])
    residuals: list[Tensor] = []
    for hint in hints:
        if scale := hint.scales[is_backward]:
            embedded = hint.embedded.flip(0) if is_backward else hint.embedded
            more = [residual.mul_(scale) for residual in hint.network(*inputs, embedded)]
            residuals = list(map(Tensor.add_, residuals, more)) if residuals else more
    return denoiser(*inputs, residuals, motion)[0].float()
