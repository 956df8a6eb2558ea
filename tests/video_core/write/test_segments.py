"""Stopping, resuming, and what is left on the disk."""

import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from footage import card, command, make, play, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from damvsr import DamvsrError, Encoding, Host, Video, read_video, write_video
from damvsr.video_core.runtime.threads import Worker
from damvsr.video_core.write.encoder import Encoder
from damvsr.video_core.write.frame_files import FramePattern

pytestmark = pytest.mark.slow


class Stopping(Host):
    def __init__(self, at=None, then=KeyboardInterrupt):
        super().__init__()
        self.at, self.then, self.first = at, then, None

    def begin(self, stage, total, done=0):
        self.first = done

    def reach(self, done):
        if done == self.at:
            raise self.then


def job(seed=0):
    return replace(Video.from_batch(scene(90, seed=seed)), segment_length=10)


def stop(video, path, **settings):
    with pytest.raises(KeyboardInterrupt):
        write_video(video, path, host=Stopping(70), **settings)
    assert not path.exists()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def short_job():
    return replace(Video.from_batch(scene(40, 16, 64)), segment_length=5)


def stop_short_job(path, encoding=None):
    path.parent.mkdir(exist_ok=True)
    with pytest.raises(KeyboardInterrupt):
        write_video(short_job(), path, encoding, host=Stopping(40))
    return sorted(path.parent.rglob("*.segment"))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("out.mp4", "h264"), ("out.mp4", "hevc"), ("out.mov", "prores"), ("out.mkv", "ffv1")),
        *(("out.mkv", "av1"), ("out.webm", "vp9")),
        *(("out.gif", None), ("out.webp", None), ("%d.png", None)),
    ],
)
def test_a_stopped_job_goes_on_to_the_same_bytes(tmp_path, name, codec):
    whole, resumed, encoding = tmp_path / "whole", tmp_path / "resumed", Encoding(codec)
    write_video(short_job(), whole / name, encoding)
    stop_short_job(resumed / name, encoding)
    write_video(short_job(), resumed / name, encoding, host=(host := Stopping()))
    assert host.first >= 15
    assert contents(resumed) == contents(whole)


def stop_job_on_pyav_18(path, encoding, monkeypatch, **encoder_options):
    """`encoder_options` alter the segments but not the key, as another build of an encoder may."""
    write_segment = Encoder.segment

    def write_altered_segment(encoder, *arguments):
        options = dict(encoder.options) | encoder_options
        return write_segment(replace(encoder, options=tuple(options.items())), *arguments)

    with monkeypatch.context() as patch:
        patch.setitem(av.library_versions, "libavcodec", (62, 28, 103))
        patch.setattr(Encoder, "segment", write_altered_segment)
        return stop_short_job(path, encoding)


@pytest.mark.parametrize(
    ("codec", "encoder_options", "is_resumed"),
    [
        *((codec, {}, True) for codec in ("h264", "hevc", "av1", "vp9", "prores", "ffv1")),
        ("hevc", {"x265-params": "log-level=none:open-gop=0:psy-rd=1"}, True),  # only the SEI
        ("hevc", {"x265-params": "log-level=none:open-gop=0:signhide=0"}, False),  # the PPS
        ("h264", {"coder": "cavlc"}, False),
        ("ffv1", {"coder": "range_tab"}, False),
    ],
)
def test_a_job_of_another_ffmpeg_resumes_if_its_parameter_sets_are_the_same(
    tmp_path, monkeypatch, codec, encoder_options, is_resumed
):
    path, encoding = tmp_path / "out.mkv", Encoding(codec)
    stop_job_on_pyav_18(path, encoding, monkeypatch, **encoder_options)
    write_video(short_job(), path, encoding, host=(host := Stopping()))
    assert (host.first > 0) == is_resumed
    write_video(short_job(), expected_path := tmp_path / "expected.mkv", encoding)
    actual, expected = (np.float32(play(each).frames) for each in (path, expected_path))
    assert actual.shape == expected.shape and np.abs(actual - expected).mean() < 2


def test_a_job_of_another_ffmpeg_restarts_if_its_first_segment_is_damaged(tmp_path, monkeypatch):
    stop_job_on_pyav_18(path := tmp_path / "out.mp4", None, monkeypatch)[0].write_bytes(b"")
    write_video(short_job(), path, host=(host := Stopping()))
    assert host.first == 0 and len(play(path).frames) == 40


def test_frames_appear_only_when_all_are_there(tmp_path):
    stop(job(), tmp_path / "frames" / "%03d.png")
    assert not (tmp_path / "frames").exists()
    write_video(job(), tmp_path / "frames" / "%03d.png", host=(host := Stopping()))
    assert host.first >= 40
    assert len(list((tmp_path / "frames").iterdir())) == 90


@pytest.mark.parametrize(
    ("video", "encoding"), [(job(1), None), (job(), Encoding(quality="draft"))]
)
def test_other_frames_or_settings_never_reuse_segments(tmp_path, video, encoding):
    stop(job(), tmp_path / "out.mp4")
    write_video(video, tmp_path / "out.mp4", encoding, host=(host := Stopping()))
    assert host.first == 0


def test_a_file_changed_under_the_same_name_size_and_date_is_another_job(tmp_path):
    def fingerprint(seed):
        path = make(tmp_path / "in.avi", scene(3, seed=seed), "rawvideo")
        os.utime(path, (0, 0))
        return read_video(path).fingerprint()

    assert fingerprint(0) == fingerprint(0) != fingerprint(1)


def test_a_file_replaced_after_opening_is_refused(tmp_path):
    video = read_video(make(tmp_path / "in.mp4", scene(3)))
    make(tmp_path / "in.mp4", scene(3, seed=1))
    with pytest.raises(DamvsrError, match="changed after it was opened"):
        write_video(video, tmp_path / "out.mp4")


DAMAGE = {
    "emptied": lambda data, other: b"",
    "cut short": lambda data, other: data[: len(data) * 9 // 10],
    "one bit": lambda data, other: data[:-400] + bytes([data[-400] ^ 1]) + data[-399:],
    "zeros": lambda data, other: data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :],
    "another segment": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["out.mp4", "%d.png"])
def test_a_damaged_segment_is_made_again(tmp_path, name, damage, caplog):
    write_video(short_job(), tmp_path / "whole" / name)
    other, segment, *_ = stop_short_job(tmp_path / "resumed" / name)
    segment.write_bytes(DAMAGE[damage](segment.read_bytes(), other.read_bytes()))
    caplog.set_level("INFO", "damvsr")
    write_video(short_job(), tmp_path / "resumed" / name)
    assert caplog.text.count("is damaged") == 1
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


class Meddling(Host):
    """Does something once, when the last frame is on its way to the encoder."""

    def __init__(self, action):
        super().__init__()
        self.action, self.total = action, None

    def begin(self, stage, total, done=0):
        self.total = total

    def reach(self, done):
        if done == self.total and self.action:
            self.action, _ = None, self.action()


def test_a_segment_that_is_damaged_while_the_job_runs_is_made_again(tmp_path):
    write_video(short_job(), tmp_path / "whole" / "out.mp4")
    host = Meddling(lambda: min(tmp_path.rglob("*.segment")).write_bytes(b"junk"))
    write_video(short_job(), tmp_path / "hurt" / "out.mp4", host=host)
    assert contents(tmp_path / "hurt") == contents(tmp_path / "whole")


def test_deleting_the_unfinished_folder_costs_only_its_work(tmp_path):
    write_video(short_job(), tmp_path / "whole" / "out.mp4")
    folder = tmp_path / "hurt"
    host = Meddling(lambda: (folder / "damvsr-unfinished").rename(tmp_path / "bin"))
    with pytest.raises(DamvsrError, match="Cannot write"):
        write_video(short_job(), folder / "out.mp4", host=host)
    assert not contents(folder)
    write_video(short_job(), folder / "out.mp4")
    assert contents(folder) == contents(tmp_path / "whole")


@pytest.mark.skipif(os.name == "nt", reason="its ctime is when the file was made")
@pytest.mark.parametrize("source", ["in.avi", "frames/39.png"])
def test_a_source_that_changes_during_the_job_stops_it(tmp_path, source):
    def change_but_keep_size_and_date():
        data, status = (path := tmp_path / source).read_bytes(), path.stat()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    make(tmp_path / "in.avi", card(40, 16, 16), "rawvideo")
    write_video(short_job(), tmp_path / "frames" / "%d.png")
    video = read_video(tmp_path / source.split("/")[0])
    with pytest.raises(DamvsrError, match="changed while the job ran"):
        write_video(video, tmp_path / "out.gif", host=Meddling(change_but_keep_size_and_date))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frames", "in.avi"]


def test_a_result_may_lie_among_its_sources_frames(tmp_path):
    write_video(short_job(), tmp_path / "%d.png")
    write_video(read_video(tmp_path), tmp_path / "out.mp4")
    assert len(play(tmp_path / "out.mp4").frames) == 40


@pytest.mark.parametrize("name", ["out.mp4", "%d.png"])
def test_two_jobs_cannot_write_one_output(tmp_path, name):
    def rival():
        with pytest.raises(DamvsrError, match="Another process is writing '"):
            write_video(Video.from_batch(scene(2)), tmp_path / name, overwrite=True)

    write_video(short_job(), tmp_path / name, overwrite=True, host=(host := Meddling(rival)))
    assert host.action is None and not (tmp_path / "damvsr-unfinished").exists()


@pytest.mark.parametrize(("name", "file"), [("out.mp4", "out.mp4"), ("%d.png", "7.png")])
def test_a_file_that_appears_during_the_job_is_not_replaced(tmp_path, name, file):
    host = Meddling(lambda: (tmp_path / file).write_text("precious"))
    with pytest.raises(DamvsrError, match="Something else wrote"):
        write_video(short_job(), tmp_path / name, overwrite=True, host=host)
    assert (tmp_path / file).read_text() == "precious"
    write_video(short_job(), tmp_path / name, overwrite=True, host=(again := Stopping()))
    assert again.first == 40


@pytest.mark.parametrize(("name", "file"), [("out.mp4", "out.mp4"), ("%d.png", "0.png")])
def test_a_replaced_file_keeps_its_permissions_but_not_its_date(tmp_path, name, file):
    (old := tmp_path / file).touch()
    old.chmod(0o640)
    mode = old.stat().st_mode
    os.utime(old, (1e9, 1e9))
    write_video(Video.from_batch(scene(1)), tmp_path / name, overwrite=True)
    assert old.stat().st_mode == mode and old.stat().st_size and old.stat().st_mtime > 1e9


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("picked", [0, 3], ids=["replaced", "removed"])
def test_frames_that_the_input_links_to_are_never_touched(tmp_path, link, picked):
    write_video(Video.from_batch(scene(4)), tmp_path / "frames" / "%d.png")
    (tmp_path / "picks").mkdir()
    link(tmp_path / "picks" / "0.png", tmp_path / "frames" / f"{picked}.png")
    before = contents(tmp_path / "frames")
    with pytest.raises(DamvsrError, match="change the input"):
        write_video(read_video(tmp_path / "picks"), tmp_path / "frames" / "%d.png", overwrite=True)
    assert contents(tmp_path / "frames") == before


def test_overwriting_frames_removes_only_untouched_ones_of_an_earlier_result(tmp_path, caplog):
    write_video(Video.from_batch(scene(4)), tmp_path / "%d.png")
    (tmp_path / "20240101.png").write_bytes((tmp_path / "0.png").read_bytes())
    with Image.open(tmp_path / "3.png") as frame:
        notes = PngInfo()
        notes.add_text("Software", frame.text["Software"])
        frame.rotate(180).save(tmp_path / "3.png", pnginfo=notes)
    caplog.set_level("INFO", "damvsr")
    write_video(Video.from_batch(scene(2)), tmp_path / "%d.png", overwrite=True)
    assert sorted(contents(tmp_path)) == ["0.png", "1.png", "20240101.png", "3.png"]
    assert "2 numbered images" in caplog.text


def test_pictures_whose_numbers_are_not_reached_need_no_overwriting(tmp_path):
    (tmp_path / "2.png").write_text("precious")
    with pytest.raises(DamvsrError, match=r"2\.png' exists already"):
        write_video(Video.from_batch(scene(3)), tmp_path / "%d.png")
    write_video(Video.from_batch(scene(2)), tmp_path / "%d.png")
    assert (tmp_path / "2.png").read_text() == "precious"


def test_frames_staged_by_a_stopped_job_do_not_turn_up_under_its_names(tmp_path):
    with pytest.raises(DamvsrError, match="exists already"):
        host = Meddling(lambda: (tmp_path / "a0.png").write_text("precious"))
        write_video(short_job(), tmp_path / "a%d.png", host=host)
    write_video(short_job(), tmp_path / "b%d.png")
    assert [path.read_text() for path in tmp_path.glob("a*")] == ["precious"]


@pytest.mark.parametrize("size", [(6, 6), (8, 8), (2, 200)])
def test_frames_too_small_for_av1_are_refused(tmp_path, size):
    with pytest.raises(DamvsrError, match="av1 cannot encode frames as small"):
        write_video(Video.from_batch(scene(1, *size)), tmp_path / "out.mkv", Encoding("av1"))


def test_the_same_job_cannot_run_twice_at_once(tmp_path):
    class Rival(Host):
        def begin(self, stage, total, done=0):
            with pytest.raises(DamvsrError, match="Another process"):
                write_video(job(), tmp_path / "second.mp4")

    write_video(job(), tmp_path / "first.mp4", host=Rival())
    assert [path.name for path in tmp_path.iterdir()] == ["first.mp4"]


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_job_resumes_whether_or_not_its_host_hid_it(tmp_path, monkeypatch, is_hidden):
    write_video(short_job(), tmp_path / "whole" / "out.mp4")
    monkeypatch.setattr(Stopping, "hides_unfinished_jobs", is_hidden)
    segments = stop_short_job(output := tmp_path / "resumed" / "out.mp4")
    assert {path.parent.name.startswith(".") for path in segments} == {is_hidden}
    monkeypatch.setattr(Stopping, "hides_unfinished_jobs", not is_hidden)
    write_video(short_job(), output, host=(host := Stopping()))
    assert host.first >= 15 and contents(output.parent) == contents(tmp_path / "whole")


@pytest.mark.parametrize("is_hidden", [False, True])
def test_only_jobs_abandoned_for_a_month_are_forgotten(tmp_path, monkeypatch, is_hidden):
    monkeypatch.setattr(Stopping, "hides_unfinished_jobs", is_hidden)
    stop(job(1), tmp_path / "old.mp4")
    (old,) = (tmp_path / "damvsr-unfinished").iterdir()
    stop(job(2), tmp_path / "recent.mp4")
    os.utime(old, (0, time.time() - 31 * 24 * 3600))
    write_video(job(), tmp_path / "out.mp4")
    assert not old.exists()
    assert len(list((tmp_path / "damvsr-unfinished").iterdir())) == 1


def test_an_output_is_replaced_only_when_asked_and_the_input_never(tmp_path):
    source = make(tmp_path / "in.mp4", card())
    (tmp_path / "link.mp4").symlink_to(source)
    (tmp_path / "out.mp4").write_text("precious")
    with pytest.raises(DamvsrError, match="exists already"):
        write_video(read_video(source), tmp_path / "out.mp4")
    assert (tmp_path / "out.mp4").read_text() == "precious"
    for name in ("in.mp4", "link.mp4"):
        with pytest.raises(DamvsrError, match="change the input"):
            write_video(read_video(source), tmp_path / name, overwrite=True)
    write_video(read_video(source), tmp_path / "out.mp4", overwrite=True)
    assert len(play(tmp_path / "out.mp4").frames) == 6


def test_overwriting_frames_leaves_none_of_a_longer_run_and_all_other_files(tmp_path):
    write_video(Video.from_batch(scene(4)), tmp_path / "%02d.png")
    (tmp_path / "2024.jpg").touch()
    with pytest.raises(DamvsrError, match="change the input"):
        write_video(replace(Video.from_batch(scene(2)), origins=(tmp_path,)), tmp_path / "up%d.png")
    write_video(Video.from_batch(scene(2)), tmp_path / "%02d.png", overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00.png", "01.png", "2024.jpg"]


def test_the_time_and_disk_needed_are_told_early(tmp_path):
    class Listening(Stopping):
        def notify(self, message):
            raise KeyboardInterrupt(message)

    with pytest.raises(KeyboardInterrupt, match=r"About .* to go\. The result will be about .*B"):
        write_video(job(), tmp_path / "out.mp4", host=Listening())
    assert len(list(tmp_path.rglob("*.segment"))) < 5


names = st.text(st.characters(exclude_characters="/\\\0", exclude_categories=["Cs"]), max_size=8)


@given(names, st.integers(1, 9), st.integers(0, 10**6))
def test_a_frame_pattern_takes_other_text_literally(tmp_path_factory, prefix, digits, index):
    folder = tmp_path_factory.getbasetemp()
    pattern = FramePattern.parse(folder / f"{prefix}%0{digits}d.png")
    assert pattern.path(index) == folder / f"{prefix}{str(index).zfill(digits)}.png"


def test_h264_does_not_depend_on_what_the_heap_held(tmp_path):
    make(tmp_path / "in.mp4", scene(12, 180, 320))
    for filling in ("1", "170"):
        call = command(tmp_path, "compare", "in.mp4", "in.mp4", f"{filling}.mp4")
        call["env"]["MALLOC_PERTURB_"] = filling
        subprocess.run(**call, check=True)
    assert (tmp_path / "1.mp4").read_bytes() == (tmp_path / "170.mp4").read_bytes()


def test_a_frame_dropped_by_cancelling_leaves_its_segment_unfinished(tmp_path, monkeypatch):
    """While the queue is being emptied, the encoder's thread may still take a later frame."""
    submit = Worker.submit
    monkeypatch.setattr(
        Worker, "submit", lambda self, call: [] if call.args[0] == 13 else submit(self, call)
    )
    stop(job(), tmp_path / "out.mp4")
    assert [path.stem for path in tmp_path.rglob("*.segment")] == ["000000000"]
