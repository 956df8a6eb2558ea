"""Fitting subtitles to another container and a larger picture."""

from collections.abc import Iterator
from fractions import Fraction
from math import inf

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream

MILLISECOND = Fraction(1, 1000)


def give_canvas(subtitles: Stream, video: av.VideoStream) -> None:
    """DVD subtitles are placed in pixels: without a size, players take those for the result's."""
    assert subtitles.codec_context is not None
    header = (subtitles.codec_context.extradata or b"").rstrip(b"\0")
    if b"size:" not in header:
        size = f"size: {video.codec_context.width}x{video.codec_context.height}\n"
        subtitles.codec_context.extradata = size.encode() + header


class SubtitleTranscoder:
    def __init__(self, source: SubtitleStream, output: OutputContainer, codec: str) -> None:
        stream = output.add_stream(codec, time_base=MILLISECOND)
        assert isinstance(stream, SubtitleStream)
        source.codec_context.open(strict=False)
        stream.codec_context.subtitle_header = source.codec_context.subtitle_header
        self.source, self.stream = source, stream
        self.showing: list[tuple[int, bytes]] = []
        """The end and the content of each cue that has started and not yet been written out."""
        self.now = 0

    def __call__(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is None:
            yield from self._merged_until(inf)
        elif (cue := self.source.codec_context.decode2(packet)) is not None and len(cue):
            content = bytes(self.stream.codec_context.encode_subtitle(cue))
            start, length = (
                round((ticks or 0) * packet.time_base / MILLISECOND)
                for ticks in (packet.pts, packet.duration)
            )
            yield from self._merged_until(start)
            self.now = max(start, self.now)
            if self.stream.name == "mov_text":
                self.showing.append((start + length, content))
            else:
                yield self._packet(content, length)

    def _merged_until(self, moment: float) -> Iterator[av.Packet]:
        """MP4 shows one cue at a time, and would delay the rest, so cues that overlap share one."""
        while self.now < moment:
            self.showing = [cue for cue in self.showing if cue[0] > self.now]
            if not self.showing:
                return
            ends, contents = zip(*self.showing, strict=True)
            # Each is a two-byte length, its text, and then any styles.
            text = b"\n".join(each[2 : 2 + int.from_bytes(each[:2])] for each in contents)[:0xFFFF]
            content = contents[0] if len(contents) == 1 else len(text).to_bytes(2) + text
            length = int(min(moment, *ends)) - self.now
            yield self._packet(content, length)
            self.now += length

    def _packet(self, content: bytes, length: int) -> av.Packet:
        packet = av.Packet(content)
        packet.stream, packet.time_base, packet.duration = self.stream, MILLISECOND, length
        packet.pts = packet.dts = self.now
        return packet
