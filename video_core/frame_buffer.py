"""Reading a video a run of frames at a time."""

from contextlib import closing

from torch import Tensor

from .video import Frames, Video

LONGEST_SKIP = 250
"""Frames. Seeking costs about as much, and in some formats far more."""


class FrameBuffer:
    """Holds one run, and seeks only for a run that is not a little way ahead."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.stream: Frames | None = None
        self.held: dict[int, Tensor] = {}

    def hold(self, first: int, last: int) -> list[Tensor]:
        if self.stream is None or not min(self.held) <= first <= max(self.held) + LONGEST_SKIP:
            self.close()
            self.stream = self.video.frames(first)
        following = max(self.held, default=first - 1) + 1
        self.held = {index: frame for index, frame in self.held.items() if index >= first}
        try:
            for index in range(following, last + 1):
                frame = next(self.stream)
                if index >= first:
                    self.held[index] = frame
        except BaseException:  # a cancelled stream cannot go on
            self.close()
            raise
        return [self.held[index] for index in range(first, last + 1)]

    def at(self, index: int) -> Tensor:
        """Move on to a run of that one frame."""
        return self.hold(index, index)[0]

    def __getitem__(self, index: int) -> Tensor:
        """A frame outside the run is read on its own."""
        if index in self.held:
            return self.held[index]
        with closing(self.video.frames(index)) as frames:
            return next(frames)

    def close(self) -> None:
        """It can be used again afterwards."""
        if self.stream is not None:
            self.stream.close()
        self.stream, self.held = None, {}
