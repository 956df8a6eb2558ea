"""Depth as the ControlNet takes it: grey, from black for the farthest to white for the nearest."""

from contextlib import closing
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from ...video_core.frame_buffer import FrameBuffer
from ...video_core.runtime.host import Host
from ...video_core.video import Frames, Video

OUTLIERS = 0.005
"""The share of a frame at each extreme that may be clipped."""
SAMPLES = 1 << 14


def normalised_depth(depth: Video, invert: bool, distances: bool, host: Host) -> Video:
    """One range serves a whole shot: a range for each frame would make still things pump."""

    def nearness(frame: Tensor) -> Tensor:
        values = frame[:3].mean(0)
        return (1 / values if distances else values).nan_to_num_(0, 0, 0)

    ranges: dict[range, tuple[float, float]] = {}

    def measure(shot: range, scout: FrameBuffer) -> tuple[float, float]:
        low, high = torch.inf, -torch.inf
        for index in shot:
            frame = scout.at(index)
            step = max(round((frame[0].numel() / SAMPLES) ** 0.5), 1)
            values = nearness(frame[:, ::step, ::step])
            ends = values.quantile(torch.tensor([OUTLIERS, 1 - OUTLIERS])).tolist()
            low, high = min(low, ends[0]), max(high, ends[1])
            host.pulse()
        return low, high

    def read(start: int) -> Frames:
        with closing(depth.frames(start)) as frames, closing(FrameBuffer(depth)) as scout:
            for shot in (shot for shot in depth.shots if shot.stop > start):
                low, high = ranges[shot] = ranges.get(shot) or measure(shot, scout)
                for frame in islice(frames, shot.stop - max(shot.start, start)):
                    grey = ((nearness(frame) - low) / max(high - low, 1e-9)).clamp_(0, 1)
                    yield (1 - grey if invert else grey).expand(3, -1, -1)

    cache_key = ("depth", depth.cache_key, depth.cuts, invert, distances)
    return replace(depth, read=read, cache_key=cache_key, alpha=False)
