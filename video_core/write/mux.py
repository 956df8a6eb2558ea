"""Joining segments and the source's other tracks into the finished file."""

import heapq
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from fractions import Fraction
from math import ceil
from pathlib import Path

import av
from av.container import OutputContainer

from ..media.formats import Container
from ..runtime.host import Host
from .remux import Remuxer
from .segments import Segments

PRORES_TAGS = {"proxy": "apco", "standard": "apcn", "hq": "apch", "4444": "ap4h"}


def mux(
    segments: Segments,
    remuxer: Remuxer | None,
    kind: Container,
    path: Path,
    metadata: Mapping[str, str],
    host: Host,
) -> None:
    options = {}
    if kind.muxer in ("matroska", "webm"):
        options["fflags"] = "+bitexact"  # otherwise random ids make every run's bytes differ
    if kind.muxer in ("mp4", "mov"):
        # Only FFmpeg's own readers find standard tags once custom ones are switched on.
        options["movflags"] = "faststart+write_colr" + "+use_metadata_tags" * bool(metadata)
    with ExitStack() as stack:
        output = stack.enter_context(
            av.open(f"file:{path}", "w", kind.muxer, container_options=options)
        )
        picture = _add_picture(output, segments, kind)
        lead, others = Fraction(0), iter(list[av.Packet]())
        if remuxer:
            lead = remuxer.tracks.start - remuxer.tracks.origin
            others = remuxer.carry(stack.enter_context(remuxer.tracks.open()), output)
        output.metadata.update(metadata)
        images = _timed_frames(segments, picture, lead)
        for packet in heapq.merge(images, others, key=lambda p: (p.dts or 0) * p.time_base):
            output.mux(packet)
            host.pulse()


def _add_picture(output: OutputContainer, segments: Segments, kind: Container) -> av.VideoStream:
    encoder, timeline = segments.encoder, segments.video.timeline
    with closing(segments.packets()) as packets:
        template = next(packets)[1].stream
        assert template is not None
        stream = output.add_stream_from_template(template, opaque=True)
    assert isinstance(stream, av.VideoStream)
    ticks_per_second = timeline.time_base.denominator
    stream.time_base = Fraction(1, ticks_per_second * ceil(10000 / ticks_per_second))
    if ticks_per_second > 1_000_000:  # a rate that came from a float
        stream.time_base = Fraction(1, 90000)
    context = stream.codec_context
    context.framerate, context.sample_aspect_ratio = timeline.rate, encoder.pixel_aspect
    context.pix_fmt = encoder.pixel_format
    encoder.colour.tag(context)
    if kind.muxer in ("mp4", "mov") and encoder.name.startswith(("libx265", "hevc")):
        context.codec_tag = "hvc1"  # Apple's players refuse the default
    if encoder.name == "prores_ks":
        context.codec_tag = PRORES_TAGS[dict(encoder.options)["profile"]]
    return stream


def _timed_frames(
    segments: Segments, stream: av.VideoStream, lead: Fraction
) -> Iterator[av.Packet]:
    timeline, unit = segments.video.timeline, stream.time_base
    assert unit is not None

    def tick(index: int) -> int:
        time = timeline.time(index) if index >= 0 else index * timeline.time(1)
        return round((time + lead) / unit)

    for order, (index, packet) in enumerate(segments.packets()):
        packet.stream, packet.time_base = stream, unit
        packet.pts, packet.dts = tick(index), tick(order - segments.encoder.reorder_depth)
        packet.duration = tick(index + 1) - tick(index)
        yield packet
