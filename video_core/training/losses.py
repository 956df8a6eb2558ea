"""The perceptual and adversarial losses."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from .adversarial import Discriminator
from .discriminators import FeatureDiscriminator, PixelDiscriminator, StageDiscriminator
from .perceptual import LearnedDistances, Perceptual
from .recipe import Settings
from .task import Learner, Losses

DISCRIMINATOR_BETAS = 0.9, 0.99
"""RealBasicVSR's."""
BALANCED_RATE, BALANCED_BETAS = 2e-4, (0.5, 0.99)
"""Adam's settings for the discriminators with balanced gradients."""
MAX_BALANCE_FACTOR = 2
"""A discriminator at chance level has a tiny, random gradient, which must not be amplified."""


class AppearanceSettings(Settings):
    perceptual: NonNegativeFloat = 0
    classifier: Path | None = None
    """The perceptual loss's weights."""
    lpips: NonNegativeFloat = 0
    dists: NonNegativeFloat = 0
    vgg16: Path | None = None
    """The weights for those two."""
    every: PositiveInt = 1
    """These losses see one frame in this many."""
    adversarial: NonNegativeFloat = 0
    pixel_gan: NonNegativeFloat = 0
    """The norm of PixelDiscriminator's gradient, relative to that of LPIPS and DISTS together."""
    feature_gan: NonNegativeFloat = 0
    """The same for FeatureDiscriminator."""
    discriminator_channels: PositiveInt = 64

    @model_validator(mode="after")
    def _has_its_classifier(self) -> Self:
        if self.perceptual and not self.classifier:
            raise ValueError("give 'classifier', a file of VGG19 or ResNet-18, or 'perceptual = 0'")
        if (self.lpips or self.dists) and not self.vgg16:
            raise ValueError("'lpips' and 'dists' need 'vgg16', a file of its weights")
        if (self.pixel_gan or self.feature_gan) and not (self.lpips or self.dists):
            raise ValueError("'pixel_gan' and 'feature_gan' need 'lpips' or 'dists' above 0")
        return self


class AppearanceLosses:
    def __init__(
        self,
        settings: AppearanceSettings,
        learning_rate: float,
        device: torch.device,
        is_compiled: bool = False,
    ) -> None:
        self.settings, self.learners = settings, list[Learner]()
        self.perceptual = self.distances = self.discriminator = None
        channels = settings.discriminator_channels
        if settings.perceptual and settings.classifier:
            self.perceptual = Perceptual(settings.classifier).to(device)
        if settings.vgg16:
            self.distances = LearnedDistances(settings.vgg16, is_compiled).to(device)
        if settings.adversarial:
            discriminator = self.discriminator = Discriminator(channels).to(device)
            adam = torch.optim.Adam(discriminator.parameters(), learning_rate, DISCRIMINATOR_BETAS)
            self.learners.append(Learner(discriminator, adam))
        self.balanced: dict[str, tuple[StageDiscriminator, float]] = {}
        if settings.pixel_gan:
            self.balanced["pixel"] = PixelDiscriminator(channels), settings.pixel_gan
        if settings.feature_gan:
            self.balanced["feature"] = FeatureDiscriminator(channels), settings.feature_gan
        if self.balanced:
            models = nn.ModuleDict({name: model for name, (model, _) in self.balanced.items()})
            adam = torch.optim.Adam(models.to(device).parameters(), BALANCED_RATE, BALANCED_BETAS)
            self.learners.append(Learner(models, adam))

    def losses(self, terms: Losses, result: Tensor, truth: Tensor) -> Iterator[Losses]:
        """Yield the generator's `terms` with these losses added, then each discriminator's."""
        weights, discriminator = self.settings, self.discriminator
        result, truth = result[:: weights.every], truth[:: weights.every]
        if self.distances:
            generated, real = self.distances.extract_features(result, truth)
            lpips, dists = self.distances.compare_features(generated, real)
            distance_terms = {"lpips": weights.lpips * lpips, "dists": weights.dists * dists}
            terms |= self._balance(distance_terms, generated) if self.balanced else distance_terms
        if self.perceptual:
            terms["perceptual"] = weights.perceptual * self.perceptual(result, truth)
        if discriminator:
            terms["adversarial"] = weights.adversarial * discriminator.generator_loss(result)
        yield terms
        if discriminator:
            yield {"discriminator": discriminator.own_loss(result, truth)}
        if self.balanced:
            yield {
                f"{name}_discriminator": model.compute_own_loss(generated, real)
                for name, (model, _) in self.balanced.items()
            }

    def _balance(self, distance_terms: Losses, generated: list[Tensor]) -> Losses:
        """Return `distance_terms` and the adversarial terms, with gradients of balanced norms.

        This is the adaptive weight of Esser et al., 2021, eq. 7, taken at the images. Each gradient
        is computed once, here, so the terms that are returned do not lead through VGG16 again.
        """
        images = generated[0]
        adversarial = {
            name: model.compute_generator_loss(generated)
            for name, (model, _) in self.balanced.items()
        }
        with torch.autocast(images.device.type, enabled=False):
            gradients = {
                name: torch.autograd.grad(loss, images, retain_graph=True)[0]
                for name, loss in adversarial.items()
            }
            distance = torch.stack([*distance_terms.values()]).sum()
            (total,) = torch.autograd.grad(distance, images)
            reference_norm = total.norm()
            terms = {name: term.detach() for name, term in distance_terms.items()}
            for name, (_, weight) in self.balanced.items():
                ratio = reference_norm / (gradients[name].norm() + 1e-12)
                factor = weight * ratio.clamp(max=MAX_BALANCE_FACTOR)
                total = torch.addcmul(total, gradients[name], factor)
                terms[f"{name}_gan"] = factor * adversarial[name].detach()
            surrogate = (images * total).sum()
        terms["lpips"] = terms["lpips"] + (surrogate - surrogate.detach())
        return terms
