"""What Load Image leaves out: its IMAGE has no alpha, and its MASK is nothing but alpha."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from comfy_api.latest import Input
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from torch import Tensor

from ...video_core.media.images import read_picture
from ...video_core.runtime.errors import DamvsrError
from ...video_core.video import Video
from .host import HOST
from .paths import input_path
from .sockets import from_any_socket

LOADERS = ("LoadImage", "LoadImageOutput", "LoadImageMask")
BATCHERS = ("ImageBatch", "BatchImagesNode", "ImageFromBatch", "RepeatImageBatch")
"""Any other node may have painted where the file is transparent."""
SAME = 0.02
"""The mean difference that another decoder or a colour profile may make."""


def with_loaded_alpha(images: Tensor, socket: str) -> list[Tensor]:
    """Each image of that input, with the alpha of the file that it came from unchanged."""
    files = list(_pictures_loaded_for(socket))

    def completed(place: int, image: Tensor) -> Tensor:
        def distance(file: Tensor) -> float:
            return float((file[..., :3] - image).abs().mean())

        # Layers of one ink differ only in their alpha, so a tie goes to the file in the same place.
        nearest_first = (files[n] for n in sorted(range(len(files)), key=lambda n: abs(n - place)))
        alike = (file for file in nearest_first if (*file.shape[:2], 3) == image.shape)
        file = min(alike, key=distance, default=None)
        if file is None or file.shape[-1] == 3 or file[..., 3].min() == 1 or distance(file) > SAME:
            return image
        return torch.cat([image, file[..., 3:]], -1)

    return [completed(*each) for each in enumerate(images.cpu())]


def mask_from(mask: Input.Video | Tensor | None) -> Video | None:
    """From the running node's `mask`."""
    if isinstance(mask, Tensor) and mask.ndim == 4 and len(mask) == 1:
        mask = with_loaded_alpha(mask, "mask")[0][None]
    elif isinstance(mask, Tensor) and not mask.any():
        for file in _pictures_loaded_for("mask"):
            if (file[..., :3] - file[..., :1]).abs().mean() < SAME:
                HOST.notify("The mask's file has no transparency, so its white is what changes.")
                mask = file[None]
    return None if mask is None else from_any_socket(mask)


def _pictures_loaded_for(socket: str) -> Iterator[Tensor]:
    graph = get_progress_state().dynprompt
    pending: list[Any] = [graph.get_node(get_executing_context().node_id)["inputs"].get(socket)]
    while pending:
        if not is_link(link := pending.pop()):
            continue
        node = graph.get_node(link[0])
        name = node["inputs"].get("image")
        if node["class_type"] in BATCHERS:
            pending += reversed(node["inputs"].values())
        # The mask editor's files hold a mask in their alpha, over pixels that are meant to show.
        elif node["class_type"] in LOADERS and isinstance(name, str) and "clipspace" not in name:
            with suppress(DamvsrError):
                yield read_picture(input_path(name))
