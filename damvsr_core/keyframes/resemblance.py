"""Whether a picture was made from its frame: restyling keeps the directions of edges."""

from collections.abc import Mapping
from contextlib import closing

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.frame_buffer import FrameBuffer
from ...video_core.runtime.host import Host
from ...video_core.video import Video

THUMBNAIL = (48, 64)
FAINT = 0.01
"""A step between neighbours of the thumbnail that is hardly an edge."""
LEAST_RESEMBLANCE = 0.15
MOST_CHECKED = 16
"""Each costs a frame of the video, which may itself be slow to compute."""


def unlike_their_frames(pictures: Mapping[int, Tensor], video: Video, host: Host) -> list[int]:
    """Layers are left out, as they show their frames."""
    opaque = sorted(index for index, picture in pictures.items() if len(picture) == 3)
    with closing(FrameBuffer(video)) as frames, host.interruptible():
        return [
            index
            for index in opaque[:MOST_CHECKED]
            if resemblance(pictures[index], frames.at(index)[:3]) < LEAST_RESEMBLANCE
        ]


def resemblance(picture: Tensor, frame: Tensor) -> float:
    """About 0 for unrelated images, and 1 for the same edges or a frame with none."""
    ours, theirs = _edges(picture), _edges(frame)
    if theirs.abs().mean() < 0.05:
        return 1
    return float(F.cosine_similarity(ours.flatten(), theirs.flatten(), 0))


def _edges(image: Tensor) -> Tensor:
    """Each direction as a doubled angle, so that dark on light equals light on dark."""
    down, across = torch.gradient(F.adaptive_avg_pool2d(image.cpu(), THUMBNAIL), dim=(1, 2))
    angles = torch.stack([across**2 - down**2, 2 * across * down]).mean(1)
    angles = angles / ((across**2 + down**2).mean(0) + FAINT**2)
    # What a whole row or column has in common, such as a black bar's edge, says nothing.
    angles = angles - angles.mean(1, keepdim=True)
    return angles - angles.mean(2, keepdim=True)
