"""Sampling and decoding one clip in tiles, with each network on the device only while it works."""

import math
import random
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ...video_core.ops.blur import mirrored
from ...video_core.ops.tiles import Blend, Tile, crop
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.host import Host
from ...video_core.runtime.precision import dtype_for
from ..control.control import Control, as_hint
from ..loading.models import Svd
from ..networks.autoencoder import DOWNSCALE, FRAMES_DECODED_TOGETHER, LATENT_SCALE
from ..networks.denoiser import TIME_IDS
from ..presets import Sampling
from . import budget, euler
from .prediction import Hint, ImageConditioning, predict
from .tiles import TileGrid

REFERENCE_NOISE = TIME_IDS[2]


@dataclass(frozen=True)
class ClipInputs:
    """Pictures are RGB in 0-1, on the CPU. The first reference belongs to the first frame."""

    source: Sequence[Tensor]
    references: Sequence[Tensor]
    guides: Sequence[Sequence[Tensor]]
    """The frames of each control's guide."""


@dataclass(frozen=True)
class Engine:
    model: Svd
    controls: Sequence[Control]
    sampling: Sampling
    grid: TileGrid
    host: Host

    @property
    def dtype(self) -> torch.dtype:
        return dtype_for(self.model.precision, self.host.device, torch.float16)

    @property
    def planned_bytes(self) -> int:
        return budget.planned_bytes(
            self.model, self.controls, math.prod(self.grid.size), self.dtype
        )

    def sample(
        self, clip: ClipInputs, seed: str, on_progress: Callable[[float], None] = lambda _: None
    ) -> Tensor:
        """The canvas's latents (T, 4, h, w). Noise is drawn on the CPU, so devices agree."""
        rng = random.Random(seed)
        generator = torch.Generator().manual_seed(rng.getrandbits(63))

        def noise(shape: tuple[int, ...]) -> Tensor:
            return torch.randn(shape, generator=generator)

        with closing(self.steps(clip, noise, rng, on_progress)) as steps:
            for latents in steps:
                self._check_finite(latents)
        return latents

    @torch.no_grad()
    def steps(
        self,
        clip: ClipInputs,
        noise: euler.Noise,
        rng: random.Random,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> Generator[Tensor]:
        sampling, device, (width, height) = self.sampling, self.host.device, self.grid.canvas
        layouts = [self.grid.tiles_for_prediction(rng) for _ in range(sampling.predictions)]
        latents = self.start(
            clip, noise((len(clip.source), 4, height // DOWNSCALE, width // DOWNSCALE))
        )
        tiles = {tile for layout in layouts for tile in layout}
        conditionings = self.conditionings(clip.references, tiles, noise((1, 3, height, width)))
        with self.host.interruptible():
            denoiser = self.model.denoiser(self.dtype)
            networks = [control.controlnet.network(self.dtype) for control in self.controls]
        passes = sum(map(len, layouts)) * sampling.passes(len(clip.references))
        shares = (done / passes for done in range(1, passes + 1))
        remaining = iter(layouts)
        guides = [[self._on_canvas(frame).to(self.dtype) for frame in g] for g in clip.guides]

        @lru_cache(len(self.grid.tiles))
        def embedded(tile: Tile) -> list[Tensor]:
            """Kept off the device, whose memory must not grow with the number of tiles."""
            return [
                torch.cat([network.embed(crop(x, tile, DOWNSCALE).to(device)).cpu() for x in guide])
                for network, guide in zip(networks, guides, strict=True)
            ]

        def velocity(scaled: Tensor, time: float) -> Tensor:
            blend, times = Blend(scaled.shape), torch.tensor([time], device=device)
            for tile in next(remaining):
                hints = [
                    Hint(network, hint.to(device), control.scales(sampling))
                    for network, hint, control in zip(
                        networks, embedded(tile), self.controls, strict=True
                    )
                ]
                part = crop(scaled, tile).to(device)
                predicted = predict(
                    denoiser, part, times, conditionings[tile], hints, sampling, advance
                )
                blend.add(tile, predicted.cpu())
            return blend.mean()

        def advance() -> None:
            on_progress(next(shares))

        working = budget.sampling_bytes(math.prod(self.grid.size), len(networks), self.dtype)
        # The UNet stays: it is the largest, and the next clip needs it.
        with self.host.visited_by(networks, working, staying=[denoiser]):
            yield from euler.denoise(velocity, latents, sampling, noise)

    def start(self, clip: ClipInputs, noise: Tensor) -> Tensor:
        if euler.starts_from_noise(self.sampling):
            return euler.start(None, noise, self.sampling)
        source = Blend(noise.shape)
        with self.host.visited_by([self.model.encoder], self._codec_bytes):
            frames = [self._on_canvas(frame) for frame in clip.source]
            for tile in self.grid.tiles:
                source.add(tile, torch.cat([self._encoded(frame, tile) for frame in frames]))
        return euler.start(LATENT_SCALE * source.mean(), noise, self.sampling)

    def conditionings(
        self, references: Sequence[Tensor], tiles: set[Tile], noise: Tensor
    ) -> dict[Tile, list[ImageConditioning]]:
        """The release passes references through 8-bit pictures, truncating them."""
        pictures = [self.grid.padded((255 * x[None]).floor() / 255) for x in references]
        noisy = [2 * picture - 1 + REFERENCE_NOISE * noise for picture in pictures]
        with self.host.visited_by([self.model.encoder], self._codec_bytes):
            latents = {tile: [self._encoded(x, tile) for x in noisy] for tile in tiles}
        with self.host.interruptible():
            appearance = self.model.appearance(self.dtype)

        def context(picture: Tensor, tile: Tile) -> Tensor:
            self.host.pulse()
            return appearance(crop(picture, tile, DOWNSCALE).to(self.host.device)).cpu()

        with self.host.visited_by([appearance], budget.CLIP_BYTES):
            return {
                tile: list(
                    map(ImageConditioning, (context(x, tile) for x in pictures), latents[tile])
                )
                for tile in tiles
            }

    @torch.no_grad()
    def decode(self, latents: Tensor, with_lora: bool = False) -> list[Tensor]:
        """Frames (3, H, W) in 0-1, without the canvas's padding."""
        width, height = self.grid.frame
        latents = self._fitted(latents)
        decoder, frames = self.model.decoder(self.dtype, with_lora), list[Tensor]()
        with self.host.visited_by([decoder], self._codec_bytes):
            for together in latents.split(FRAMES_DECODED_TOGETHER):
                blend = Blend((len(together), 3, *self.grid.canvas[::-1]), DOWNSCALE)
                for tile in self.grid.tiles:
                    blend.add(tile, decoder(crop(together, tile).to(self.host.device)).cpu())
                    self.host.pulse()
                pixels = blend.mean()[..., :height, :width]
                self._check_finite(pixels)
                frames += (pixels / 2 + 0.5).clamp_(0, 1)
        return frames

    def _fitted(self, latents: Tensor) -> Tensor:
        """They have another canvas if memory ran out and the tiles changed."""
        for axis, side in zip((-1, -2), self.grid.canvas, strict=True):
            lacking = max(side // DOWNSCALE - latents.shape[axis], 0)
            latents = mirrored(latents, axis, 0, lacking).narrow(axis, 0, side // DOWNSCALE)
        return latents

    def _on_canvas(self, frame: Tensor) -> Tensor:
        return self.grid.padded(as_hint(frame, self.grid.frame)[None]) * 2 - 1

    def _encoded(self, pixels: Tensor, tile: Tile) -> Tensor:
        self.host.pulse()
        return self.model.encoder(crop(pixels, tile, DOWNSCALE).to(self.host.device)).cpu()

    @property
    def _codec_bytes(self) -> int:
        return budget.codec_bytes(math.prod(self.grid.size), self.dtype)

    def _check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise DamvsrError(
                f"The networks overflowed in {str(self.dtype).removeprefix('torch.')}, or their "
                "weights are damaged: load the model in bf16 or fp32, or download it again."
            )
