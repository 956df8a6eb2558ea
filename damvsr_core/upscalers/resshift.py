"""ResShift (Yue, Wang and Loy, 2023): four steps from the blurred picture to a sharp one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..catalogue import RESSHIFT
from ..loading.checkpoints import Checkpoint
from .diffusion import SCALE, DiffusionUpscaler, Noise, bicubic
from .resshift_networks import AUTOENCODER, UNET
from .tiles import Tiles

STEPS, KAPPA, GROWTH = 4, 2.0, 0.3
FIRST_ROOT, LAST_ROOT = 0.1, 0.99
ETAS = tuple(
    (FIRST_ROOT * (LAST_ROOT / FIRST_ROOT) ** (step / (STEPS - 1)) ** GROWTH) ** 2
    for step in range(STEPS)
)
"""The share of the residual that each step has shifted (eq. 9 and 10 of the 2023 paper)."""
TILES = Tiles(SCALE, side=128, overlap=32, multiple=64)
"""The autoencoder attends over a whole tile, at a cost that grows with its area squared."""
ROWS_QUANTISED_TOGETHER = 16
"""Each latent's distance to all 8,192 codes is held at once."""


@dataclass(frozen=True, eq=False)
class ResShift(DiffusionUpscaler):
    name = "ResShift"
    unet: Checkpoint
    autoencoder: Checkpoint

    def networks(self, dtype: torch.dtype) -> list[nn.Module]:
        autoencoder = self.autoencoder.network(dtype)
        # Half precision cannot tell which code is the nearest.
        codes = self.autoencoder.tensors["quantize.embedding.weight"].float()
        autoencoder.quantize.embedding = nn.Embedding.from_pretrained(codes)
        return [self.unet.network(dtype), autoencoder]

    def generate(self, networks: Any, tile: Tensor, noise: Noise, dtype: torch.dtype) -> Tensor:
        unet, autoencoder = networks
        blurred = autoencoder.encode(bicubic(tile).to(dtype)).latents.float()
        sharp = sample(lambda x, step: unet(x.to(dtype), tile.to(dtype), step), blurred, noise)
        strips = [autoencoder.quantize(x)[0] for x in sharp.split(ROWS_QUANTISED_TOGETHER, 2)]
        return autoencoder.decode(torch.cat(strips, 2).to(dtype), force_not_quantize=True).sample


def sample(predict: Callable[[Tensor, int], Tensor], blurred: Tensor, noise: Noise) -> Tensor:
    """The reverse chain (eq. 4, 6 and 7 of the 2023 paper). `predict` gives the clean latents."""
    latents = blurred + KAPPA * ETAS[-1] ** 0.5 * noise(blurred)
    for step in reversed(range(STEPS)):
        eta, earlier = ETAS[step], ETAS[step - 1] if step else 0
        clean = predict(latents / (KAPPA**2 * eta + 1) ** 0.5, step).float()
        kept = earlier / eta
        latents = clean.lerp(latents, kept) + KAPPA * (kept * (eta - earlier)) ** 0.5 * noise(clean)
    return latents


def load(folder: Path, **sampling: Any) -> ResShift:
    unet, autoencoder = (folder / name for name in RESSHIFT.places)
    return ResShift(UNET.read(unet), AUTOENCODER.read(autoencoder), tiles=TILES, **sampling)
