"""Decoding audio, and encoding it for a container that cannot hold it as it is."""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from .demux import clock_may_jump
from .filters import drain
from .layouts import opus_options, routes

BITS_PER_SECOND_PER_CHANNEL = 96000
BROADCAST_CODECS = {
    # Each decoder, with the mask and value of the sync word that starts its packets.
    "ac3": (0xFFFF, 0x0B77),
    "aac": (0xFFF6, 0xFFF0),
    "aac_latm": (0xFFE0, 0x56E0),
    "mp3": (0xFFE0, 0xFFE0),
}
SAME_DECODER = {"eac3": "ac3", "mp1": "mp3", "mp2": "mp3"}


def audio_streams(container: InputContainer) -> list[av.AudioStream]:
    """Broadcasts announce tracks that never start, and phones add ones that FFmpeg cannot play."""
    known = (stream for stream in container.streams.audio if stream.codec_context)
    return [s for s in known if s.codec_context.sample_rate and s.codec_context.channels]


class PacketDecoder:
    """Decodes a track, whose codec may change where two recordings were joined."""

    def __init__(self, stream: av.AudioStream) -> None:
        assert isinstance(stream.container, InputContainer)
        self.context = stream.codec_context
        name = self.context.codec.canonical_name
        self.codec = SAME_DECODER.get(name, name)
        self.may_switch = self.codec in BROADCAST_CODECS and clock_may_jump(stream.container)
        self.has_switched = False

    def __call__(self, packet: av.Packet | None) -> list[av.AudioFrame]:
        """No frames for a damaged packet. None drains the decoder."""
        if packet is not None and self.may_switch:
            word = int.from_bytes(memoryview(packet)[:2])
            codecs = (
                name for name, (mask, sync) in BROADCAST_CODECS.items() if word & mask == sync
            )
            if (codec := next(codecs, self.codec)) != self.codec:
                context = av.CodecContext.create(codec, "r")
                assert isinstance(context, av.AudioCodecContext)
                self.context, self.codec, self.has_switched = context, codec, True
        try:
            return self.context.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            return []


class AudioDecoder:
    """Decodes packets into one run of interleaved samples, padded or cut to follow their times."""

    def __init__(self, stream: av.AudioStream, form: str, layout: str, rate: int) -> None:
        assert stream.time_base
        self.decode, self.unit = PacketDecoder(stream), stream.time_base
        self.form, self.layout, self.rate = av.AudioFormat(form).packed.name, layout, rate
        self.graph: av.filter.Graph | None = None
        self.shape: object = None
        self.due: int | None = None
        """The number of the next sample."""

    def __call__(self, packet: av.Packet | None) -> Iterator[av.AudioFrame]:
        """None drains the decoder. A damaged packet becomes silence."""
        for frame in self.decode(packet):
            shape = frame.format.name, frame.layout.name, frame.rate
            if shape != self.shape or self._gap_before(frame) > self.rate:
                yield from self._push(None)
                # The resampler would hold all of a long silence in memory.
                while self._gap_before(frame) > self.rate:
                    yield self._stamped(self._second_of_silence())
                self.graph, self.shape = self._new_graph(frame), shape
            yield from self._push(frame)
        if packet is None:
            yield from self._push(None)

    def _gap_before(self, frame: av.AudioFrame) -> float:
        if self.due is None or frame.pts is None:
            return 0
        return frame.pts * float(self.unit) * self.rate - self.due

    def _second_of_silence(self) -> av.AudioFrame:
        frame = av.AudioFrame(self.form, self.layout, self.rate)
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        frame.sample_rate, frame.time_base = self.rate, Fraction(1, self.rate)
        return frame

    def _new_graph(self, frame: av.AudioFrame) -> av.filter.Graph:
        resampling = f"{self.rate}:async=1:min_hard_comp=0.015"
        if self.due is not None:  # go on from where the last graph ended, counted at the new rate
            resampling += f":first_pts={round(self.due * frame.rate / self.rate)}"
        steps = [("aresample", resampling)]
        # Only a damaged packet has a channel with no place, and the resampler mixes that one in.
        if frame.layout.name != self.layout and (fed := routes(frame.layout.name, self.layout)):
            wires = (f"c{out}=c{source}" for out, source in enumerate(fed) if source is not None)
            steps.append(("pan", "|".join([self.layout, *wires])))
        steps.append(("aformat", f"sample_fmts={self.form}:channel_layouts={self.layout}"))
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(None, frame.rate, frame.format, frame.layout, time_base=self.unit),
            *(graph.add(*step) for step in steps),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _push(self, frame: av.AudioFrame | None) -> Iterator[av.AudioFrame]:
        if self.graph is not None:
            self.graph.push(frame)
            yield from map(self._stamped, drain(self.graph))

    def _stamped(self, frame: av.AudioFrame) -> av.AudioFrame:
        frame.pts = (frame.pts or 0) if self.due is None else self.due
        self.due = frame.pts + frame.samples
        return frame


class AudioTranscoder:
    def __init__(
        self,
        source: av.AudioStream,
        output: OutputContainer,
        codec: str,
        layout: str,
        rate: int,
        is_deep: bool,
    ) -> None:
        rates = av.Codec(codec, "w").audio_rates
        rate = rate if not rates or rate in rates else 48000
        options = opus_options(layout) if codec == "libopus" else {}
        if codec == "aac":  # FFmpeg 9.1's default coder can loop forever on a burst after silence
            options["aac_coder"] = "twoloop"
        stream = output.add_stream(codec, rate, options, layout=layout, time_base=Fraction(1, rate))
        assert isinstance(stream, av.AudioStream)
        made = stream.codec_context
        made.bit_rate = BITS_PER_SECOND_PER_CHANNEL * made.channels
        if codec == "flac" and is_deep:
            made.format = av.AudioFormat("s32")
        assert made.format is not None
        self.stream = stream
        self.decode = AudioDecoder(source, made.format.name, layout, rate)

    def __call__(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        for frame in self.decode(packet):
            yield from self.stream.encode(frame)
        if packet is None:
            yield from self.stream.encode(None)
