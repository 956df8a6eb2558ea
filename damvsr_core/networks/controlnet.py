"""The video ControlNet (section 3.2): the UNet's first half, shown a hint for every frame."""

from collections.abc import Sequence
from typing import Any

from diffusers import UNetSpatioTemporalConditionModel
from diffusers.models.controlnets.controlnet import ControlNetConditioningEmbedding, zero_module
from torch import Tensor, nn


class VideoControlNet(nn.Module):
    def __init__(
        self, conditioning_embedding_out_channels: Sequence[int], **unet_config: Any
    ) -> None:
        super().__init__()
        unet: Any = UNetSpatioTemporalConditionModel(**unet_config)
        self.conv_in = unet.conv_in
        self.time_proj, self.time_embedding = unet.time_proj, unet.time_embedding
        self.add_time_proj, self.add_embedding = unet.add_time_proj, unet.add_embedding
        self.down_blocks, self.mid_block = unet.down_blocks, unet.mid_block
        widths = unet_config["block_out_channels"]
        self.controlnet_cond_embedding = ControlNetConditioningEmbedding(
            widths[0], block_out_channels=tuple(conditioning_embedding_out_channels)
        )
        skips = [widths[0]] + [
            width
            for width, block in zip(widths, self.down_blocks, strict=True)
            for _ in range(skip_count(block))
        ]
        self.controlnet_down_blocks = nn.ModuleList(map(_zero_convolution, skips))
        self.controlnet_mid_block = _zero_convolution(widths[-1])

    def embed(self, hints: Tensor) -> Tensor:
        """(N, 3, H, W) in -1 to 1, at the latents' size. No frame depends on another."""
        return self.controlnet_cond_embedding(hints)

    def forward(
        self, sample: Tensor, time: Tensor, context: Tensor, time_ids: Tensor, embedded: Tensor
    ) -> list[Tensor]:
        """A residual for each of the UNet's skips, then one for its middle."""
        clips, frames = sample.shape[:2]
        added = self.add_time_proj(time_ids.flatten()).view(clips, -1).to(sample.dtype)
        embedding = self.time_embedding(self.time_proj(time.expand(clips)).to(sample.dtype))
        shared = {
            "temb": (embedding + self.add_embedding(added)).repeat_interleave(frames, 0),
            "image_only_indicator": sample.new_zeros(clips, frames),
        }
        attending = {**shared, "encoder_hidden_states": context.repeat_interleave(frames, 0)}
        hidden = self.conv_in(sample.flatten(0, 1)) + embedded
        skips = [hidden]
        for block in self.down_blocks:
            hidden, more = block(hidden, **(attending if hasattr(block, "attentions") else shared))
            skips += more
        outputs = [*self.controlnet_down_blocks, self.controlnet_mid_block]
        skips.append(self.mid_block(hidden, **attending))
        return [output(skip) for output, skip in zip(outputs, skips, strict=True)]


def skip_count(down_block: Any) -> int:
    return len(down_block.resnets) + bool(down_block.downsamplers)


def _zero_convolution(width: int) -> nn.Module:
    return zero_module(nn.Conv2d(width, width, 1))
