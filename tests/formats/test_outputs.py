"""Jobs that were interrupted on 0.4.0 resume, and its PNG frames are recognized."""

import json
import shutil

import av
import numpy as np
import pytest
from footage import play
from formats.stored_jobs import DATA, SOURCES, run_upscale_command, write_png_frames
from PIL import Image

from damvsr.cli.terminal import Terminal


@pytest.fixture(autouse=True)
def recorded_libavcodec_version(monkeypatch):
    """It is part of the segment key. test_segments.py tests jobs of another FFmpeg."""
    version = tuple(json.loads((DATA / "interrupted" / "libavcodec.json").read_text()))
    monkeypatch.setitem(av.library_versions, "libavcodec", version)


def test_an_interrupted_upscale_reuses_its_segment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(DATA)
    output_directory = shutil.copytree(DATA / "interrupted" / "mp4", tmp_path / "resumed")
    assert run_upscale_command(SOURCES / "long.mp4", output_directory / "out.mp4") == 0
    assert "Resuming at frame 240 of 250." in capsys.readouterr().err
    assert [path.name for path in output_directory.iterdir()] == ["out.mp4"]
    assert run_upscale_command(SOURCES / "long.mp4", tmp_path / "out.mp4") == 0
    actual, expected = (
        np.float32(play(x / "out.mp4").frames) for x in (output_directory, tmp_path)
    )
    assert actual.shape == expected.shape == (250, 32, 32, 3)
    assert np.abs(actual - expected).mean() < 2


def test_interrupted_png_frames_reuse_their_segment(tmp_path, capsys):
    output_directory = shutil.copytree(DATA / "interrupted" / "png", tmp_path / "resumed")
    write_png_frames(output_directory, host=Terminal("cpu"))
    assert "Resuming at frame 2 of 4." in capsys.readouterr().err
    for name in (f"{index}.png" for index in range(4)):
        assert np.array_equal(
            Image.open(output_directory / name), Image.open(DATA / "frames" / name)
        )


def test_signed_png_frames_are_removed_when_a_shorter_result_overwrites_them(tmp_path):
    output_directory = shutil.copytree(DATA / "frames", tmp_path / "frames")
    write_png_frames(output_directory, 2, overwrite=True)
    assert sorted(path.name for path in output_directory.iterdir()) == ["0.png", "1.png"]
