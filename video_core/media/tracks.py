"""Everything in a file beside its frames: audio, subtitles, chapters and fonts."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain
from math import inf

import av
import numpy as np
import torch
from av.container import InputContainer
from av.stream import Stream
from torch import Tensor

from ..runtime.errors import DamvsrError, explained
from ..runtime.files import stamp_of
from .audio import AudioDecoder, audio_streams
from .audio_probe import AudioProbe
from .clock import WORST_LAG, Clock
from .demux import INTERLEAVING, Media, demux, name_of, open_with_late_tracks

PRE_ROLL = Fraction(1, 20)
"""Seconds of audio kept ahead of a range: a decoder needs them to start cleanly."""
TINY = 1e-10
"""Seconds. More than the error of a float, so that a tie is always broken the same way."""


@dataclass(frozen=True, repr=False)
class Tracks:
    media: Media
    start: Fraction = Fraction(0)
    """When the video's first frame shows, on the file's clock."""
    duration: Fraction | None = None
    """Of a range. None keeps all that there is, even before and after the frames."""
    jumps: tuple[Fraction, ...] = ()
    """The seconds added to the video's clock after each time that it restarted."""
    stamp: tuple[int, int] | None = None
    """Of the file when its video was read, so that another's tracks are never put with it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "stamp", self.stamp or _stamp(self.media))

    @classmethod
    def from_waveform(cls, samples: Tensor, rate: int) -> "Tracks":
        """Wrap (channels, samples) floats, without loss."""
        packed = samples.T.float().cpu().contiguous().view(1, -1).numpy()
        layout = av.AudioLayout(f"{len(samples)} channels")
        with av.open(file := io.BytesIO(), "w", "wav") as container:
            stream = container.add_stream("pcm_f32le", rate, layout=layout)
            assert isinstance(stream, av.AudioStream)
            if packed.size:
                frame = av.AudioFrame.from_ndarray(packed, "flt", layout.name)
                frame.sample_rate = rate
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return cls(file.getvalue())

    @property
    def end(self) -> Fraction | None:
        return None if self.duration is None else self.start + self.duration

    def between(self, start: Fraction, stop: Fraction) -> "Tracks":
        return replace(self, start=self.start + start, duration=stop - start)

    @contextmanager
    def open(self) -> Iterator[InputContainer]:
        if self.stamp != _stamp(self.media):
            raise DamvsrError(f"Cannot read {name_of(self.media)}: it changed after it was opened.")
        with open_with_late_tracks(self.media, self.end) as container:
            yield container

    def has_audio(self) -> bool:
        with self.open() as container:
            return bool(audio_streams(container))

    @cached_property
    def origin(self) -> Fraction:
        """The moment on the file's clock that becomes zero in a copy."""
        if self.duration is not None:
            return self.start
        with self.open() as container:
            streams = audio_streams(container)
            if self.jumps:  # a track that starts in a later recording is stamped by another clock
                opening = self._timed(container, [*streams], float(self.start) + WORST_LAG)
                starts = [Fraction(time) for _, time, _ in opening]
            else:
                starts = [
                    s.start_time * s.time_base
                    for s in streams
                    if s.start_time is not None and s.time_base
                ]
        # Audio stamped before zero is an encoder's run-in, which is not played.
        return min([self.start, *(max(start, Fraction(0)) for start in starts)])

    def packets(self, container: InputContainer, streams: list[Stream]) -> Iterator[av.Packet]:
        """The packets in range, in file order, restamped from the origin."""
        origin, end = float(self.origin), inf if self.end is None else float(self.end) - TINY
        first_audio = origin - float(PRE_ROLL) - TINY
        for packet, time, unit in self._timed(container, streams, end + INTERLEAVING):
            assert packet.stream is not None
            stop, is_audio = time + (packet.duration or 0) * unit, packet.stream.type == "audio"
            if stop < (first_audio if is_audio else origin - TINY) or time >= end:
                continue
            if not is_audio:
                time = max(time, origin)
                packet.duration = round((min(stop, end) - time) / unit)
            packet.pts = packet.dts = round((time - origin + TINY) / unit)
            yield packet

    def _timed(
        self, container: InputContainer, streams: list[Stream], last: float
    ) -> Iterator[tuple[av.Packet, float, float]]:
        """Each packet up to `last`, with its time on the video's clock and its seconds per tick."""
        clock = Clock(self.jumps, container)
        leaders = container.streams.video[:1] if streams and (clock.may_jump or self.jumps) else ()
        wanted = [*streams, *leaders]
        traits = {stream.index: (stream.type, float(stream.time_base or 1)) for stream in wanted}
        due: dict[int, float] = {}
        for packet in demux(container, wanted, self.media):
            if not packet.size:
                continue
            kind, unit = traits[index := packet.stream_index]
            if kind == "video":
                if packet.dts is not None:
                    clock.follow_video(packet.dts * unit)
                continue
            if packet.pts is None:
                time = due.get(index, float(self.start))
            else:
                expected = due.get(index) if kind == "audio" else None
                time = clock.time(index, packet.pts * unit, expected)
            if time > last:
                return
            due[index] = time + (packet.duration or 0) * unit
            yield packet, time, unit

    def probe_audio(self, pulse: Callable[[], None] = lambda: None) -> dict[int, AudioProbe]:
        """Each track that has audio within the range, by its index."""
        with self.open() as container:
            streams = audio_streams(container)
            probes = {stream.index: AudioProbe(stream) for stream in streams}
            for packet in self.packets(container, [*streams]):
                probes[packet.stream_index].add(packet)
                pulse()
        return {index: probe for index, probe in probes.items() if not probe.is_empty}

    def waveform(self) -> tuple[Tensor, int] | None:
        """The first audio track as (channels, samples) from the first frame on, and its rate."""
        if not (probes := self.probe_audio()):
            return None
        layout, rate = probes[min(probes)].layout, probes[min(probes)].rate
        with self.open() as container:
            stream = container.streams[min(probes)]
            assert isinstance(stream, av.AudioStream)
            decode = AudioDecoder(stream, "flt", layout, rate)
            packets = chain(self.packets(container, [stream]), [None])
            chunks = [frame for packet in packets for frame in decode(packet)]
        if not chunks:
            raise DamvsrError(f"The audio of {name_of(self.media)} cannot be decoded.")
        first = (chunks[0].pts or 0) - round((self.start - self.origin) * rate)
        samples = np.concatenate([x.to_ndarray().reshape(x.samples, -1) for x in chunks]).T
        samples = np.pad(samples, ((0, 0), (max(first, 0), 0)))[:, max(-first, 0) :]
        stop = None if self.duration is None else round(self.duration * rate)
        return torch.from_numpy(samples[:, :stop]).contiguous(), rate


def _stamp(media: Media) -> tuple[int, int] | None:
    with explained(f"read {name_of(media)}"):
        return None if isinstance(media, bytes) else stamp_of(media)
