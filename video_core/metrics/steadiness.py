"""The warping error E_warp (Lai et al., 2018). Frames are (3, H, W) in 0-1."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops.warp import warp


@dataclass(frozen=True)
class Motion:
    flow: Tensor
    """From a frame to the one before it, (1, 2, H, W)."""
    visible: Tensor
    """(H, W): 1 where the flow can be trusted."""

    @classmethod
    def between(cls, previous: Tensor, current: Tensor, estimator: nn.Module) -> "Motion":
        """Occlusions and motion boundaries are found as by Ruder et al., 2016."""
        # A flow would take a change of brightness for motion, and the mask would then hide it.
        previous = previous + (current - previous).flatten(1).median(1).values.view(3, 1, 1)
        back, forth = (
            estimator(current[None], previous[None]),
            estimator(previous[None], current[None]),
        )
        *returned, inside = warp(torch.cat([forth, torch.ones_like(forth[:, :1])], 1), back)[0]
        there, home = back[0], torch.stack(returned)
        agrees = _squared(there + home) <= 0.01 * (_squared(there) + _squared(home)) + 0.5
        padded = F.pad(back, (0, 1, 0, 1), mode="replicate")[0]
        change = _squared(padded[:, 1:, :-1] - there) + _squared(padded[:, :-1, 1:] - there)
        is_smooth = change <= 0.01 * _squared(there) + 0.002
        return cls(back, (agrees & is_smooth & (inside > 0.999)).float())

    def error(self, previous: Tensor, current: Tensor) -> float:
        """The mean squared change along the flow, in thousandths. NaN if nothing is visible."""
        change = (current - warp(previous[None], self.flow)[0]).square().mean(0)
        return float(1000 * (change * self.visible).sum() / self.visible.sum())


def _squared(vectors: Tensor) -> Tensor:
    return vectors.square().sum(0)
