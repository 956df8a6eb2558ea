"""Where decoded frames come from: a video file, an animated WebP or a folder of images."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image, ImageOps, ImageSequence

from ..media.demux import (
    CHANGED,
    TRUNCATED,
    Media,
    as_fraction,
    clock_may_jump,
    demux,
    is_cut_short,
    name_of,
    open_binary,
    open_media,
    open_with_late_tracks,
)
from ..media.headers import stated_crop
from ..media.icc import changes_colours
from ..media.side_data import is_linear_light
from ..runtime.errors import DamvsrError, explained
from ..runtime.files import stamp_of
from ..runtime.limits import check_input_size
from ..runtime.listing import gaps_in, name_pattern, numbered_images
from .decoder import Decoder, ParallelDecoder
from .presentation import Orientation, Presentation
from .seeking import UNINDEXED, KeyframeIndex
from .timestamps import FrameClock

TEXT_ART = ("ansi", "bintext", "xbin", "idf")
UNDECODABLE = "none of its frames can be decoded"
SEEK_MARGIN = 15
"""Seconds. Formats without an index seek to any packet, and decode only from the next keyframe."""


class Decoded(NamedTuple):
    frame: av.VideoFrame
    presentation: Presentation


class Source:
    """Frames with rising `pts` and a `duration`, in ticks of `time_base`."""

    time_base: Fraction
    rate: Fraction
    expected_frames: int | None = None
    stated_seconds: float | None = None
    """How long the headers say that the frames last."""
    has_tracks = False
    held_until = 0
    """The tick up to which the file last said to keep showing a picture."""

    def __init__(self, media: Media) -> None:
        self.media = media
        self.digest = hashlib.sha1(usedforsecurity=False)
        """Of the bytes read so far."""
        self.offsets: list[int] = []
        """The ticks added to the clock after each time that it restarted."""
        self.damaged: set[int] = set()
        """The ticks of the frames that are held over damaged ones."""
        self.notes: list[str] = []
        """What the user should know of it."""

    @property
    def can_seek(self) -> bool:
        return not self.offsets

    def decode(self, near: float = 0) -> Generator[Decoded]:
        """Frames from no later than `near` seconds after the first. Every call gives the same."""
        raise NotImplementedError

    def decode_in_parallel(self) -> Generator[Decoded]:
        """All frames, sooner. After an `IrregularStream`, the source must be opened again."""
        return self.decode()

    def first(self, fault: str = UNDECODABLE) -> Decoded:
        with closing(self.decode()) as frames:
            if found := next(frames, None):
                return found
        raise DamvsrError(f"Cannot read {name_of(self.media)}: {fault}.")


def open_source(media: Media, folder_rate: Fraction) -> Source:
    if isinstance(media, Path):
        with explained(f"read {name_of(media)}"):
            if media.is_dir():
                return FrameFolder(media, folder_rate)
            if media.suffix.lower() == ".webp" and media.stat().st_size:
                return AnimatedWebP(media)
    return VideoFile(media)


class VideoFile(Source):
    has_tracks = True

    def __init__(self, media: Media) -> None:
        super().__init__(media)
        self.open: Callable[[], AbstractContextManager[InputContainer]] = partial(open_media, media)
        with ExitStack() as stack:
            container = stack.enter_context(self.open())
            if not any(
                s.codec_context and s.codec_context.width for s in _video_streams(container)
            ):
                self.open = partial(open_with_late_tracks, media)
                container = stack.enter_context(self.open())
            stream = self._stream(container)
            check_input_size(
                stream.codec_context.width, stream.codec_context.height, name_of(media)
            )
            self.time_base = as_fraction(stream.time_base or Fraction(1, 90000))
            self.rate = as_fraction(stream.guessed_rate or stream.average_rate or 25)
            self.pixel_aspect = as_fraction(stream.sample_aspect_ratio or 1)
            self.coded_aspect = as_fraction(stream.codec_context.sample_aspect_ratio or 1)
            if container.duration:
                self.expected_frames = round(container.duration / av.time_base * self.rate) or None
                self.stated_seconds = container.duration / av.time_base
            if stream.duration:
                self.stated_seconds = float(stream.duration * self.time_base)
            self.clock_may_jump = clock_may_jump(container)
            self.index = KeyframeIndex() if container.format.name in UNINDEXED else None
            # AVI holds no presentation times, and FFmpeg's guesses go wrong around B-frames.
            self.counts_frames = container.format.name == "avi"
            if (count := len(_video_streams(container))) > 1:
                self.notes.append(f"Only the first of the {count} video tracks is used.")
        with explained(f"read {name_of(media)}"), open_binary(media) as file:
            self.crop, self.is_cut_short = stated_crop(file), is_cut_short(media)
        if self.is_cut_short:
            self.notes.append("The file is truncated: it is read as far as it goes.")
        self.decoder_lag: int | None = None
        self.orientation: Orientation | None = None
        """The first frame's, which holds until another frame states its own."""

    @property
    def can_seek(self) -> bool:
        return self.index is not None or super().can_seek

    def first(self, fault: str = UNDECODABLE) -> Decoded:
        return super().first(TRUNCATED if self.is_cut_short else fault)

    def _stream(self, container: InputContainer) -> av.VideoStream:
        streams = _video_streams(container)
        if not streams and container.streams.audio:
            raise DamvsrError(f"Cannot read {name_of(self.media)}: it holds audio but no video.")
        if not streams or (streams[0].codec_context and streams[0].name in TEXT_ART):
            raise DamvsrError(f"Cannot read {name_of(self.media)}: it is not a video.")
        if streams[0].codec_context is None:
            raise DamvsrError(f"Cannot read {name_of(self.media)}: FFmpeg does not know its codec.")
        return streams[0]

    def decode_in_parallel(self) -> Generator[Decoded]:
        return self.decode(in_parallel=not self.is_cut_short)

    def decode(self, near: float = 0, in_parallel: bool = False) -> Generator[Decoded]:
        name = name_of(self.media)
        with explained(f"read {name}"), self.open() as container, ExitStack() as stack:
            stream = self._stream(container)
            start, usual = stream.start_time or 0, max(round(1 / (self.rate * self.time_base)), 1)
            clock = FrameClock(
                float(self.time_base), usual, self.clock_may_jump, self.offsets, start
            )
            kind = ParallelDecoder if in_parallel and ParallelDecoder.suits(stream) else Decoder
            decoder, turn = stack.enter_context(closing(kind(stream, name))), self.orientation
            for packet in self._packets_from(near, container, stream, clock):
                if packet is None:
                    decoder.context.flush_buffers()
                    clock.skip()
                    continue
                for frame, aspect, profile in decoder.decode(packet):
                    turn = Orientation.of(frame) or turn or Orientation()
                    self.orientation = self.orientation or turn
                    if clock.stamp(frame, self._stated_tick(frame, start)):
                        yield Decoded(frame, self._presentation(frame, aspect, turn, profile))
                if decoder.has_failed and clock.last is not None:
                    self.damaged.add(clock.last)

    def _packets_from(
        self, near: float, container: InputContainer, stream: av.VideoStream, clock: FrameClock
    ) -> Iterator[av.Packet | None]:
        packets = partial(self._packets, container, stream)
        if stream.start_time is None:
            return packets()
        tick = stream.start_time + int((near - SEEK_MARGIN) / self.time_base)
        if self.index:
            return self.index.packets_from(tick, container, packets, clock)
        if near > SEEK_MARGIN and not self.clock_may_jump:
            container.seek(tick, stream=stream)
        return packets()

    def _packets(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
        for packet in demux(container, [stream], self.media):
            if not packet.size and packet.dts is not None:
                # The last picture is held. A decoder would take this for the end.
                self.held_until = packet.dts + (packet.duration or 0)
            elif not (self.is_cut_short and packet.is_corrupt):  # half of the last frame
                self.digest.update(packet)
                yield packet

    def _stated_tick(self, frame: av.VideoFrame, start: int) -> int | None:
        if not self.counts_frames:
            return frame.best_effort_timestamp
        if self.decoder_lag is None:
            self.decoder_lag = (frame.dts or start) - start
        return None if frame.dts is None else frame.dts - self.decoder_lag

    def _presentation(
        self, frame: av.VideoFrame, coded_aspect: Fraction, turn: Orientation, profile: bytes
    ) -> Presentation:
        size, aspect = (frame.width, frame.height), self.pixel_aspect
        # A container that corrects the stream's aspect, rather than repeats it, is obeyed.
        if coded_aspect != self.coded_aspect and abs(aspect / self.coded_aspect - 1) < 0.01:
            aspect = coded_aspect
        crop = self.crop if self.crop and self.crop.size == size else None
        return Presentation(size, aspect, turn, crop, profile, is_linear_light(frame))


def _video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if Disposition.attached_pic not in s.disposition]


class AnimatedWebP(Source):
    """FFmpeg decodes only still WebP images."""

    time_base = Fraction(1, 1000)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path
        self.rate = 1 / (self.first().frame.duration * self.time_base)

    def decode(self, near: float = 0) -> Generator[Decoded]:
        with explained(f"read {name_of(self.path)}"), Image.open(self.path) as animation:
            check_input_size(*animation.size, name_of(self.path))
            self.digest.update(self.path.read_bytes())
            tick, profile = 0, animation.info.get("icc_profile") or b""
            profile = profile if changes_colours(profile) else b""
            for picture in ImageSequence.Iterator(animation):
                upright = ImageOps.exif_transpose(picture).convert("RGBA")
                frame = av.VideoFrame.from_bytes(upright.tobytes(), *upright.size)
                # Browsers show frames with no duration for a tenth of a second.
                frame.pts, frame.duration = tick, int(picture.info.get("duration", 0)) or 100
                tick += frame.duration
                yield Decoded(frame, Presentation(upright.size, profile=profile))


class FrameFolder(Source):
    def __init__(self, folder: Path, rate: Fraction) -> None:
        super().__init__(folder)
        self.paths = numbered_images(folder)
        if not self.paths:
            raise DamvsrError(f"Cannot read {name_of(folder)}: the folder holds no images.")
        sequences = {name_pattern(path): path.name for path in self.paths}
        if len(sequences) > 1 and "#" in "".join(sequences):
            first, second, *_ = sequences.values()
            raise DamvsrError(
                f"Cannot read {name_of(folder)}: '{first}' and '{second}' belong to different "
                "sequences, and each needs a folder of its own."
            )
        self.rate, self.time_base, self.expected_frames = rate, 1 / rate, len(self.paths)
        self.stated_seconds = float(len(self.paths) / rate)
        self.stamps: dict[Path, object] = {}
        if gaps := gaps_in(self.paths):
            before, after = (path.name for path in gaps[0])
            others = f", and in {len(gaps) - 1} more" * (len(gaps) > 1)
            self.notes.append(
                f"Frame numbers are missing in the gap between '{before}' and '{after}'{others}: "
                f"the {len(self.paths)} frames that are there follow one another."
            )

    def decode(self, near: float = 0) -> Generator[Decoded]:
        first = max(int(near * self.rate) - 1, 0)
        for index, path in enumerate(self.paths[first:], first):
            picture, stamp = VideoFile(path), stamp_of(path)
            if self.stamps.setdefault(path, stamp) != stamp:
                raise DamvsrError(f"Cannot read {name_of(path)}: {CHANGED}.")
            frame, presentation = picture.first("the picture is damaged")
            self.digest.update(picture.digest.digest())
            frame.pts, frame.duration = index, 1
            # A picture's pixel aspect comes from its print resolution, which viewers ignore.
            yield Decoded(frame, replace(presentation, pixel_aspect=Fraction(1)))
