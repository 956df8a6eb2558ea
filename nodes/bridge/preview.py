"""Showing frames on the node that made a video, whenever they come to be computed."""

import time
from contextlib import closing
from dataclasses import replace

import torch
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from protocol import BinaryEventTypes
from server import PromptServer
from torch import Tensor

from ...video_core.media.images import to_picture
from ...video_core.video import Frames, Video

PIXELS_PER_SECOND = 1e6
"""Frames are sent whole, as the page captions them with their size, so large ones come seldom."""


def previewed(video: Video) -> Video:
    """A progress bar's own preview would land on the saving node, and hide the saved video."""
    maker = get_progress_state().dynprompt.get_display_node_id(get_executing_context().node_id)
    interval = max(video.width * video.height / PIXELS_PER_SECOND, 1)

    def read(start: int, device: torch.device) -> Frames:
        shown = -interval
        with closing(video.frames(start, device)) as frames:
            for frame in frames:
                if time.monotonic() - shown >= interval:
                    _show(frame, maker)
                    shown = time.monotonic()
                yield frame

    return replace(video, read=video.reader_from(read))


def _show(frame: Tensor, node: str) -> None:
    picture = to_picture(frame[:3].cpu().permute(1, 2, 0))
    place = {"node_id": node, "display_node_id": node, "prompt_id": get_progress_state().prompt_id}
    server, event = PromptServer.instance, BinaryEventTypes.PREVIEW_IMAGE_WITH_METADATA
    server.send_sync(event, (("JPEG", picture, None), place), server.client_id)
