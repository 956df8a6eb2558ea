"""Depth from any of transformers' depth models, for users who have no depth video."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForDepthEstimation

from ...video_core.media.images import to_picture
from ...video_core.ops.resize import resize
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.fingerprint import digest_of
from ...video_core.runtime.host import Host
from ...video_core.video import Frames, Video, check_video

WORKING_MEMORY = 1 << 30
FRAMES_PER_VISIT = 7
"""The model is off the device whenever a frame is handed on, as sampling may follow."""


def estimate_depth(video: Video, model: str | PathLike[str], host: Host | None = None) -> Video:
    """The model's own values, which a depth `Control` normalises. `model` is a local folder."""
    check_video(video)
    host = host or Host()
    if not Path(model).is_dir():
        raise DamvsrError(f"The depth model must be a folder, and '{model}' is not one.")
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        processor = AutoImageProcessor.from_pretrained(model, **safely)
        network, report = AutoModelForDepthEstimation.from_pretrained(
            model, output_loading_info=True, **safely
        )
    except Exception as error:  # each architecture's loader fails in its own way
        raise DamvsrError(f"'{model}' is not a depth model that transformers knows.") from error
    if report["missing_keys"]:
        raise DamvsrError(f"The depth model '{model}' lacks '{min(report['missing_keys'])}'.")
    holder = nn.ModuleList([network])  # a host may set attributes that transformers reserves

    def estimated(frame: Tensor) -> Tensor:
        host.pulse()
        inputs = processor(to_picture(frame[:3].permute(1, 2, 0)), return_tensors="pt")
        depth = network(**inputs.to(host.device, network.dtype)).predicted_depth
        return resize(depth.float().cpu(), video.width, video.height).expand(3, -1, -1)

    @torch.no_grad()
    def read(start: int) -> Frames:
        with closing(video.frames(start)) as frames:
            while run := list(islice(frames, FRAMES_PER_VISIT)):
                with host.visited_by([holder], WORKING_MEMORY):
                    run = list(map(estimated, run))
                yield from run

    cache_key = ("estimated depth", video.cache_key, digest_of(network.state_dict()))
    return replace(video, read=read, cache_key=cache_key, alpha=False)
