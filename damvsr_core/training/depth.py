"""Depth hints, estimated and normalised as `edit` does it."""

from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

from ...video_core.runtime.host import Host
from ...video_core.timeline import Timeline
from ...video_core.video import Frames, Video
from ..control.depth import normalised_depth
from ..control.estimated_depth import estimate_depth
from .recipe import Recipe


class DepthHints:
    def __init__(self, model: Path, recipe: Recipe, device: torch.device) -> None:
        """The estimator is loaded once, on a video that shows whichever clip is asked about."""
        self.host, self.shown = Host(device), torch.empty(0)
        timeline = Timeline.constant(recipe.frames, Fraction(25))
        video = Video(recipe.width, recipe.height, timeline, self._read, ())
        self.depth = estimate_depth(video, model, self.host)

    def __call__(self, clip: Tensor) -> Tensor:
        """Both are (T, 3, H, W) in 0-1."""
        self.shown = clip.cpu()
        with torch.autocast(clip.device.type, enabled=False):
            depth = normalised_depth(
                self.depth.computed(), invert=False, distances=False, host=self.host
            )
            return torch.stack(list(depth.frames())).to(clip.device)

    def _read(self, start: int) -> Frames:
        yield from self.shown[start:]
