"""One pass over an audio track, to learn what its header does not say."""

from collections import Counter
from math import pi

import av
import numpy as np
from av.container import InputContainer

from .audio import PacketDecoder
from .demux import clock_may_jump
from .layouts import channel_count, layout_for_all, speakers

FEWEST_FRAMES = 4
"""A format that lasts for fewer comes from damage, or from just outside the range."""
MOST_MISSING = 0.1
"""Seconds that all of a track's gaps may add up to before closing them would spoil the sync."""
LFE_CHANNEL, LFE_HERTZ, QUIET = 3, 200, 1e-3


class AudioProbe:
    def __init__(self, stream: av.AudioStream) -> None:
        assert isinstance(stream.container, InputContainer) and stream.time_base
        context, self.decode = stream.codec_context, PacketDecoder(stream)
        self.declared = context.layout.name, context.sample_rate
        self.formats: Counter[tuple[str, int]] = Counter()
        """How many decoded frames had each layout and rate."""
        self.is_empty, self.has_new_header = True, False
        self.is_deep = False
        """Whether its samples have more than 16 bits."""
        self.missing, self.unit = 0, stream.time_base
        self.due: int | None = None
        # Six or more unlabelled channels may be surround audio, or as many microphones.
        self.checks_lfe = 6 <= context.channels <= 8 and speakers(context.layout.name) is None
        self.lfe_energy, self.lfe_slope, self.lfe_samples = 0.0, 0.0, 0
        # Otherwise each packet has a header of its own, which may differ from the last.
        is_fixed = bool(context.extradata) or context.name.startswith("pcm_")
        self.decodes_all = self.checks_lfe or not is_fixed or clock_may_jump(stream.container)
        self.header = context.extradata

    def add(self, packet: av.Packet) -> None:
        assert packet.pts is not None
        self.is_empty = False
        # Less than half a packet is only rounded or uneven timestamps.
        if self.due is not None and 2 * abs(packet.pts - self.due) > (packet.duration or 0):
            self.missing += packet.pts - self.due
        self.due = packet.pts + packet.duration if packet.duration else None
        if packet.has_sidedata("new_extradata"):
            self.has_new_header |= bytes(packet.get_sidedata("new_extradata")) != self.header
        if self.decodes_all or self.has_new_header or self.formats.total() < FEWEST_FRAMES:
            for frame in self.decode(packet):
                self.formats[frame.layout.name, frame.rate] += 1
                self.is_deep |= frame.format.bits > 16
                if self.checks_lfe and frame.layout.nb_channels > LFE_CHANNEL:
                    self._measure_lfe(frame)

    def _measure_lfe(self, frame: av.AudioFrame) -> None:
        samples = frame.to_ndarray()
        planes = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
        full_scale = 1 if samples.dtype.kind == "f" else 2 ** (frame.format.bits - 1)
        wave = planes[LFE_CHANNEL].astype(float) / full_scale
        self.lfe_energy += float(np.square(wave).sum())
        self.lfe_slope += float(np.square(np.diff(wave) * frame.rate).sum())
        self.lfe_samples += frame.samples

    @property
    def has_gaps(self) -> bool:
        return self.missing * self.unit > MOST_MISSING

    @property
    def has_loud_lfe(self) -> bool:
        """Whether the channel that would become the LFE holds more than bass."""
        is_heard = self.lfe_energy > QUIET**2 * self.lfe_samples
        return is_heard and self.lfe_slope > (2 * pi * LFE_HERTZ) ** 2 * self.lfe_energy

    @property
    def changes(self) -> bool:
        """Whether the track's header fails to describe any of its packets."""
        seen = {(channel_count(layout), rate) for layout, rate in (self.declared, *self.formats)}
        return len(seen) > 1 or self.has_new_header or self.decode.has_switched

    @property
    def layout(self) -> str:
        """One that holds all that the track has, wherever it has it."""
        return layout_for_all([layout for layout, _ in self._lasting()])

    @property
    def rate(self) -> int:
        return max(rate for _, rate in self._lasting())

    def _lasting(self) -> list[tuple[str, int]]:
        lasting = [each for each, count in self.formats.items() if count >= FEWEST_FRAMES]
        return lasting or list(self.formats) or [self.declared]
