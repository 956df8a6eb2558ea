"""Running a video through anything that takes several frames at once, window by window."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import islice

import torch
from torch import Tensor

from ..runtime.devices import CPU
from ..video import Video
from .tiles import Span, cover, fade_at


def windows_of(video: Video, longest: int, overlap: int) -> list[Span]:
    """None crosses a cut."""
    return [window for shot in video.shots for window in cover(shot, longest, overlap)]


def windowed(
    video: Video,
    windows: Sequence[Span],
    process: Callable[[list[Tensor], Span], Iterable[Tensor]],
    start: int,
    device: torch.device = CPU,
) -> Generator[tuple[Tensor, Tensor]]:
    """Each frame from `start` on, beside its result, which is cross-faded where windows overlap.

    `process` gives a result for each of a window's frames. What comes out does not depend on
    `start`, and only one window is held.
    """
    windows = [window for window in windows if window.stop > start]
    inputs: list[Tensor] = []
    fading: deque[Tensor] = deque()
    with closing(video.frames(windows[0].start if windows else start, device)) as source:
        for window in windows:
            inputs = inputs[len(inputs) - window.fade_in :] if inputs else []
            inputs += islice(source, len(window) - len(inputs))
            for offset, result in enumerate(process(inputs, window)):
                if offset < window.fade_in and fading:
                    result = torch.lerp(fading.popleft(), result, fade_at(offset, window.fade_in))
                if offset >= len(window) - window.fade_out:
                    fading.append(result)
                elif window.start + offset >= start:
                    yield inputs[offset], result
