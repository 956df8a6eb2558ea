"""ResShift's UNet and VQ autoencoder, and the names that their files give to the weights."""

from typing import Any

import torch
from diffusers import VQModel
from diffusers.models.downsampling import Downsample2D
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn

from ..loading.single_file import RESNET_RULES, VAE_RULES, Rules
from .checkpoints import Layout, Sizes
from .diffusion import waves_of
from .swin import SwinLayer

WIDENINGS = (1, 2, 2, 4)
RESNETS = 2
"""At each level on the way down. The way up has one more."""


class Stage(nn.Sequential):
    def forward(self, features: Tensor, time: Tensor) -> Tensor:  # type: ignore[override]
        for layer in self:
            features = (
                layer(features, time) if isinstance(layer, ResnetBlock2D) else layer(features)
            )
        return features


class SwinUNet(nn.Module):
    def __init__(self, base: int, swin_width: int) -> None:
        super().__init__()
        widths, deepest = [base * factor for factor in WIDENINGS], len(WIDENINGS) - 1

        def resnet(before: int, after: int) -> nn.Module:
            return ResnetBlock2D(
                in_channels=before,
                out_channels=after,
                temb_channels=4 * base,
                eps=1e-5,
                time_embedding_norm="scale_shift",
            )

        def swin(level: int) -> nn.Module:
            # In training the deepest level was a single window, so it never shifts.
            return SwinLayer(widths[level], swin_width, shifts=level < deepest)

        self.base = base
        self.time_embed = nn.Sequential(
            nn.Linear(base, 4 * base), nn.SiLU(), nn.Linear(4 * base, 4 * base)
        )
        down, skips = [Stage(nn.Conv2d(6, base, 3, padding=1))], [base]
        for level, width in enumerate(widths):
            down.append(Stage(resnet(skips[-1], width), swin(level)))
            down += [Stage(resnet(width, width)) for _ in range(RESNETS - 1)]
            if level < deepest:
                down.append(Stage(Downsample2D(width, use_conv=True, name="op")))
            skips += [width] * (len(down) - len(skips))
        before, up = widths[-1], []
        self.middle_block = Stage(resnet(before, before), swin(deepest), resnet(before, before))
        for level, width in reversed(list(enumerate(widths))):
            up.append(Stage(resnet(before + skips.pop(), width), swin(level)))
            up += [Stage(resnet(width + skips.pop(), width)) for _ in range(RESNETS)]
            if level:
                up[-1].append(Upsample2D(width, use_conv=True))
            before = width
        self.input_blocks, self.output_blocks = nn.ModuleList(down), nn.ModuleList(up)
        self.out = nn.Sequential(
            nn.GroupNorm(32, base), nn.SiLU(), nn.Conv2d(base, 3, 3, padding=1)
        )

    def forward(self, latents: Tensor, pixels: Tensor, step: int) -> Tensor:
        """The clean latents. Both inputs are (1, 3, h, w), with sides that are multiples of 64."""
        time = self.time_embed(waves_of(step, self.base).to(latents))
        features, skips = torch.cat([latents, pixels], 1), []
        for stage in self.input_blocks:
            skips.append(features := stage(features, time))
        features = self.middle_block(features, time)
        for stage in self.output_blocks:
            features = stage(torch.cat([features, skips.pop()], 1), time)
        return self.out(features)


def _unet(sizes: Sizes) -> SwinUNet:
    return SwinUNet(sizes.width("input_blocks.0.0"), sizes.width("middle_block.1.patch_embed.proj"))


def _autoencoder(sizes: Sizes) -> Any:
    return VQModel(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=sizes.widths("encoder.down.{}.block.0.conv1", 3),
        layers_per_block=sizes.count("encoder.down.0.block"),
        num_vq_embeddings=sizes.width("quantize.embedding"),
    )


_UNET_RULES: Rules = (
    *RESNET_RULES,
    ("conv_shortcut", "skip_connection"),
    (r"^(input_blocks\.\d+\.0)\.conv\.", r"\1.op."),
    ("enter", "patch_embed.proj"),
    ("leave", "patch_unembed.proj"),
    ("attention_norm", "norm1"),
    ("offset_bias.weight", "relative_position_bias_table"),
    ("mlp_norm", "norm2"),
    ("widen", "mlp.fc1"),
    ("narrow", "mlp.fc2"),
)
_AUTOENCODER_RULES: Rules = (
    # The names of SVD's VAE, which has one more level.
    (r"up_blocks\.(\d)", lambda match: f"up_blocks.{int(match[1]) + 1}"),
    *VAE_RULES,
)
UNET = Layout("ResShift's UNet", _unet, _UNET_RULES)
AUTOENCODER = Layout(
    "ResShift's autoencoder", _autoencoder, _AUTOENCODER_RULES, r"attn_1\.(q|k|v|proj_out)\.weight"
)
