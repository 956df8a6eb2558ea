"""Taking a source's audio, subtitles and chapters into an output, copied or converted."""

import io
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from itertools import islice
from typing import Any, Protocol

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream

from ..media.audio import AudioTranscoder
from ..media.audio_probe import AudioProbe
from ..media.demux import name_of
from ..media.formats import CONTAINERS, Container
from ..media.layouts import is_guessable, layout_in
from ..media.tracks import PRE_ROLL, Tracks
from ..runtime.errors import DamvsrError, explained
from ..runtime.host import Host
from .subtitles import SubtitleTranscoder, give_canvas

KEPT_TAGS = (
    "title",
    "language",
    "artist",
    "album",
    "comment",
    "description",
    "date",
    "copyright",
    "creation_time",
)
REHEARSED_PACKETS = 300
Notify = Callable[[str], None]


class TrackMuxer(Protocol):
    """Turns a source track's packets into those of an output's stream. None ends the track."""

    @property
    def stream(self) -> Stream: ...

    def __call__(self, packet: av.Packet | None) -> Iterator[av.Packet]: ...


class Copier:
    def __init__(self, source: Stream, output: OutputContainer) -> None:
        self.stream = output.add_stream_from_template(source)
        context: Any = self.stream.codec_context
        # This is all that an edit list hides, of which only the pre-roll is copied.
        if source.type == "audio" and context and (padding := context.initial_padding):
            context.initial_padding = min(padding, int(PRE_ROLL * context.sample_rate))
            if context.codec.canonical_name == "opus":  # it must equal the header's own figure
                context.initial_padding = int.from_bytes(context.extradata[10:12], "little")
        # Matroska counts in milliseconds, which some codecs' packets are shorter than.
        self.least_step = source.type == "audio" and output.format.name in ("mp4", "mov")
        self.last: int | None = None

    def __call__(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        if packet is None or packet.dts is None:
            return
        # Muxers refuse a packet that goes back in time, as where two recordings overlap.
        if self.last is None or packet.dts >= self.last + self.least_step:
            packet.stream, self.last = self.stream, packet.dts
            yield packet


class Remuxer:
    """How each of a source's tracks gets into one kind of file."""

    def __init__(self, tracks: Tracks, kind: Container, host: Host) -> None:
        """It is rehearsed now, so that trouble shows before hours of rendering."""
        self.tracks, self.kind = tracks, kind
        name = name_of(tracks.media)
        with explained(f"put the audio and subtitles of {name} in that kind of file"):
            self.probes = tracks.probe_audio(host.pulse)
            with tracks.open() as source, av.open(io.BytesIO(), "w", kind.muxer) as output:
                for packet in islice(self.carry(source, output, host.notify), REHEARSED_PACKETS):
                    output.mux(packet)

    def carry(
        self, source: InputContainer, output: OutputContainer, notify: Notify = lambda _: None
    ) -> Iterator[av.Packet]:
        """Add the output's streams now, and return their packets."""
        muxers: dict[int, TrackMuxer] = {}
        for stream in source.streams:
            track_muxer = None
            if stream.type == "attachment" and self.kind.muxer == "matroska":
                output.add_stream_from_template(stream)
            elif isinstance(stream, av.AudioStream):
                track_muxer = self._for_audio(stream, output, notify)
            elif isinstance(stream, SubtitleStream):
                track_muxer = self._for_subtitles(stream, source, output, notify)
            if track_muxer:
                muxers[stream.index] = track_muxer
                track_muxer.stream.metadata.update(_kept(stream.metadata))
                track_muxer.stream.disposition = stream.disposition
        _copy_notes(source, output, self.tracks)

        def packets() -> Iterator[av.Packet]:
            for packet in self.tracks.packets(source, [source.streams[n] for n in muxers]):
                yield from muxers[packet.stream_index](packet)
            for track_muxer in muxers.values():
                yield from track_muxer(None)

        return packets()

    def _for_audio(
        self,
        stream: av.AudioStream,
        output: OutputContainer,
        notify: Notify,
    ) -> TrackMuxer | None:
        track = f"Track {stream.index} (audio)"
        if (probe := self.probes.get(stream.index)) is None:
            why = "it is empty in this range" if stream.codec_context else "FFmpeg cannot read it"
            notify(f"{track} is left out: {why}.")
            return None
        codec, layout = stream.codec_context.codec.canonical_name, probe.layout
        if self._can_copy(codec, probe, output):
            if codec.startswith("pcm_") and not is_guessable(layout):
                notify(f"{track} keeps its channels, but only .mov would label them as {layout}.")
            return Copier(stream, output)
        if not probe.formats:
            raise DamvsrError(f"The {codec} audio cannot be decoded; .mkv keeps it as it is.")
        encoders = self.kind.audio_encoders
        if self.kind.muxer == "mov" and codec.startswith("pcm_"):
            encoders = ("pcm_s24le" if probe.is_deep else "pcm_s16le",)
        for encoder in encoders:
            if held := layout_in(encoder, layout, probe.has_loud_lfe):
                if probe.changes or encoder != encoders[0]:
                    why = "changes its format" if probe.changes else f"does not fit {encoders[0]}"
                    notify(f"{track} {why}, so it is encoded as {encoder}, {held}.")
                return AudioTranscoder(stream, output, encoder, held, probe.rate, probe.is_deep)
        raise DamvsrError(
            f"That kind of file cannot hold the audio channels of track {stream.index} ({layout}) "
            "without mixing them: write .mov or .mkv."
        )

    def _can_copy(self, codec: str, probe: AudioProbe, output: OutputContainer) -> bool:
        muxer, held = self.kind.muxer, self.kind.audio
        if probe.changes or codec not in (output.supported_codecs if held is None else held):
            return False
        if codec.startswith("pcm_"):  # Matroska labels the channels of FLAC, but not of PCM
            fits_flac = codec.startswith(("pcm_s16", "pcm_s24")) and layout_in("flac", probe.layout)
            return is_guessable(probe.layout) or not fits_flac
        if muxer == "mp4" and codec == "mp3" and probe.rate < 16000:
            return False
        # QuickTime and browsers play packets back to back, so a gap must be filled.
        return not (probe.has_gaps and muxer in ("mp4", "mov"))

    def _for_subtitles(
        self,
        stream: SubtitleStream,
        source: InputContainer,
        output: OutputContainer,
        notify: Notify,
    ) -> TrackMuxer | None:
        codec = stream.codec_context and stream.codec_context.codec
        if codec and codec.canonical_name in self.kind.subtitles:
            copier = Copier(stream, output)
            if codec.canonical_name == "dvd_subtitle":
                give_canvas(copier.stream, source.streams.video[0])
            return copier
        if codec and codec.text_sub:
            return SubtitleTranscoder(stream, output, self.kind.subtitles[0])
        fits_mkv = codec and codec.canonical_name in CONTAINERS[".mkv"].subtitles
        why = "only .mkv holds picture subtitles" if fits_mkv else "no output holds its format"
        notify(f"Track {stream.index} (subtitle) is left out: {why}.")
        return None


def _kept(tags: Mapping[str, str]) -> dict[str, str]:
    return {key.lower(): value for key, value in tags.items() if key.lower() in KEPT_TAGS}


def _copy_notes(source: InputContainer, output: OutputContainer, tracks: Tracks) -> None:
    """The title and such, and the chapters that fall within the range."""
    output.metadata.update(_kept(source.metadata))
    origin, chapters = tracks.origin, []
    for chapter in source.chapters():
        unit = chapter["time_base"] or Fraction(1, 1000)
        start, end = (
            max(chapter["start"] * unit - origin, Fraction(0)),
            chapter["end"] * unit - origin,
        )
        end = end if tracks.duration is None else min(end, tracks.duration)
        if start < end:
            chapter["start"], chapter["end"] = round(start / unit), round(end / unit)
            chapters.append(chapter)
    output.set_chapters(chapters)
