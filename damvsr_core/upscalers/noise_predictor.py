"""InvSR's noise predictor: a small encoder that also knows the timestep."""

from collections.abc import Sequence
from typing import Any

from diffusers.models.embeddings import TimestepEmbedding
from diffusers.models.unets.unet_2d_blocks import AttnDownBlock2D, UNetMidBlock2D
from torch import Tensor, nn
from torch.nn import functional as F

from .checkpoints import Layout, Sizes
from .diffusion import waves_of

LATENT_CHANNELS = 4
_BLOCK: dict[str, Any] = {"resnet_eps": 1e-6, "attention_head_dim": 64}


class NoisePredictor(nn.Module):
    def __init__(self, widths: Sequence[int], layers: int, waves: int, time_width: int) -> None:
        super().__init__()
        fine, coarse = widths
        self.waves = waves
        self.time_embedding = TimestepEmbedding(waves, time_width)
        self.conv_in = nn.Conv2d(3, fine, 3, padding=1)
        level = {"temb_channels": time_width, "num_layers": layers, **_BLOCK}
        self.down_blocks = nn.ModuleList(
            [
                AttnDownBlock2D(fine, fine, downsample_padding=0, **level),
                AttnDownBlock2D(fine, coarse, downsample_type="none", **level),
            ]
        )
        self.mid_block = UNetMidBlock2D(coarse, time_width, **_BLOCK)
        self.conv_norm_out = nn.GroupNorm(32, coarse, eps=1e-6)
        self.conv_out = nn.Conv2d(coarse, 2 * LATENT_CHANNELS, 3, padding=1)

    def forward(self, pixels: Tensor, timestep: int) -> Tensor:
        """From (1, 3, h, w) in -1 to 1, to the noise's mean and log variance at half that size."""
        time = self.time_embedding(waves_of(timestep, self.waves).to(pixels))
        features = self.conv_in(pixels)
        for block in self.down_blocks:
            features, _ = block(features, time)
        return self.conv_out(F.silu(self.conv_norm_out(self.mid_block(features, time))))


def _build(sizes: Sizes) -> NoisePredictor:
    return NoisePredictor(
        sizes.widths("encoder.down_blocks.{}.resnets.0.conv1", 2),
        sizes.count("encoder.down_blocks.0.resnets"),
        waves=sizes.width("encoder.time_embedding.linear_1", 1),
        time_width=sizes.width("encoder.time_embedding.linear_1"),
    )


NOISE_PREDICTOR = Layout("InvSR's noise predictor", _build, (("^", "encoder."),))
