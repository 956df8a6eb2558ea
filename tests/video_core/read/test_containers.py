"""Files whose headers do not tell all: tracks that start late, and recordings cut short."""

from fractions import Fraction
from itertools import permutations

import av
import pytest
import torch
from footage import Audio, Notes, card, counters, joined, make, scene

from damvsr import DamvsrError, read_video
from damvsr.video_core.media.demux import demux, open_media, open_with_late_tracks


def with_late_audio(folder, name):
    """Two minutes of pictures, with audio from the 110th second that no header announces."""
    slow = {"rate": Fraction(5), "codec": "libx264"}
    codec = "mp3" if name == "in.flv" else "mp2"
    sounds = [Audio(codec, start=110, click=110.5, rate=44100)]
    if name != "in.ts":
        return make(folder / name, card(600, 16, 16), sounds=sounds, **slow)
    first = make(folder / "a.ts", card(550, 16, 16), **slow)
    second = make(folder / "b.ts", card(50, 16, 16), ticks=range(550, 600), sounds=sounds, **slow)
    return joined(folder / name, first, second)


@pytest.mark.parametrize("name", ["in.ts", "in.vob", "in.flv"])
def test_a_track_that_starts_late_is_found_and_nothing_before_it_is_lost(tmp_path, name):
    path = with_late_audio(tmp_path, name)
    with open_media(path) as container:
        assert not any(stream.codec_context.sample_rate for stream in container.streams.audio)
    assert len(read_video(path)) == 600
    with open_with_late_tracks(path) as container:
        (audio,) = container.streams.audio
        assert audio.codec_context.sample_rate == 44100
        packets = [p for p in demux(container, list(container.streams), path) if p.size]
        assert sum(packet.stream.type == "video" for packet in packets) == 600
        heard = sum(frame.samples for p in packets if p.stream is audio for frame in p.decode())
        assert heard == pytest.approx(44100, abs=2400)


@pytest.mark.filterwarnings("error::av.error.UnusedOptionWarning")
@pytest.mark.parametrize("name", ["in.ts", "in.m2ts", "in.vob", "in.flv", "in.mp4", "in.mkv"])
def test_a_demuxer_is_given_only_options_that_it_uses(tmp_path, name):
    path = make(tmp_path / name, card(20, 16, 16))
    with open_with_late_tracks(path) as container:
        assert len(container.streams.video) == 1


def test_joined_recordings_with_different_pids_are_one_video_track(tmp_path):
    first = make(tmp_path / "a.ts", card(20, 16, 16))
    options = {"mpegts_start_pid": "512", "tables_version": "1"}
    second = make(tmp_path / "b.ts", card(20, 16, 16), ticks=range(20, 40), muxer_options=options)
    assert len(read_video(joined(tmp_path / "in.ts", first, second))) == 40


def test_the_search_for_tracks_ends_soon_after_a_range(tmp_path):
    path = with_late_audio(tmp_path, "in.ts")
    for until, tracks in ((10, 0), (111, 1)):
        with open_with_late_tracks(path, Fraction(until)) as container:
            assert (
                sum(bool(each.codec_context.sample_rate) for each in container.streams.audio)
                == tracks
            )


@pytest.mark.parametrize(
    ("name", "muxer_options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mov", {"movflags": "frag_keyframe"}),
        ("a.mkv", {}),
        ("a.avi", {}),
    ],
    ids=str,
)
def test_a_recording_cut_short_is_read_as_far_as_it_goes(tmp_path, name, muxer_options):
    settings = {"muxer_options": muxer_options, "options": {"g": "5", "bf": "0"}}
    data = make(tmp_path / name, scene(40), sounds=[Audio(seconds=1.6)], **settings).read_bytes()
    whole, counts = read_video(data, host=(notes := Notes())).to_batch(), []
    assert notes == []
    within_index = [data.rindex(b"moof") + step for step in (9, 60)] if b"moof" in data else []
    for size in sorted([*range(len(data) // 2, len(data) - 2000, len(data) // 17), *within_index]):
        video = read_video(data[:size], host=(notes := Notes()))
        assert "truncated" in str(notes)
        assert torch.equal(video.to_batch(), whole[: len(video)])
        assert video.tracks.waveform()[0].numel()
        counts.append(len(video))
    assert counts == sorted(counts)
    assert counts[0] >= 10 and 30 <= counts[-1] < 40


def test_a_file_that_lost_its_index_is_refused(tmp_path):
    data = make(tmp_path / "a.mp4", scene(40)).read_bytes()
    for size in (len(data) // 2, len(data) - 100):
        with pytest.raises(DamvsrError, match="truncated"):
            read_video(data[:size])


def test_files_that_only_look_truncated_are_read_without_a_word(tmp_path):
    trailer = make(tmp_path / "phone.mp4", card()).read_bytes() + b"\x7f\0\0\0SEFH motion photo"
    recording = make(tmp_path / "live.mkv", card(), muxer_options={"live": "1"}).read_bytes()
    notes = Notes()
    assert len(read_video(trailer, host=notes)) == len(read_video(recording, host=notes)) == 6
    assert notes == []


@pytest.mark.parametrize("name", ["in.ts", "in.vob"])
def test_video_that_starts_long_after_the_audio_is_found(tmp_path, name):
    sounds, ticks = [Audio("mp2", seconds=41, layout="mono")], range(1200, 1209)
    path = make(tmp_path / name, card(9), rate=Fraction(30), ticks=ticks, sounds=sounds)
    with av.open(path) as container:
        assert not any(stream.codec_context.width for stream in container.streams.video)
    video = read_video(path)
    assert (counters(video.to_batch() * 255), video.timeline.rate) == (list(range(9)), 30)


@pytest.mark.parametrize(
    "codecs", [*permutations(["mpeg2video", "libx264", "libx265"], 2)], ids=str
)
@pytest.mark.parametrize("frames", [5, 300], ids=["within the probe", "after it"])
def test_a_change_of_codec_is_refused_rather_than_losing_frames(tmp_path, codecs, frames):
    parts = [
        make(tmp_path / f"{c}.ts", card(n), c) for c, n in zip(codecs, (frames, 8), strict=True)
    ]
    with pytest.raises(DamvsrError, match="a file of its own"):
        read_video(joined(tmp_path / "in.ts", *parts))
