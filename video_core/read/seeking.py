"""Seeking in MPEG-TS and PS, which have no index and whose clock may restart anywhere."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import av
from av.container import InputContainer

from .timestamps import FrameClock

UNINDEXED = ("mpegts", "mpeg")
LONGEST_STEP = 5
"""Seconds between packets, beyond which the clock may have restarted."""
SETTLING = 32
"""Packets from a keyframe on, by when the decoder has given a frame and the clock has seen it."""
MOST_HELD = 2000
"""Packets. A stream with keyframes further apart is decoded throughout."""


class Keyframe(NamedTuple):
    tick: int
    jumps: int
    position: int
    """Of the last packet that had one: in MPEG-PS, small frames share a place in the file."""
    dts: int | None
    size: int


class KeyframeIndex:
    """Where keyframes lie in the file, about one a second. Every pass adds those that it meets."""

    def __init__(self) -> None:
        self.keyframes: list[Keyframe] = []

    def packets_from(
        self,
        tick: int,
        container: InputContainer,
        demux: Callable[[], Iterator[av.Packet]],
        clock: FrameClock,
    ) -> Iterator[av.Packet | None]:
        """What to decode for the frames from about that tick on. None stands for a part left out.

        Only decoded frames tell how far the clock jumped, so the packets around a jump are given
        too, and each must be decoded before the next is taken.
        """
        held: list[av.Packet] = []  # from the keyframe before last
        newest, has_arrived = 0, False
        for packet, time, is_settled in self._noted(
            self._seek(tick, container, demux, clock), clock
        ):
            has_arrived |= is_settled and time is not None and time >= tick
            can_wait = is_settled and (held or packet.is_keyframe) and len(held) < MOST_HELD
            if has_arrived or not can_wait:
                yield from (*held, packet)
                held = []
                continue
            if packet.is_keyframe:
                if held and newest:
                    del held[:newest]
                    yield None
                newest = len(held)
            held.append(packet)

    def _seek(
        self,
        tick: int,
        container: InputContainer,
        demux: Callable[[], Iterator[av.Packet]],
        clock: FrameClock,
    ) -> Iterator[av.Packet]:
        known = self.keyframes
        if (count := bisect_right(known, tick, key=lambda keyframe: keyframe.tick)) < 2:
            return demux()
        # The demuxer needs a run-up to cut and stamp packets as it did the first time.
        wanted, earlier = known[count - 1], (known[n].position for n in range(count - 2, -1, -1))
        run_up = next((position for position in earlier if position < wanted.position), 0)
        container.seek(run_up, unsupported_byte_offset=True)
        position = -1
        for packet in (packets := demux()):
            position = packet.pos or position
            if (position, packet.dts, packet.size) == wanted[2:]:
                clock.jumps = wanted.jumps
                clock.skip()
                return chain([packet], packets)
            if position > wanted.position:
                break
        container.seek(0, unsupported_byte_offset=True)
        return demux()

    def _noted(
        self, packets: Iterator[av.Packet], clock: FrameClock
    ) -> Iterator[tuple[av.Packet, int | None, bool]]:
        """Each packet, its tick if it has one, and whether the clock has settled since a jump."""
        last, position, calm, second = None, 0, SETTLING, round(1 / clock.time_base)
        for packet in packets:
            if (stamp := packet.pts if packet.dts is None else packet.dts) is not None:
                calm *= last is None or 0 <= stamp - last < LONGEST_STEP * second
                last = stamp
            position = packet.pos or position
            calm += bool(calm or packet.is_keyframe)
            tick, is_settled = None if stamp is None else stamp + clock.offset, calm > SETTLING
            if packet.is_keyframe and is_settled and tick is not None:
                found = Keyframe(tick, clock.jumps, position, packet.dts, packet.size)
                if not self.keyframes or tick >= self.keyframes[-1].tick + second:
                    self.keyframes.append(found)
            yield packet, tick, is_settled
