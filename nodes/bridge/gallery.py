"""Keyframes, numbered, on the node that makes them."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor

from ...damvsr_core.keyframes.references import References
from ...video_core.media.images import to_picture
from ...video_core.runtime.host import Host
from .host import HOST
from .paths import for_view, temporary
from .report import report
from .wording import counted

MOST_SHOWN = 24


def gallery(
    indices: Sequence[int], pictures: Generator[Tensor]
) -> tuple[list[Tensor], dict[str, Any]]:
    """Computes the (H, W, 3) pictures, and gives them with the node's `ui`."""
    made, shown = list[Tensor](), []
    HOST.begin("Keyframes", len(indices))
    with closing(pictures):
        for index, picture in zip(indices, pictures, strict=True):
            if len(made) < MOST_SHOWN:
                path = temporary(f"keyframe_{index:05}_{uuid4().hex[:8]}.png")
                to_picture(picture).save(path, compress_level=1)
                shown.append(for_view(path) | {"frame": index})
            made.append(picture)
            HOST.reach(len(made))
    if made:
        height, width, _ = made[0].shape
        report().summary.append(
            f"{counted(len(shown), 'keyframe')} shown at {width}x{height}; click to save"
        )
    return made, {"keyframes": shown}


@dataclass(frozen=True)
class Previewed(References):
    """The pictures that were generated to be shown are not generated again for the job."""

    shown: frozenset[int] = frozenset()
    kept: dict[int, tuple[Tensor, Tensor, float]] = field(default_factory=dict, repr=False)

    def picture(self, index: int, frame: Tensor, host: Host) -> Tensor:
        if index in self.kept:
            source, picture, seconds = self.kept[index]
            if torch.equal(source, frame.cpu()):
                HOST.seconds_saved += seconds
                return picture
        began, picture = HOST.clock(), super().picture(index, frame, host)
        if index in self.shown:
            self.kept[index] = frame.cpu(), picture, HOST.clock() - began
        return picture
