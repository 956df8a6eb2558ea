"""Validation on real low-quality footage, which has no ground truth."""

from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from ...video_core.data.datasets import sequences_in
from ...video_core.media.images import read_picture
from ...video_core.metrics.sharpness import compute_acutance, compute_speckle
from ...video_core.models.video_model import VideoModel
from ...video_core.read.read import read_video
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.listing import IMAGE_SUFFIXES, files_in
from ...video_core.training.task import Report
from ..networks.subpixels import bicubic

CROP_HEIGHT, CROP_WIDTH, FRAME_COUNT = 96, 128, 9
MAX_CLIP_COUNT = 8


def read_soft_clips(directory: Path) -> list[Tensor]:
    """Return the center crop (T, 3, H, W) of the first images and videos in `directory`."""
    images = files_in(directory, IMAGE_SUFFIXES)
    paths = sorted([*images, *sequences_in(directory)])[:MAX_CLIP_COUNT]
    if not paths:
        raise DamvsrError(f"soft_footage '{directory}' holds no image or video.")
    clips = []
    for path in paths:
        if path in images:
            frames = read_picture(path).permute(2, 0, 1)[None]
        else:
            video = read_video(path, duration=1)
            frames = torch.stack([*video.between(0, min(len(video), FRAME_COUNT)).frames()])
        height, width = frames.shape[-2:]
        if height < CROP_HEIGHT or width < CROP_WIDTH:
            raise DamvsrError(
                f"'{path}' is {width}x{height}; soft_footage must be at least "
                f"{CROP_WIDTH}x{CROP_HEIGHT}."
            )
        top, left = (height - CROP_HEIGHT) // 2, (width - CROP_WIDTH) // 2
        clips.append(frames[:, :3, top : top + CROP_HEIGHT, left : left + CROP_WIDTH].clone())
    return clips


def validate_on_soft_clips(network: VideoModel, clips: list[Tensor], name: str) -> Report:
    """Return the middle frames' median acutance and speckle, and their sheet beside bicubic."""
    pairs = []
    for clip in clips:
        middle = slice(len(clip) // 2, len(clip) // 2 + 1)
        result = network(clip[None], middle)[0, 0].clamp(0, 1)
        pairs.append((result, bicubic(clip[middle], network.architecture.scale)[0].clamp(0, 1)))
    scores = {
        f"acutance {name}": median(compute_acutance(*pair) for pair in pairs),
        f"speckle {name}": median(compute_speckle(*pair) for pair in pairs),
    }
    sheet = torch.cat([torch.cat([baseline, result], -1) for result, baseline in pairs], -2)
    return Report(scores, {f"{name}: bicubic, result": sheet})
