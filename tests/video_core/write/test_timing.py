"""Frame times, audio, subtitles and chapters come out as they went in."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from footage import Audio, card, counters, make, play
from hypothesis import given
from hypothesis import strategies as st

from damvsr import read_video, write_video
from damvsr.video_core.media.tracks import Tracks
from damvsr.video_core.timeline import Timeline


def copied(source, name, **range_):
    write_video(replace(read_video(source, **range_), segment_length=9), source.with_name(name))
    return play(source.with_name(name))


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.webm"])
def test_a_variable_rate_is_kept(tmp_path, output):
    ticks = np.cumsum([0, *[1, 1, 4, 2, 30] * 5]).tolist()
    played = copied(make(tmp_path / "in.mp4", card(26), rate=Fraction(60), ticks=ticks), output)
    assert played.times == pytest.approx(np.array(ticks) / 60, abs=1e-3)
    assert counters(played.frames) == [index % 11 for index in range(26)]


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.avi", "in.ts", "in.flv", "in.h264"])
def test_a_fractional_rate_is_exact_whatever_held_it(tmp_path, name):
    played = copied(make(tmp_path / name, card(30), rate=Fraction(24000, 1001)), "out.mp4")
    assert played.video["rate"] == Fraction(24000, 1001)
    assert counters(played.frames) == [index % 11 for index in range(30)]


@pytest.mark.parametrize("output", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
@pytest.mark.parametrize(
    ("name", "first_tick", "audio"),
    [
        ("in.mp4", 0, Audio(click=0.5)),
        ("in.mkv", 0, Audio("flac", click=0.5, rate=44100, layout="5.1")),
        ("in.mkv", 0, Audio("libopus", click=0.5)),
        ("in.avi", 0, Audio("pcm_u8", click=0.5, rate=11025, layout="mono")),
        ("in.ts", 250, Audio("mp2", start=10.3, click=10.5)),
        ("in.ts", 250, Audio("aac", start=9.6, click=10.5)),
        ("in.mp4", 50, Audio("ac3", start=1.8, click=2.5, layout="5.1")),
    ],
    ids=["plain", "surround", "opus", "old camera", "late audio", "early audio", "late start"],
)
def test_audio_stays_in_sync(tmp_path, name, first_tick, audio, output):
    ticks = range(first_tick, first_tick + 25)
    source = make(
        tmp_path / name,
        card(25),
        ticks=ticks,
        sounds=[audio],
        codec="mpeg4" if name == "in.avi" else "libx264",
    )
    before, after = play(source).sounds[0], copied(source, output).sounds[0]
    assert after["clicks"] == pytest.approx(before["clicks"], abs=0.003)
    assert before["clicks"] == pytest.approx([0.5], abs=0.015)
    assert after["channels"] == before["channels"]
    assert after["seconds"] == pytest.approx(before["seconds"], abs=0.06)


def test_b_frames_in_avi_do_not_shift_the_audio(tmp_path):
    source = make(tmp_path / "in.avi", card(25), sounds=[Audio("pcm_s16le", click=0.5)])
    assert copied(source, "out.mp4").sounds[0]["clicks"] == pytest.approx([0.5], abs=0.003)


def test_audio_is_copied_bit_for_bit_where_it_fits(tmp_path):
    def packets(path):
        with av.open(path) as container:
            return [bytes(packet) for packet in container.demux(audio=0)]

    source = make(tmp_path / "in.mp4", card(25), sounds=[Audio()])
    copied(source, "out.mp4")
    assert packets(tmp_path / "out.mp4") == packets(source)


@pytest.mark.parametrize("output", ["out.mkv", "out.mp4", "out.webm"])
def test_every_track_chapter_and_title_is_carried(tmp_path, output):
    def annotate(container, _):
        container.metadata["title"] = "Été <b>"
        spans = enumerate((("One", 0, 400), ("Two", 400, 1000)), 1)
        container.set_chapters(
            [
                {
                    "id": n,
                    "start": a,
                    "end": b,
                    "time_base": Fraction(1, 1000),
                    "metadata": {"title": title},
                }
                for n, (title, a, b) in spans
            ]
        )

    sounds = [Audio("flac"), Audio("ac3", language="fra", click=0.3)]
    cues = [(0.2, 0.4, "Hello"), (0.6, 0.9, "東京")]
    played = copied(
        make(tmp_path / "in.mkv", card(25), sounds=sounds, cues=cues, prepare=annotate), output
    )
    assert [audio["language"] for audio in played.sounds] == ["eng", "fra"]
    assert [audio["clicks"][0] for audio in played.sounds] == pytest.approx([0.1, 0.3], abs=0.01)
    assert played.cues == cues
    assert played.chapters == [("One", 0), ("Two", pytest.approx(0.4, abs=0.01))]
    assert played.tags["title"] == "Été <b>"


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.webm"])
@pytest.mark.parametrize("name", ["in.mkv", "in.ts"])
def test_a_range_takes_its_own_frames_and_audio(tmp_path, name, output):
    sounds = [Audio(seconds=40, click=30.5)]
    source = make(tmp_path / name, card(200), rate=Fraction(5), sounds=sounds, options={"g": "12"})
    played = copied(source, output, start=30, duration=2)
    assert counters(played.frames) == [index % 11 for index in range(150, 160)]
    assert played.sounds[0]["clicks"] == pytest.approx(
        [play(source).sounds[0]["clicks"][0] - 30], abs=0.003
    )
    assert played.sounds[0]["seconds"] == pytest.approx(2, abs=0.12)


def test_a_range_clips_its_subtitles(tmp_path):
    cues = [(0, 0.3, "before"), (0.5, 1.2, "across"), (1.6, 2.5, "out"), (2.6, 2.9, "after")]
    played = copied(make(tmp_path / "in.mkv", card(75), cues=cues), "out.mkv", start=1, duration=1)
    assert played.cues == [(0, 0.2, "across"), (0.6, 1, "out")]


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.mov", "out.webm"])
def test_an_edit_list_hides_frames_that_the_header_counts(tmp_path, output):
    sounds = [Audio(start=-0.4, seconds=1.2, click=0.3)]
    source = make(tmp_path / "in.mp4", card(30), ticks=range(-10, 20), sounds=sounds)
    played = copied(source, output)
    assert counters(played.frames) == [index % 11 for index in range(10, 30)]
    assert played.sounds[0]["clicks"] == pytest.approx([0.3], abs=0.003)
    samples, rate = read_video(source).tracks.waveform()
    assert float(samples[0].abs().gt(0.3).nonzero()[0]) / rate == pytest.approx(0.3, abs=0.003)
    assert played.sounds[0]["seconds"] < 0.9


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize("second_start", [0, 500])
def test_recordings_joined_end_to_end_play_on_in_sync(tmp_path, second_start, output):
    def part(start):
        sounds = [Audio("mp2", start=start + 1, seconds=0.96, click=start + 1.5)]
        ticks = range(25 * start + 25, 25 * start + 49)
        return make(tmp_path / "part.ts", card(24), ticks=ticks, sounds=sounds).read_bytes()

    (tmp_path / "in.ts").write_bytes(part(0) + part(second_start))
    played = copied(tmp_path / "in.ts", output)
    assert played.times == pytest.approx(np.arange(48) / 25, abs=1e-3)
    assert played.sounds[0]["clicks"] == pytest.approx([0.5, 1.46], abs=0.02)


def test_a_waveform_is_carried_without_loss():
    samples = torch.rand(6, 44100, generator=torch.Generator().manual_seed(0)) - 0.5
    tracks = Tracks.from_waveform(samples, 44100)
    assert torch.equal(tracks.waveform()[0], samples)
    part, rate = tracks.between(Fraction(1, 2), Fraction(3, 4)).waveform()
    assert rate == 44100
    assert torch.equal(part, samples[:, 22050:33075])


@given(
    st.lists(st.integers(1, 5000), min_size=1, max_size=60),
    st.integers(-9999, 9999),
    st.sampled_from([(1, 1), (2, 1), (4, 5)]),
)
def test_timelines_rise_and_keep_their_length(gaps, first, ratio):
    timeline = Timeline.measured(
        np.cumsum([first, *gaps]).tolist(), Fraction(1, 1000), Fraction(25)
    )
    assert abs(timeline.duration - Fraction(sum(gaps), 1000)) <= 0.0015
    assert [timeline.index_at(float(timeline.time(i))) for i in range(len(gaps))] == list(
        range(len(gaps))
    )
    resampled = timeline.resampled(*ratio)
    assert resampled.duration == timeline.duration
    assert resampled.ticks[0] == 0
    assert (np.diff(resampled.ticks) > 0).all()


def test_film_flagged_to_repeat_fields_gets_its_steady_rate(tmp_path):
    ticks = np.cumsum([0, *[3, 2] * 10]).tolist()
    source = make(tmp_path / "in.mkv", card(21), rate=Fraction(60000, 1001), ticks=ticks)
    assert read_video(source).timeline.rate == Fraction(24000, 1001)


def test_audio_that_starts_long_after_the_pictures_is_found(tmp_path):
    sounds = [Audio("mp2", start=20, click=20.5)]
    source = make(tmp_path / "in.ts", card(110), rate=Fraction(5), sounds=sounds)
    assert copied(source, "out.mp4").sounds[0]["clicks"] == pytest.approx([20.5], abs=0.02)


@pytest.mark.parametrize(
    ("audio", "output"),
    [
        (Audio("mp3", rate=11025), "out.mp4"),
        (Audio("flac", layout="3.0"), "out.webm"),
        (Audio("flac", layout="quad"), "out.webm"),
        (Audio("flac", layout="7.1", rate=96000), "out.mp4"),
    ],
    ids=str,
)
def test_unusual_audio_arrives_whole(tmp_path, audio, output):
    source = make(tmp_path / "in.mkv", card(25), sounds=[audio])
    before, after = play(source).sounds[0], copied(source, output).sounds[0]
    assert after["channels"] == before["channels"]
    assert after["clicks"] == pytest.approx(before["clicks"], abs=0.003)
    assert after["seconds"] == pytest.approx(before["seconds"], abs=0.1)


@pytest.mark.parametrize("output", ["out.mov", "out.mp4"])
def test_a_gap_in_the_audio_becomes_silence(tmp_path, output):
    whole = make(tmp_path / "whole.mkv", card(25), sounds=[Audio("pcm_s16le", click=0.9)])
    with av.open(whole) as source, av.open(tmp_path / "in.mkv", "w") as gapped:
        copies = [gapped.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and not (packet.stream.type == "audio" and 200 < packet.pts < 600):
                packet.stream = copies[packet.stream.index]
                gapped.mux(packet)
    played = copied(tmp_path / "in.mkv", output)
    assert played.sounds[0]["clicks"] == pytest.approx([0.9], abs=0.003)


def test_packets_shorter_than_matroskas_millisecond_are_all_copied(tmp_path):
    source = make(tmp_path / "in.mkv", card(25), sounds=[Audio("pcm_s16le", samples_per_packet=40)])
    assert copied(source, "out.mkv").sounds[0]["seconds"] == 1


def test_subtitles_that_overlap_share_a_cue_in_mp4(tmp_path):
    cues = [(0.2, 1.5, "sign"), (0.5, 0.9, "speech"), (1.6, 1.9, "later")]
    played = copied(make(tmp_path / "in.mkv", card(50), cues=cues), "out.mp4")
    shared = [(0.2, 0.5, "sign"), (0.5, 0.9, "sign\nspeech"), (0.9, 1.5, "sign")]
    assert played.cues == [*shared, cues[2]]
