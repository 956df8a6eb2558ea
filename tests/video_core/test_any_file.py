"""Random mixes of container, codec, rate, tracks and changes midway come out whole."""

from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import pytest
from footage import counters, play
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from recordings import Tones, joined, listen, record

from damvsr import DamvsrError, read_video, write_video

pytestmark = pytest.mark.slow

CONTAINERS = {
    "ts": (("mpeg2video", "libx264"), ("aac", "ac3", "eac3", "mp2")),
    "vob": (("mpeg2video",), ("ac3", "mp2")),
    "mp4": (("libx264", "mpeg4"), ("aac", "ac3", "alac", "libopus")),
    "mov": (("libx264", "mpeg4"), ("aac", "pcm_s16le", "pcm_s24be")),
    "mkv": (("libx264", "ffv1", "libvpx"), ("aac", "ac3", "flac", "libopus", "pcm_s16le")),
    "avi": (("mpeg4",), ("ac3", "pcm_s16le")),
    "flv": (("flv", "libx264"), ("aac",)),
}
PLAIN = ("mono", "stereo", "5.1")
ODD = ("2.1", "3.0", "3.1", "4.0", "5.0")
LAYOUTS = {
    "aac": (*PLAIN, "4.0"),
    "ac3": (*PLAIN, *ODD),
    "eac3": PLAIN,
    "mp2": ("mono", "stereo"),
    "alac": PLAIN,
    "libopus": (*PLAIN, "quad", "7.1"),
    "flac": (*PLAIN, *ODD, "6.1", "7.0"),
    "pcm_s16le": (*PLAIN, *ODD, "7.1"),
    "pcm_s24be": (*PLAIN, "6.1", "7.1.4", "10 channels"),
}
RATES = (Fraction(24000, 1001), Fraction(25), Fraction(30000, 1001), Fraction(50))


@dataclass(frozen=True)
class SvdCheckpoint:
    """A second of recording."""

    tracks: tuple[Tones, ...]
    clock: int
    size: tuple[int, int]


@st.composite
def tones(draw, codecs, may_be_late):
    codec = draw(st.sampled_from(codecs))
    rate = 48000 if codec == "libopus" else draw(st.sampled_from([48000, 44100, 32000]))
    start = draw(st.sampled_from([0, 0.3])) if may_be_late else 0
    return Tones(codec, draw(st.sampled_from(LAYOUTS[codec])), rate, start)


@st.composite
def files(draw):
    kind = draw(st.sampled_from(["ts", "ts", *CONTAINERS]))
    video, audio = CONTAINERS[kind]
    count = draw(st.sampled_from([1, 0] if kind == "flv" else [1, 2, 0]))
    tracks = draw(st.tuples(*[tones(audio, kind != "avi")] * count))
    parts = [SvdCheckpoint(tracks, int(kind in ("ts", "vob")), (32, 24))]
    if kind in ("ts", "vob") and draw(st.sampled_from([True, True, False])):
        # A DVD numbers its tracks by their codec. A broadcast may change it, and add a track.
        codecs = [[track.codec] if kind == "vob" else audio for track in tracks]
        codecs += [audio] * (kind == "ts" and draw(st.booleans()))
        later = draw(st.tuples(*(tones(each, True) for each in codecs)))
        size = draw(st.sampled_from([(32, 24), (64, 48)]))
        parts.append(SvdCheckpoint(later, draw(st.sampled_from([2, 1, 400])), size))
    return kind, draw(st.sampled_from(video)), draw(st.sampled_from(RATES)), parts


@settings(max_examples=60, phases=[Phase.generate])
@given(files(), st.sampled_from(["mp4", "mkv", "mov", "webm"]))
def test_a_file_comes_out_whole_or_is_refused_in_one_sentence(tmp_path_factory, file, output):
    (kind, codec, rate, parts), folder = file, tmp_path_factory.mktemp("mix")
    each = round(rate)
    seconds = float(each / rate)
    made = [
        record(
            folder / f"{number}.{kind}",
            seconds,
            part.tracks,
            rate=rate,
            codec=codec,
            clock=part.clock * seconds,
            size=part.size,
        )
        for number, part in enumerate(parts)
    ]
    source, result = joined(folder / f"in.{kind}", *made), folder / f"out.{output}"
    try:
        write_video(replace(read_video(source), segment_length=20), result)
    except DamvsrError as error:
        layouts = {track.layout for part in parts for track in part.tracks}
        assert output in ("mp4", "webm") and layouts - {*PLAIN, "7.1"}, error
        assert str(error).endswith(": write .mov or .mkv.") and not result.exists()
        return

    played, heard = play(result), listen(result)
    assert counters(played.frames) == counters(_frames_of(source))
    assert played.times[-1] == pytest.approx(len(parts) * seconds - 1 / rate, abs=0.045)
    assert len(heard) == len(parts[-1].tracks)
    orders = [heard, heard[::-1]] if kind == "vob" else [heard]  # numbered as they turn up
    assert any(all(_plays(parts, n, track) for n, track in enumerate(order)) for order in orders)
    for track in heard:
        assert track.end == pytest.approx(len(parts) * seconds, abs=0.1)


def _frames_of(source):
    """FFmpeg's MPEG-2 decoder loses a frame where the size changes, as players do."""
    with av.open(str(source)) as container, suppress(IndexError):  # a track that turns up late
        frames = []
        frames += (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
    return frames


def _plays(parts, index, heard):
    """Each pitch is alone in a channel of its own, and in order unless the layout changes."""
    given = [(n, part.tracks[index]) for n, part in enumerate(parts) if index < len(part.tracks)]
    for number, track in given:
        found = heard.at(number + 0.6)
        if len({tones.layout for _, tones in given}) > 1:
            found = sorted(filter(None, found))[: 1 if track.layout == "mono" else None]
            if found != sorted(track.expected):
                return False
        elif found != track.expected:
            return False
    number, first = given[0]
    return abs(heard.start - number - first.start) < 0.1
