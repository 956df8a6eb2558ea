"""A folder job accounts for every file in it."""

import json
import os
import shutil
import subprocess

import pytest
from footage import card, command, make, play
from PIL import Image

from damvsr import DamvsrError, Host
from damvsr.cli.main import main
from damvsr.video_core.runtime.files import stamp_of
from damvsr.video_core.write.batch import convert_folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return tmp_path


def clip(path, frames=2, kind=".mp4"):
    made = make(path.with_name(f"made{kind}"), card(frames, 16, 16))
    return made.rename(path)


def upscale(*options, output="out"):
    return main(["upscale", "in", output, *options])


def results(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): len(play(path).frames) for path in files}


def copy_all(here, convert=lambda video: None):
    """A folder job that only copies. Returns the names of the videos that it made."""
    made = []

    def copy(video, result, _):
        convert(video)
        made.append(video.name)
        shutil.copyfile(video, result)

    convert_folder(here / "in", here / "out", copy, "settings", Host())
    return made


def test_every_file_is_made_or_named(here, capsys):
    source = here / "in"
    clip(source / "tape.odd", 3, ".mkv")
    clip(source / "1999" / "may" / "no extension", 4, ".avi")
    clip(source / ".hidden.mp4")
    (source / "1999" / "notes.txt").write_text("Some words.\n" * 200)
    for name in ("cover.jpg", "scan.pcx"):
        Image.new("RGB", (16, 16)).save(source / name)
    (source / "1999" / "loop").symlink_to(source, target_is_directory=True)
    (source / "gone.mp4").symlink_to("nowhere")
    assert upscale(output="in/results") == 1
    assert results(source / "results") == {"tape.mp4": 3, "1999/may/no extension.mp4": 4}
    log = capsys.readouterr().err
    for name in (".hidden.mp4", "1999/notes.txt", "cover.jpg", "scan.pcx", "1999/loop"):
        assert f"Skipped '{name}'" in log
    assert "1 of 3 videos failed: 'gone.mp4'." in log
    (source / "gone.mp4").unlink()
    assert upscale(output="in/results") == 0
    assert capsys.readouterr().err.count("done already") == 2


def test_results_never_collide(here):
    names = ("a.avi", "a.mp4", "a.avi.mp4", "a.ts", "b.avi", "b.mp4/c.mp4")
    for frames, name in enumerate(names, 1):
        clip(here / "in" / name, frames)
    assert upscale("--overwrite") == 0
    assert results(here / "out") == {
        **{"a.avi.2.mp4": 1, "a.mp4": 2, "a.avi.mp4": 3, "a.ts.mp4": 4},
        **{"b.avi.mp4": 5, "b.mp4/c.mp4": 6},
    }


def test_a_video_that_is_added_later_takes_no_other_videos_result(here):
    clip(here / "in" / "a.avi", 1)
    copy_all(here)
    clip(here / "in" / "a.mp4", 2)
    assert copy_all(here) == ["a.mp4"]
    assert results(here / "out") == {"a.mp4": 1, "a.2.mp4": 2}


def test_a_result_never_replaces_another_input(here, capsys):
    precious = clip(here / "out" / "b.mp4", 5).read_bytes()
    (here / "in" / "a.mp4").symlink_to(here / "out" / "b.mp4")
    clip(here / "in" / "b.mp4")
    assert upscale("--overwrite") == 1
    assert "would change the input" in capsys.readouterr().err
    assert (here / "out" / "b.mp4").read_bytes() == precious


def test_done_means_that_the_result_is_still_the_one_made(here):
    for name in "abc":
        clip(here / "in" / f"{name}.mp4")
    copy_all(here)
    emptied, spoilt, touched = sorted((here / "out").glob("*.mp4"))
    emptied.write_bytes(b"")
    status = spoilt.stat()
    spoilt.write_bytes(spoilt.read_bytes()[::-1])
    if os.name != "nt":  # where only its size and date show that a file has changed
        os.utime(spoilt, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.utime(touched, (1e9, 1e9))
    assert copy_all(here) == ["a.mp4", "b.mp4"]


def test_a_record_of_version_0_3_still_counts(here):
    sources = {"a.mp4": "a.avi", "b.mp4": "b.mp4", "c.mp4": "c.mp4"}
    record = {}
    for frames, (result, name) in enumerate(sources.items(), 1):
        record[result] = f"{stamp_of(clip(here / 'in' / name, frames))} settings"
        clip(here / "out" / result)
    (here / "out" / "c.mp4").write_bytes(b"")
    (here / "out" / ".damvsr-done.json").write_text(json.dumps(record))
    clip(here / "in" / "a.odd", 5)
    assert copy_all(here) == ["a.odd", "c.mp4"]
    assert copy_all(here) == []


@pytest.mark.parametrize(
    "error",
    [MemoryError(), RuntimeError("can't allocate memory"), RuntimeError("can't start new thread")],
    ids=repr,
)
def test_running_out_of_memory_ends_only_that_video(here, error):
    def fail_on_a(video):
        if video.stem == "a":
            raise error

    for name in "ab":
        clip(here / "in" / f"{name}.mp4")
    with pytest.raises(DamvsrError, match=r"1 of 2 videos failed: 'a\.mp4'"):
        copy_all(here, fail_on_a)
    assert results(here / "out") == {"b.mp4": 2}


@pytest.mark.slow
def test_a_video_that_got_the_process_killed_goes_last(here):
    for name in "ab":
        clip(here / "in" / f"{name}.mp4")
    call = command(here)
    call["args"][1:] = [
        "-c",
        "import os, pathlib, damvsr.video_core.write.batch as f;"
        "f.convert_folder(*map(pathlib.Path, ('in', 'out')), lambda *_: os._exit(9), '', f.Host())",
    ]
    assert subprocess.run(**call).returncode == 9
    assert copy_all(here) == ["b.mp4", "a.mp4"]
