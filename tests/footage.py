"""Making video files and reading them back, with PyAV alone: none of the product's code."""

import io
import os
import random
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation
from PIL import Image, ImageDraw, ImageFont
from torch.nn import functional as F

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "bunny.mp4"
EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
QUADRANTS = np.array([[(200, 40, 40), (40, 180, 60)], [(50, 60, 200), (235, 235, 235)]], np.uint8)


def scene(frames, height=48, width=64, seed=0, speed=(0.3, 0.7)):
    """A texture that drifts by `speed` pixels a frame, as (T, H, W, 3) floats."""
    generator = torch.Generator().manual_seed(seed)
    tint = 0.3 + 0.4 * torch.rand(1, 3, 1, 1, generator=generator)
    noise = [torch.randn(1, 3, side, side, generator=generator) / side**0.5 for side in (9, 33, 99)]
    texture = tint + 0.3 * sum(F.interpolate(n, (384, 384), mode="bicubic") for n in noise)
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    time = torch.arange(frames).view(-1, 1, 1)
    grid = torch.stack([x + speed[1] * time, y + speed[0] * time], -1) / 192 - 0.9
    seen = F.grid_sample(texture, grid.flatten(0, 1)[None].float(), "bicubic", "reflection", False)
    return seen.view(3, frames, height, width).permute(1, 2, 3, 0).clamp(0, 1).contiguous()


def credits(frames, height=128, width=192, speed=2, size=14, seed=0):
    """White lines of text that roll up by `speed` whole pixels a frame, as (T, H, W, 3) floats."""
    words = ["Directed by", "the Editor", "Executive", "Producer", "Effects", "MUSIC", "- Letter"]
    page, rng = Image.new("L", (width, height + speed * frames)), random.Random(seed)
    font, draw = ImageFont.load_default(size), ImageDraw.Draw(page)
    for top in range(0, page.height, size + rng.randint(1, 8)):
        draw.text((4, top), " ".join(rng.choices(words, k=5)), 255, font)
    lines = torch.from_numpy(np.array(page)) / 255
    clip = torch.stack([lines[speed * index :][:height] for index in range(frames)])
    return clip[..., None].repeat(1, 1, 1, 3)


def interlace(fields, order="tff"):
    """Half as many frames, each woven from two of these."""
    tops, bottoms = (fields[::2], fields[1::2])[:: 1 if order == "tff" else -1]
    frames = tops.clone()
    frames[:, 1::2] = bottoms[:, 1::2]
    return frames


def deinterlaced(clip, filters, order="tff"):
    """As another program left it, by FFmpeg filters that are separated by commas."""
    graph, (height, width) = av.filter.Graph(), clip.shape[1:3]
    source = graph.add_buffer(width=width, height=height, format="gbrp", time_base=Fraction(1, 25))
    steps = [f"setfield={order}", *filters.split(","), "buffersink"]
    graph.link_nodes(source, *(graph.add(*step.split("=", 1)) for step in steps)).configure()
    for index, picture in enumerate(as_bytes(clip)):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "gbrp")
        frame.pts = index
        graph.push(frame)
    graph.push(None)
    frames = []
    with suppress(av.EOFError):
        while True:
            frames.append(graph.pull().to_ndarray(format="rgb24"))
    return torch.from_numpy(np.stack(frames)) / 255


def card(frames=6, height=48, width=64):
    """Four colours that show a wrong matrix or turn, around a patch that counts the frames."""
    rows, columns = np.arange(height) * 2 // height, np.arange(width) * 2 // width
    clip = np.repeat(QUADRANTS[rows][:, columns][None], frames, 0)
    for index, frame in enumerate(clip):
        frame[height // 3 : -height // 3, width // 3 : -width // 3] = 20 + 20 * (index % 11)
    return clip


def corners(frame):
    height, width = frame.shape[:2]
    return np.asarray(frame, float)[[height // 8, -height // 8]][:, [width // 8, -width // 8], :3]


def counters(frames):
    return [round((float(f[len(f) // 2, f.shape[1] // 2, 1]) - 20) / 20) for f in frames]


def as_bytes(clip):
    return (clip * 255).round().byte().numpy() if torch.is_tensor(clip) else clip


def psnr(result, truth):
    return float(-10 * (result - truth).square().mean().log10())


@dataclass
class Audio:
    """Silence with one click, a burst that starts `click` seconds into the file's clock."""

    codec: str = "aac"
    seconds: float = 1
    click: float = 0.1
    start: float = 0
    rate: int = 48000
    layout: str = "stereo"
    language: str = "eng"
    samples_per_packet: int = 1000


def add_audio(container, track):
    """FFmpeg 9.1's default AAC coder can hang on a burst after silence."""
    options = {"aac_coder": "twoloop"} if track.codec == "aac" else {}
    return container.add_stream(track.codec, track.rate, options, layout=track.layout)


def make(
    path,
    clip,
    codec="libx264",
    pixels="yuv420p",
    *,
    rate=Fraction(25),
    ticks=None,
    matrix="itu601",
    full_range=False,
    context=None,
    options=None,
    muxer_options=None,
    sounds=(),
    cues=(),
    prepare=lambda container, stream: None,
):
    """`ticks` count frames at `rate`. `matrix` converts; only `context` tags."""
    clip = as_bytes(clip)
    defaults = {"libx264": {"crf": "4"}, "libx265": {"crf": "4", "x265-params": "log-level=none"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", container_options=muxer_options or {}) as container:
        stream = container.add_stream(codec, rate, {**defaults.get(codec, {}), **(options or {})})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *clip[0].shape[:2], pixels
        encoder.time_base, encoder.bit_rate = (
            1 / rate,
            0 if codec in defaults else 20_000_000,
        )
        for name, value in (context or {}).items():
            setattr(encoder, name, value)
        audio_streams = [add_audio(container, audio) for audio in sounds]
        for audio, track in zip(sounds, audio_streams, strict=True):
            track.metadata["language"] = audio.language
        if cues:
            subtitles = av.open(io.BytesIO(_srt(cues)), format="srt")
            words = container.add_stream_from_template(subtitles.streams[0])
        prepare(container, stream)
        packets = []
        for index, picture in enumerate(clip):
            layout = {3: "rgb24", 4: "rgba"}[picture.shape[-1]]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), layout)
            frame = frame.reformat(
                format=pixels,
                dst_colorspace=matrix,
                dst_color_range=1 + full_range,
                interpolation=EXACT,
            )
            frame.colorspace = encoder.colorspace
            frame.pts, frame.time_base = index if ticks is None else ticks[index], 1 / rate
            packets += stream.encode(frame)
        packets += stream.encode(None)
        for packet in packets:
            packet.duration = 1
        for audio, track in zip(sounds, audio_streams, strict=True):
            packets += [
                packet for frame in [*_click(audio), None] for packet in track.encode(frame)
            ]
        for packet in subtitles.demux() if cues else ():
            if packet.size:
                packet.stream = words
                packets.append(packet)
        container.mux(
            sorted(packets, key=lambda p: (p.pts if p.dts is None else p.dts) * p.time_base)
        )
    return path


def _srt(cues):
    def clock(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", ",")

    numbered = enumerate(cues, 1)
    return "".join(
        f"{n}\n{clock(a)} --> {clock(b)}\n{text}\n\n" for n, (a, b, text) in numbered
    ).encode()


def _click(audio):
    time = audio.start + np.arange(round(audio.seconds * audio.rate)) / audio.rate - audio.click
    wave = (0.8 * np.sin(2 * np.pi * 1000 * time) * ((time >= 0) & (time < 0.02))).astype("f")
    channels = av.AudioLayout(audio.layout).nb_channels
    for start in range(0, len(wave), audio.samples_per_packet):
        planes = np.tile(wave[start : start + audio.samples_per_packet], (channels, 1))
        frame = av.AudioFrame.from_ndarray(planes, "fltp", audio.layout)
        frame.sample_rate, frame.time_base = audio.rate, Fraction(1, audio.rate)
        frame.pts = round(audio.start * audio.rate) + start
        yield frame


@dataclass
class Played:
    """A file as a player would show it. Times count from the first picture."""

    frames: list = field(default_factory=list)
    times: list = field(default_factory=list)
    video: dict = field(default_factory=dict)
    sounds: list = field(default_factory=list)
    cues: list = field(default_factory=list)
    chapters: list = field(default_factory=list)
    tags: dict = field(default_factory=dict)


def play(path, pixels="rgb24"):
    played = Played()
    with path.open("rb") as file, av.open(file) as container:
        stream = container.streams.video[0]
        for frame in container.decode(stream):
            picture = frame.to_ndarray(
                format=pixels, src_color_range=frame.color_range, interpolation=EXACT
            )
            played.frames.append(picture)
            played.times.append(frame.time)
        played.video = {
            "codec": stream.codec_context.codec.canonical_name,
            "tag": stream.codec_context.codec_tag,
            "pixels": frame.format.name,
            "size": (frame.width, frame.height),
            "rate": stream.average_rate,
            "aspect": stream.sample_aspect_ratio or 1,
            "colour": (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range),
        }
        played.chapters = [
            (c["metadata"]["title"], float(c["start"] * c["time_base"]))
            for c in container.chapters()
        ]
        played.tags = {key.lower(): value for key, value in container.metadata.items()}
        others = [s.index for s in container.streams if s.type in ("audio", "subtitle")]
    first, played.times = played.times[0], [time - played.times[0] for time in played.times]
    for index in others:
        with path.open("rb") as file, av.open(file) as container:
            stream = container.streams[index]
            if stream.type == "audio":
                played.sounds.append(_listen(container, stream, first))
                continue
            for packet in container.demux(stream):
                for cue in packet.decode() if packet.size else ():
                    start = float(packet.pts * packet.time_base) - first
                    end = start + float(packet.duration * packet.time_base)
                    played.cues.append((round(start, 2), round(end, 2), cue.dialogue.decode()))
    return played


def _listen(container, stream, first):
    """Samples are played back to back from the track's start, as an audio card would."""
    resampler, audio = av.AudioResampler("fltp"), stream.codec_context
    frames = [part for frame in container.decode(stream) for part in resampler.resample(frame)]
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(np.abs(wave) > 0.3)
    starts = loud[np.diff(loud, prepend=-audio.rate) > audio.rate // 20]
    return {
        "codec": audio.codec.canonical_name,
        "channels": audio.channels,
        "language": stream.language,
        "seconds": len(wave) / audio.rate,
        "clicks": list(frames[0].time - first + starts / audio.rate),
        "peak": float(np.abs(wave).max()),
    }


class Notes(list):
    """A host that keeps what it is told."""

    def notify(self, message):
        self.append(message)

    def __bool__(self):
        return True

    def __str__(self):
        return "\n".join(self)

    begin = reach = pulse = lambda *_: None


def joined(path, *parts):
    """Recordings end to end, as `cat` joins them."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def with_boxes(path, entry, *boxes):
    """Add (kind, body) boxes to the sample entry of an MP4 file that ends with its index."""
    data = bytearray(path.read_bytes())
    extra = b"".join(struct.pack(">I4s", 8 + len(body), kind) + body for kind, body in boxes)
    at = data.rindex(b"moov") - 4
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry):
        at = data.index(kind, at) - 4
        length = int.from_bytes(data[at : at + 4])
        data[at : at + 4] = (length + len(extra)).to_bytes(4)
    path.write_bytes(data[: at + length] + extra + data[at + length :])
    return path


def command(folder, *arguments):
    """What `subprocess` needs to run the checkout's own command line."""
    link = folder / "packages" / "damvsr"
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(ROOT, target_is_directory=True)
    return {
        "args": [sys.executable, "-m", "damvsr.cli", *map(str, arguments)],
        "cwd": folder,
        "env": {**os.environ, "PYTHONPATH": str(link.parent)},
    }
