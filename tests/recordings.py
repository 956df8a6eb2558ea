"""Making files whose audio channels can be told apart, and listening to them, with PyAV alone."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from footage import add_audio, card


@dataclass(frozen=True)
class Tones:
    """A track with another pitch in each channel, from `start` seconds into the recording."""

    codec: str = "aac"
    layout: str = "stereo"
    rate: int = 48000
    start: float = 0
    pause: tuple[float, float] = (0, 0)

    @property
    def expected(self):
        channels = enumerate(av.AudioLayout(self.layout).channels)
        return [[100 if channel.name == "LFE" else 300 + 100 * n] for n, channel in channels]


def record(
    path, seconds, tracks=(), *, rate=10, codec="mpeg2video", clock=0, cues=(), size=(32, 24)
):
    """`clock` is the first stamp, in seconds. `cues` are the times of DVD subtitles."""
    rate = Fraction(rate)
    with av.open(str(path), "w") as output:
        video = output.add_stream(codec, rate, width=size[0], height=size[1], time_base=1 / rate)
        video.codec_context.bit_rate = 2_000_000
        streams = [add_audio(output, track) for track in tracks]
        words = cues and output.add_mux_stream("dvd_subtitle", time_base=Fraction(1, 1000))
        packets = []
        for index, picture in enumerate(card(round(seconds * rate), *size[::-1])):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = round(clock * rate) + index, 1 / rate
            packets += video.encode(frame)
        packets += video.encode(None)
        for track, stream in zip(tracks, streams, strict=True):
            made = [p for f in (*_tones(track, seconds, clock), None) for p in stream.encode(f)]
            first, last = track.pause
            packets += [p for p in made if not first < p.pts * p.time_base - clock < last]
        for time in cues:
            packets.append(cue := av.Packet(_dvd_cue()))
            cue.stream, cue.time_base = words, Fraction(1, 1000)
            cue.pts = cue.dts = round((clock + time) * 1000)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def _tones(track, seconds, clock):
    numbers = np.arange(round(track.start * track.rate), round(seconds * track.rate))
    wave = 0.2 * np.sin(2 * np.pi * numbers[:, None] / track.rate * np.ravel(track.expected))
    for start in range(0, len(wave), 1024):
        samples = wave[start : start + 1024].astype("f").reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(samples, "flt", track.layout)
        frame.sample_rate, frame.time_base = track.rate, Fraction(1, track.rate)
        frame.pts = round(clock * track.rate) + int(numbers[start])
        yield frame


def _dvd_cue():
    """A bar of 4x2 pixels at (8, 20): its two lines, then the commands that show it."""
    area = (8 << 36 | 11 << 24 | 20 << 12 | 21).to_bytes(6)
    commands = b"\x03\x32\x10\x04\xff\xf0\x05" + area + b"\x06\0\4\0\6\x01\xff"
    return struct.pack(">HH", 12 + len(commands), 8) + b"\0\1\0\1\0\0\0\x08" + commands


@dataclass
class Heard:
    """A track, played back to back from its first sample. Times count from the first picture."""

    codec: str
    layout: str
    rate: int
    start: float
    samples: np.ndarray

    @property
    def end(self):
        return self.start + len(self.samples) / self.rate

    def at(self, seconds):
        """Each channel's pitches over the next tenth of a second."""
        first, count = round((seconds - self.start) * self.rate), self.rate // 10
        assert 0 <= first <= len(self.samples) - count, "the track does not play then"
        levels = abs(np.fft.rfft(self.samples[first : first + count], axis=0)) / (count / 2)
        return [[10 * int(n) for n in np.flatnonzero(channel > 0.1)] for channel in levels.T]


def listen(path):
    with av.open(str(path)) as container:
        first, count = next(container.decode(video=0)).time, len(container.streams.audio)
    heard = []
    for index in range(count):
        with av.open(str(path)) as container:
            resampler, context = av.AudioResampler("flt"), container.streams.audio[index]
            frames = [x for f in container.decode(audio=index) for x in resampler.resample(f)]
            codec, head = context.codec_context.codec.canonical_name, frames[0]
            samples = np.zeros((0, head.layout.nb_channels), "f")
            for frame in frames:
                gap = round((frame.time - head.time) * head.rate) - len(samples)
                if path.suffix == ".mkv" and gap > head.rate // 10:  # its players follow stamps
                    samples = np.pad(samples, ((0, gap), (0, 0)))
                samples = np.concatenate([samples, frame.to_ndarray().reshape(frame.samples, -1)])
            heard.append(Heard(codec, head.layout.name, head.rate, head.time - first, samples))
    return heard


def cues_in(path):
    """When each picture subtitle starts, and the track's header."""
    with av.open(str(path)) as container:
        header = container.streams.subtitles[0].codec_context.extradata
        times = {"video": [], "subtitle": [], "audio": []}
        for packet in container.demux():
            if packet.size:
                times[packet.stream.type].append(float(packet.pts * packet.time_base))
    return [time - min(times["video"]) for time in times["subtitle"]], header
