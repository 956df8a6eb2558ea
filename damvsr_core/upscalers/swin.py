"""Attention in shifted windows (Liu et al., 2021), as ResShift's UNet was trained with it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WINDOW = 8
HEAD_WIDTH = 32
MASKED = -100.0


class WindowAttention(nn.Module):
    def __init__(self, width: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = width // HEAD_WIDTH, shift
        self.offset_bias = nn.Embedding((2 * WINDOW - 1) ** 2, self.heads)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        """(1, C, H, W), with sides that are multiples of the window."""
        rows, columns = (side // WINDOW for side in features.shape[-2:])
        rolled = features.roll((-self.shift, -self.shift), (2, 3))
        grid = rolled.reshape(-1, rows, WINDOW, columns, WINDOW).permute(1, 3, 2, 4, 0)
        tokens = grid.reshape(rows * columns, WINDOW**2, -1)
        parts = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts
        attended = F.scaled_dot_product_attention(query, key, value, self._bias(rows, columns))
        grid = self.proj(attended.transpose(1, 2).flatten(2)).reshape(grid.shape)
        rolled = grid.permute(4, 0, 2, 1, 3).reshape(features.shape)
        return rolled.roll((self.shift, self.shift), (2, 3))

    def _bias(self, rows: int, columns: int) -> Tensor:
        """(windows, heads, tokens, tokens)."""
        places = torch.arange(WINDOW**2, device=self.offset_bias.weight.device)
        y, x = places // WINDOW, places % WINDOW
        down, across = (each[:, None] - each + WINDOW - 1 for each in (y, x))
        bias = self.offset_bias(down * (2 * WINDOW - 1) + across).permute(2, 0, 1)
        bias = bias.repeat(rows * columns, 1, 1, 1)
        # Swin parts whatever the roll brought together. The released weights learnt another mask:
        # only in the last row of windows, and there it parts the left halves from the right.
        is_right = x >= WINDOW - self.shift
        bias[-columns:] += MASKED * (is_right[:, None] != is_right)
        return bias


class SwinBlock(nn.Module):
    def __init__(self, width: int, shift: int) -> None:
        super().__init__()
        self.attention_norm, self.attn = nn.GroupNorm(32, width), WindowAttention(width, shift)
        self.mlp_norm = nn.GroupNorm(32, width)
        self.widen, self.narrow = nn.Conv2d(width, 4 * width, 1), nn.Conv2d(4 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.attn(self.attention_norm(features))
        return features + self.narrow(F.gelu(self.widen(self.mlp_norm(features))))


class SwinLayer(nn.Module):
    """Two blocks between projections. Nothing passes around it."""

    def __init__(self, outer: int, width: int, shifts: bool) -> None:
        super().__init__()
        self.enter, self.leave = nn.Conv2d(outer, width, 1), nn.Conv2d(width, outer, 1)
        self.blocks = nn.Sequential(SwinBlock(width, 0), SwinBlock(width, shifts * WINDOW // 2))

    def forward(self, features: Tensor) -> Tensor:
        return self.leave(self.blocks(self.enter(features)))
