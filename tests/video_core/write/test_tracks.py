"""Audio channels stay apart, and tracks may start, stop or change anywhere."""

import subprocess
from dataclasses import replace

import pytest
import torch
from footage import Audio, command, make, play, scene
from recordings import Tones, cues_in, joined, listen, record

from damvsr import DamvsrError, Video, read_video, write_video
from damvsr.video_core.media.tracks import Tracks


def copied(source, name, **range_):
    write_video(read_video(source, deinterlace="off", **range_), source.with_name(name))
    return source.with_name(name)


WHOLE = ("2.1", "3.1", "4.0", "quad", "4.1", "5.0", "5.1(side)", "6.1", "7.1", "7.0", "7.1.4")
REFUSED = {"mp4": ("7.0", "7.1.4"), "webm": ("2.1", "3.1", "4.0", "4.1", "7.0", "7.1.4")}


@pytest.mark.parametrize("kind", ["mp4", "mov", "mkv", "webm"])
@pytest.mark.parametrize("layout", WHOLE)
def test_every_channel_keeps_its_speaker_or_the_job_is_refused(tmp_path, layout, kind, caplog):
    caplog.set_level("INFO", "damvsr")
    source = record(tmp_path / "in.mov", 0.4, [tones := Tones("pcm_s16le", layout)])
    if layout in REFUSED.get(kind, ()):
        unrendered = replace(read_video(source), read=None)
        with pytest.raises(DamvsrError, match=r"cannot hold the audio channels.*\.mov or \.mkv"):
            write_video(unrendered, tmp_path / f"out.{kind}")
        assert list(tmp_path.iterdir()) == [source]
        return
    (heard,) = listen(copied(source, f"out.{kind}"))
    assert heard.at(0.1) == tones.expected
    if (layout, kind) == ("7.1.4", "mkv"):
        assert "only .mov would label them" in caplog.text
    elif (layout, kind) != ("4.0", "mkv"):  # it is what four channels with no labels are played as
        assert heard.layout.removesuffix("(side)") == layout.removesuffix("(side)") or (
            kind == "mkv" and heard.layout == f"{len(tones.expected)} channels"
        )


@pytest.mark.slow
def test_a_burst_after_silence_does_not_hang_the_aac_encoder(tmp_path):
    audio = Audio("pcm_f32le", seconds=2, click=1.9, rate=22050, layout="mono")
    source = make(tmp_path / "in.mov", scene(50, 16, 16), sounds=[audio])
    subprocess.run(**command(tmp_path, "upscale", source, "out.mp4"), check=True, timeout=120)
    assert play(tmp_path / "out.mp4").sounds[0]["clicks"] == pytest.approx([1.9], abs=0.005)


def test_pcm_whose_labels_matroska_would_lose_becomes_flac(tmp_path):
    (heard,) = listen(
        copied(record(tmp_path / "in.mov", 0.4, [Tones("pcm_s24le", "3.1")]), "o.mkv")
    )
    assert (heard.codec, heard.layout) == ("flac", "3.1")


@pytest.mark.parametrize("kind", ["mp4", "mov", "webm"])
@pytest.mark.parametrize("count", [3, 4, 6, 8])
def test_microphones_are_not_taken_for_surround_audio(tmp_path, count, kind):
    """An encoder keeps only the bass of what it takes for the LFE."""
    tones = Tones("pcm_s16le", f"{count} channels")
    (heard,) = listen(copied(record(tmp_path / "in.mkv", 0.4, [tones]), f"out.{kind}"))
    assert heard.at(0.1) == tones.expected


def test_surround_audio_with_no_labels_is_still_aac_in_mp4(tmp_path):
    source = record(tmp_path / "in.mkv", 0.4, [Tones("pcm_s16le", "5.1")])
    assert [(x.codec, x.layout) for x in listen(copied(source, "out.mp4"))] == [("aac", "5.1")]


@pytest.mark.parametrize("count", [3, 4, 9])
def test_a_waveform_of_any_channels_is_written(tmp_path, count):
    (heard,) = listen(record(tmp_path / "in.mov", 0.4, [Tones("pcm_f32le", f"{count} channels")]))
    tracks = Tracks.from_waveform(torch.from_numpy(heard.samples.T), 48000)
    write_video(
        replace(Video.from_batch(torch.zeros(10, 8, 8, 3)), tracks=tracks), tmp_path / "o.mkv"
    )
    assert listen(tmp_path / "o.mkv")[0].at(0.1) == heard.at(0.1)


def broadcast(tmp_path, *tracks_of_parts, clocks=(1, 2, 3), seconds=1, kind="ts", **options):
    parts = [
        record(tmp_path / f"{number}.{kind}", seconds, tracks, clock=clocks[number], **options)
        for number, tracks in enumerate(tracks_of_parts)
    ]
    return joined(tmp_path / f"in.{kind}", *parts)


@pytest.mark.parametrize("kind", ["mp4", "mkv", "webm"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Tones(), Tones(layout="5.1")),
        (Tones("ac3", "5.1(side)"), Tones("ac3")),
        (Tones(rate=32000), Tones()),
        (Tones("mp2"), Tones("mp2", rate=44100)),
        (Tones("mp2"), Tones("ac3", "5.1(side)")),
        (Tones("ac3"), Tones("aac")),
    ],
    ids=lambda tones: f"{tones.codec} {tones.layout} {tones.rate}",
)
def test_audio_that_changes_midway_keeps_its_channels_and_pitch(tmp_path, first, second, kind):
    (heard,) = listen(copied(broadcast(tmp_path, [first], [second]), f"out.{kind}"))
    count = max(len(first.expected), len(second.expected))
    for time, tones in ((0.4, first), (1.4, second)):
        assert heard.at(time) == (tones.expected + [[]] * count)[:count]
    assert heard.end == pytest.approx(2, abs=0.06)


def test_mono_after_stereo_plays_from_both_speakers(tmp_path):
    source = broadcast(tmp_path, [Tones()], [Tones(layout="mono")])
    assert listen(copied(source, "out.mp4"))[0].at(1.4) == [[300], [300]]


def test_a_range_and_a_waveform_have_the_channels_of_their_own_stretch(tmp_path):
    source = broadcast(tmp_path, [Tones()], [wide := Tones(layout="5.1")])
    assert listen(copied(source, "a.mp4", start=1, duration=0.8))[0].at(0.3) == wide.expected
    assert listen(copied(source, "b.mp4", duration=0.5))[0].at(0.2) == Tones().expected
    samples, rate = read_video(source).tracks.waveform()
    assert samples[:, rate * 3 // 2 :].abs().amax(1).min() > 0.1 and len(samples) == 6


def test_audio_that_starts_later_after_a_change_stays_in_sync(tmp_path):
    source = broadcast(tmp_path, [Tones(rate=32000)], [Tones(start=0.5)])
    (heard,) = listen(copied(source, "out.mkv"))
    assert (heard.at(1.35), heard.at(1.55)) == ([[], []], Tones().expected)


@pytest.mark.parametrize("clocks", [(1, 21), (1, 1), (500, 1), (1, 500)], ids=str)
def test_a_track_that_only_a_later_recording_has_is_in_its_place(tmp_path, clocks):
    main, extra = Tones("mp2", "mono", 32000), Tones("ac3")
    source = broadcast(tmp_path, [main], [main, extra], clocks=clocks, seconds=20, rate=5)
    first, second = listen(copied(source, "out.mkv"))
    assert (first.start, second.start, second.end) == pytest.approx((0, 20, 40), abs=0.06)
    assert second.at(21) == extra.expected


@pytest.mark.parametrize("kind", ["vob", "flv"])
def test_a_track_that_no_header_announces_is_found(tmp_path, kind):
    codec, tones = ("mpeg2video", "ac3") if kind == "vob" else ("flv", "aac")
    source = record(tmp_path / f"in.{kind}", 101, [Tones(tones, start=100)], rate=5, codec=codec)
    assert listen(copied(source, "out.mkv"))[0].start == pytest.approx(100, abs=0.05)


def test_audio_that_pauses_for_long_comes_back_in_sync(tmp_path):
    tones = Tones("aac", "mono", 16000, pause=(1, 13))
    (heard,) = listen(copied(record(tmp_path / "in.ts", 14, [tones], clock=1), "out.mp4"))
    assert (heard.at(12.8), heard.at(13.2)) == ([[]], tones.expected)


def test_dvd_subtitles_keep_their_times_and_say_what_size_they_were_placed_in(tmp_path):
    source = broadcast(tmp_path, [], [], clocks=(1, 1), seconds=15, kind="vob", rate=25, cues=[12])
    times, header = cues_in(copied(source, "out.mkv"))
    assert times == pytest.approx([12, 27], abs=0.05)
    assert header == b"size: 32x24\n"


def test_tracks_are_never_taken_from_a_file_that_replaced_the_source(tmp_path):
    video = read_video(record(tmp_path / "in.mp4", 0.4, [Tones()])).computed()
    record(tmp_path / "in.mp4", 0.8, [Tones()])
    with pytest.raises(DamvsrError, match="changed after it was opened"):
        write_video(video, tmp_path / "out.mp4")
