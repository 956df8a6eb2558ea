"""The members of the EAVSR family, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

SWITCHES = "holds_still", "drops_tears"
"""They have no weights, so a file holds a key of that name for each that is on."""


@dataclass(frozen=True)
class Architecture:
    """The defaults are EAVSR+ as released."""

    KEY = (
        "Architecture scale channels features blocks second_order attention resflow_levels "
        "deform_groups reconstruction_blocks detail_only spynet subpixels holds_still drops_tears"
    )
    scale: int = 4
    channels: int = 64
    """Width of the hidden state."""
    features: int = 64
    """Width of the encoder's output, which also guides alignment."""
    blocks: tuple[int, ...] = (30, 30, 30, 30)
    """Residual blocks in each propagation branch. Branches alternate, backward first."""
    second_order: bool = True
    """Whether the state two frames back is aligned too."""
    attention: bool = True
    """Channel attention in every block. Its global mean makes tiling inexact."""
    resflow_levels: int = 3
    """Pyramid levels of ResflowNet; 0 leaves it out."""
    deform_groups: int = 8
    """Offset groups of DeformNet; 0 leaves it out."""
    reconstruction_blocks: int = 5
    """With 0, one convolution turns the last branch into pixels, over a bicubic skip."""
    detail_only: bool = False
    """A high-pass encoder in place of VGG16's layers, and no biases on the way to the pixels.

    Flat areas then gain exactly nothing, so colours cannot shift and gradients cannot band.
    """
    spynet: bool = True
    """SPyNet gives the base flow; otherwise Lucas-Kanade, which has no weights."""
    subpixels: int = 1
    """The state is warped as an image this many times finer than the frame."""
    holds_still: bool = False
    """Where the picture does not change, neither does the state, so a still scene cannot creep."""
    drops_tears: bool = False
    """Where the flow is torn the state is dropped, or it would drag edges into flat areas."""
    state_limit: float = 0
    """The state's size is held to this many times that of the frame's own features nearby, so it
    can neither grow along a window nor linger where the frame is flat. 0 is no limit. The weights'
    file holds it, and so the cache key does."""

    def __post_init__(self) -> None:
        if self.scale not in (2, 4):
            raise ValueError("scale must be 2 or 4")
        if not self.blocks or len(self.blocks) % 2:
            raise ValueError("blocks must list pairs of branches")
        if min(self.channels, self.features, self.subpixels) < 1 or self.resflow_levels > 5:
            raise ValueError("widths must be positive, and resflow_levels at most 5")
        if self.channels % self.subpixels**2 or self.channels % max(self.deform_groups, 1):
            raise ValueError("deform_groups and the square of subpixels must divide channels")

    @property
    def bias(self) -> bool:
        return not self.detail_only

    @property
    def size_multiple(self) -> int:
        """Frames are padded so that every level of the feature pyramid has whole pixels."""
        return 1 << max(self.resflow_levels - 1, 0)

    @property
    def branches(self) -> list[str]:
        return [branch_name(index) for index in range(len(self.blocks))]


def branch_name(index: int) -> str:
    return f"{('backward', 'forward')[index % 2]}_{index // 2 + 1}"


def read_architecture(tensors: Mapping[str, Tensor]) -> Architecture:
    def how_many(key: Callable[[int], str]) -> int:
        return next(index for index in count() if key(index) not in tensors)

    def blocks(trunk: str) -> int:
        return how_many(lambda index: f"{trunk}.main.2.rg.{index}.res.0.weight")

    def rows(key: str) -> int:
        return len(tensors.get(key, ()))

    branches = how_many(lambda index: f"backbone.{branch_name(index)}.main.0.weight")
    align = "deform_align.backward_1"
    return Architecture(
        scale=4 if rows("upsample2.0.weight") or rows("to_pixels.weight") == 3 * 4**2 else 2,
        channels=len(tensors["backbone.backward_1.main.0.weight"]),
        features=len(tensors["encoder.tail.weight"]),
        blocks=tuple(blocks(f"backbone.{branch_name(index)}") for index in range(branches)),
        second_order="fusion.backward_1.weight" in tensors,
        attention=any(".ca." in key for key in tensors),
        resflow_levels=how_many(lambda index: f"{align}.flow_l{index + 1}.concat.0.weight"),
        deform_groups=rows(f"{align}.adastn.mask_conv.weight") // 9,
        reconstruction_blocks=blocks("reconstruction"),
        detail_only="encoder.tail.bias" not in tensors,
        spynet=any(key.startswith("spynet.") for key in tensors),
        subpixels=rows("subpixels") or 1,
        state_limit=float(tensors.get("state_limit", torch.zeros(())).sum()),
        **{switch: switch in tensors for switch in SWITCHES},
    )
