"""A Video from another program's decoder, which can only play from the start."""

from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from itertools import islice

from ..cuts import cuts_in
from ..runtime.errors import DamvsrError
from ..runtime.fingerprint import fingerprint
from ..runtime.host import Host
from ..runtime.limits import check_input_size
from ..timeline import Timeline
from ..video import Frames, Video


def replayed(play: Callable[[], Frames], rate: Fraction, host: Host) -> Video:
    """It is played once now, to count its frames, find its cuts and name its contents."""
    with closing(play()) as frames:
        if (first := next(frames, None)) is None:
            raise DamvsrError("The video has no frames.")
    channels, height, width = first.shape
    check_input_size(width, height, "The video")
    count, digest = 0, ""

    def noted() -> Frames:
        nonlocal count, digest
        with closing(play()) as frames:
            for frame in frames:
                count, digest = count + 1, fingerprint(digest, frame)
                host.reach(count)
                yield frame

    def read(start: int) -> Frames:
        with closing(play()) as frames:
            for _ in islice(frames, start):
                host.pulse()
            yield from frames

    host.begin("Reading", None)
    cuts = cuts_in(noted())
    timeline = Timeline.constant(count, rate)
    return Video(width, height, timeline, read, (digest,), alpha=channels == 4, cuts=cuts)
