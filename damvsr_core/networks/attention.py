"""Attention processors for diffusers' blocks."""

from functools import partial
from itertools import product
from typing import Any, Literal

import torch
from diffusers.models.attention_processor import Attention, AttnProcessor2_0
from torch import Tensor
from torch.backends import cuda
from torch.nn import functional as F

MOST_SCORES = 1 << 25

Motion = Literal["own", "remember", "reverse"]
"""What a pass does with its temporal attention: nothing, keep it, or use the kept one rotated."""


class MotionAttention:
    """Temporal self-attention whose map the backward pass takes, turned by 180 degrees (eq. 4)."""

    def __init__(self) -> None:
        self.motion: Motion = "own"
        self.remembered: Tensor | None = None
        self.fused = AttnProcessor2_0()

    def __call__(self, attention: Attention, tokens: Tensor, **_: Any) -> Tensor:
        if self.motion == "own":
            return self.fused(attention, tokens)
        heads = partial(_heads, attention)
        if self.motion == "remember":
            # The products can overflow float16.
            query, key = (heads(to(tokens)).float() for to in (attention.to_q, attention.to_k))
            with torch.autocast(tokens.device.type, enabled=False):
                weights = (query @ key.mT).mul_(attention.scale).softmax(-1).to(tokens.dtype)
            self.remembered = weights
        else:
            assert self.remembered is not None
            weights = self.remembered.flip(-2, -1)
        return _projected(attention, weights @ heads(attention.to_v(tokens)))


class SpatialAttention:
    """Without a fused kernel it goes in parts: a tile's scores would take over 10 GB at once."""

    def __call__(self, attention: Attention, tokens: Tensor, **_: Any) -> Tensor:
        projections = attention.to_q, attention.to_k, attention.to_v
        query, key, value = (_heads(attention, to(tokens)) for to in projections)
        if is_fused(query):
            return _projected(attention, F.scaled_dot_product_attention(query, key, value))
        rows, mixed = max(MOST_SCORES // query[0, ..., 0].numel(), 1), torch.empty_like(query)
        for frame, top in product(range(len(query)), range(0, query.shape[2], rows)):
            part = frame, slice(None), slice(top, top + rows)
            mixed[part] = F.scaled_dot_product_attention(query[part], key[frame], value[frame])
        return _projected(attention, mixed)


def is_fused(query: Tensor) -> bool:
    if not query.is_cuda:
        return query.is_cpu
    inputs = cuda.SDPAParams(query, query, query, None, 0.0, False, False)
    return cuda.can_use_efficient_attention(inputs) or cuda.can_use_flash_attention(inputs)


def _heads(attention: Attention, projected: Tensor) -> Tensor:
    return projected.unflatten(-1, (attention.heads, -1)).transpose(1, 2)


def _projected(attention: Attention, mixed: Tensor) -> Tensor:
    return attention.to_out[0](mixed.transpose(1, 2).flatten(2))


class OneTokenAttention:
    """SVD attends to a single CLIP token, which gets all the weight whatever the query is."""

    def __call__(
        self, attention: Attention, tokens: Tensor, encoder_hidden_states: Tensor, **_: Any
    ) -> Tensor:
        context = encoder_hidden_states
        if context.stride(0) == 0:  # one token, repeated for every position
            context = context[:1]
        return attention.to_out[0](attention.to_v(context))
