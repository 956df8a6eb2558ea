"""Keeping a short result's frames as they are computed, for its other takers and the next run."""

from contextlib import closing
from dataclasses import replace

import psutil
import torch
from comfy_execution.progress import get_progress_state
from torch import Tensor

from ...video_core.runtime.devices import upload
from ...video_core.video import LONGEST_SEGMENT, Frames, Video
from .host import HOST

SHARE_OF_FREE_MEMORY = 0.25


def most_held(video: Video) -> int:
    """How many of its frames."""
    spare = SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available
    return min(int(spare * len(video) / video.batch_bytes), LONGEST_SEGMENT)


def is_short(video: Video) -> bool:
    return len(video) <= most_held(video)


def holding(video: Video) -> Video:
    """ComfyUI caches the result, so a job that was cancelled goes on from the frame it was at."""
    held: dict[int, tuple[Tensor, float]] = {}
    last_run = None

    def read(start: int, device: torch.device) -> Frames:
        nonlocal last_run
        missing = start
        while missing in held:
            frame, seconds = held[missing]
            HOST.seconds_saved += seconds
            yield upload(frame, device)
            missing += 1
        if missing == len(video):
            return
        if missing > start and last_run != get_progress_state().prompt_id:
            HOST.notify(f"Resuming at frame {missing} of {len(video)}.")
        last_run = get_progress_state().prompt_id
        with closing(video.frames(missing, device)) as frames:
            began = HOST.clock()
            for index, frame in enumerate(frames, missing):
                held[index] = frame.cpu(), HOST.clock() - began
                yield frame
                began = HOST.clock()

    return replace(video, read=video.reader_from(read))
