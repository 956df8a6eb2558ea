"""Gradient checkpointing. That of diffusers leaves out the temporal transformers."""

from functools import partial

from diffusers.models.resnet import SpatioTemporalResBlock
from diffusers.models.transformers.transformer_temporal import TransformerSpatioTemporalModel
from torch import nn
from torch.utils.checkpoint import checkpoint


def recompute_activations(network: nn.Module) -> None:
    """The blocks lie within those that `Denoiser` hooks, so they run again without the hooks."""
    for block in network.modules():
        if isinstance(block, SpatioTemporalResBlock | TransformerSpatioTemporalModel):
            recomputing = partial(checkpoint, block.forward, use_reentrant=False)
            block.forward = recomputing  # type: ignore[method-assign]
