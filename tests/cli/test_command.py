import random
import re
import subprocess
import time
import wave
from functools import partial

import numpy as np
import pytest
from footage import Audio, card, command, counters, make, play, scene
from PIL import Image

from damvsr.cli.main import main


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ([], (128, 96)),
        (["--scale", "1"], (64, 48)),
        (["--scale", "3/2"], (96, 72)),
        (["--scale", "2.5"], (160, 120)),
        (["--scale", "8"], (512, 384)),
        (["--height", "180"], (240, 180)),
        (["--width", "200"], (200, 150)),
        (["--width", "200", "--height", "120"], (160, 120)),
        (["--strength", "0,5"], (128, 96)),
    ],
)
def test_upscale(tmp_path, options, size):
    source = make(tmp_path / "Été 50%d: 東京.MP4", card(), sounds=[Audio(seconds=0.24)])
    assert run("upscale", source, tmp_path / "new" / "100% été.mp4", *options) == 0
    played = play(tmp_path / "new" / "100% été.mp4")
    assert (played.video["size"], counters(played.frames)) == (size, list(range(6)))
    assert played.sounds == play(source).sounds


def test_the_device_is_named_once(tmp_path, capsys):
    assert (
        run("upscale", make(tmp_path / "in.mp4", card()), tmp_path / "o.mp4", "--device", "cpu")
        == 0
    )
    assert capsys.readouterr().err.count("Running on the CPU.") == 1


def test_a_trial_range_as_frames(tmp_path):
    source = make(tmp_path / "in.mp4", card(11))
    assert (
        run(
            "upscale",
            source,
            tmp_path / "out" / "%05d.png",
            "--start",
            "0:00.2",
            "--duration",
            "0.12",
        )
        == 0
    )
    assert counters(
        np.array(Image.open(path)) for path in sorted((tmp_path / "out").iterdir())
    ) == [5, 6, 7]


@pytest.fixture
def bad(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = make(
        tmp_path / "good.mp4", scene(9), muxer_options={"movflags": "faststart"}
    ).read_bytes()
    (tmp_path / "truncated.mp4").write_bytes(whole[:200])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Some words.\n" * 200)
    (tmp_path / "nothing").mkdir()
    with wave.open("audio.wav", "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(8000))
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.mp4 out.mp4", "'missing.mp4': no such file"),
        ("empty.mp4 out.mp4", "'empty.mp4': the file is empty"),
        ("truncated.mp4 out.mp4", "'truncated.mp4': the file is truncated"),
        ("audio.wav out.mp4", "'audio.wav': it holds audio but no video"),
        ("notes.txt out.mp4", "'notes.txt': it is not a video"),
        ("nothing out.mp4", "holds no images"),
        ("nothing results", "holds no videos"),
        ("good.mp4 out.mp4 --model missing.pth", "'missing.pth': no such file"),
        ("good.mp4 out.mp4 --model notes.txt", "'notes.txt': it is a text file"),
        ("good.mp4 notes.txt/out.mp4", "Cannot write 'notes.txt.out.mp4'"),
        (f"good.mp4 {'long' * 80}.mp4", "Cannot write"),
        (f"good.mp4 out.mp4 --model {'long' * 80}.pth", "file name too long"),
        ("good.mp4 out.xyz", "must end in one of .mp4"),
        ("good.mp4 out.png", "needs a place for the number"),
        ("good.mp4 empty.mp4", "exists already"),
        ("good.mp4 good.mp4 --overwrite", "change the input"),
        ("good.mp4 out.mp4 --scale 9", "between 1 and 8"),
        ("good.mp4 out.mp4 --start 5", "no frames in the range"),
        ("good.mp4 out.mp4 --device toaster", "'toaster'"),
        ("good.mp4 out.webm --codec h264", "cannot hold h264"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(bad, capfd, arguments, cause):
    def listing():
        return {path: path.stat().st_size for path in bad.rglob("*") if path.is_file()}

    before = listing()
    assert run("upscale", *arguments.split()) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert re.search(cause, line)
    assert listing() == before


def test_a_folder_goes_on_past_a_bad_file_and_skips_what_is_done(tmp_path, capsys):
    for name in ("a.mp4", "a.avi", "c.ts"):
        make(tmp_path / "in" / name, card(3))
    (tmp_path / "in" / "b.mov").touch()
    assert run("upscale", tmp_path / "in", tmp_path / "out") == 1
    assert "1 of 4 videos failed: 'b.mov'." in capsys.readouterr().err
    stamps = {path.name: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("*.mp4")}
    assert sorted(stamps) == ["a.avi.mp4", "a.mp4", "c.mp4"]
    make(tmp_path / "in" / "b.mov", card(3))
    assert run("upscale", tmp_path / "in", tmp_path / "out") == 0
    assert all(
        (tmp_path / "out" / name).stat().st_mtime_ns == stamp for name, stamp in stamps.items()
    )
    assert len(play(tmp_path / "out" / "b.mov").frames) == 3


def test_a_folders_trial_results_are_not_taken_for_finished_ones(tmp_path):
    make(tmp_path / "in" / "a.mp4", card())
    job = "upscale", tmp_path / "in", tmp_path / "out"
    assert run(*job, "--duration", "0.08") == 0
    assert run(*job) == 1
    assert run(*job, "--overwrite") == 0
    assert len(play(tmp_path / "out" / "a.mp4").frames) == 6


def test_compare(tmp_path):
    small, large = (
        make(tmp_path / "a.mp4", card(), sounds=[Audio()]),
        make(tmp_path / "b.mp4", card(6, 96, 128)),
    )
    assert (
        run(
            "compare",
            small,
            large,
            tmp_path / "c.mp4",
            "--layout",
            "side-by-side",
            "--profile",
            tmp_path / "p.png",
        )
        == 0
    )
    played = play(tmp_path / "c.mp4")
    assert (played.video["size"], len(played.frames), len(played.sounds)) == ((256, 96), 6, 1)
    profile = np.array(Image.open(tmp_path / "p.png"))
    assert np.abs(profile[:, [64, 192], 1] - (20 + 20 * np.arange(6))[:, None]).max() < 3


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """A source, and the bytes that an unbroken run makes of it."""
    folder = tmp_path_factory.mktemp("long")
    source = make(folder / "in.mp4", scene(1200, 16, 16), sounds=[Audio(seconds=48, click=47)])
    subprocess.run(**command(folder, "upscale", source, "whole.mp4"), check=True)
    return source, (folder / "whole.mp4").read_bytes()


def segments_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("damvsr-unfinished/*/*.segment")}


@pytest.mark.slow
def test_a_job_killed_ten_times_redoes_no_segment_and_ends_the_same(tmp_path, long_job):
    job, rng, kept = command(tmp_path, "upscale", long_job[0], "out.mp4"), random.Random(0), {}
    for wanted in (0, 0, 1, 1, 2, 2, 3, 3, 4, 4):
        with subprocess.Popen(**job) as process:
            while len(segments_in(tmp_path)) < wanted and process.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.3) if len(kept) < wanted else rng.uniform(0, 3))
            process.kill()
        if (tmp_path / "out.mp4").exists():  # a fast machine finished
            break
        assert segments_in(tmp_path).items() >= kept.items()
        kept = segments_in(tmp_path)
    else:
        assert b"Resuming at frame" in subprocess.run(**job, check=True, capture_output=True).stderr
    assert (tmp_path / "out.mp4").read_bytes() == long_job[1]


@pytest.mark.slow
def test_a_job_that_runs_out_of_room_says_so_and_ends_the_same(tmp_path, long_job):
    resource = pytest.importorskip("resource")
    job = command(tmp_path, "upscale", long_job[0], "out.mp4")
    for room, finished in ((2000, 0), (len(long_job[1]) * 3 // 4, 5)):
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        stopped = subprocess.run(**job, preexec_fn=limit, capture_output=True, text=True)
        assert stopped.stderr.endswith("Cannot write 'out.mp4': file too large.\n")
        assert (len(segments_in(tmp_path)), (tmp_path / "out.mp4").exists()) == (finished, False)
    subprocess.run(**job, check=True)
    assert (tmp_path / "out.mp4").read_bytes() == long_job[1]


def test_help_does_not_wait_for_pytorch(tmp_path):
    call = command(tmp_path, "upscale", "--help")
    call["args"][1:1] = ["-X", "importtime"]
    done = subprocess.run(**call, check=True, capture_output=True, text=True)
    assert "--scale" in done.stdout
    assert "torch" not in done.stderr
