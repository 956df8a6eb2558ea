"""The two halves of SVD's temporal VAE, apart, so that each visits the device alone."""

from typing import Any

from torch import Tensor, nn

LATENT_SCALE = 0.18215
DOWNSCALE = 8
"""Pixels to a latent, each way."""
FRAMES_DECODED_TOGETHER = 2
"""As in the release. The decoder mixes them, so their number changes the result."""


class Encoder(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.encoder, self.quant_conv = vae.encoder, vae.quant_conv

    def forward(self, pixels: Tensor) -> Tensor:
        """The posterior's mode for (N, 3, H, W) in -1 to 1, not yet scaled."""
        return self.quant_conv(self.encoder(pixels)).chunk(2, 1)[0]


class Decoder(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.decoder = vae.decoder

    def forward(self, latents: Tensor) -> Tensor:
        """Neighbouring frames' scaled latents (T, 4, h, w), as float32 pixels in about -1 to 1."""
        latents = (latents / LATENT_SCALE).to(self.decoder.conv_in.weight.dtype)
        return self.decoder(latents, latents.new_zeros(1, len(latents)), len(latents)).float()
