"""Since Python 3.14 `Path.exists`, `is_file` and `is_dir` return False for every OSError."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from footage import make, scene
from PIL import Image

from damvsr import DamvsrError, Video, write_video
from damvsr.video_core.data.datasets import sequences_in
from damvsr.video_core.media.images import save_still
from damvsr.video_core.runtime.listing import numbered_images
from damvsr.video_core.write.batch_contents import Contents
from damvsr.video_core.write.write import check_destination

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX errors and modes")

LONG_NAME = "n" * 300
NOBODY_UID = 65534


@contextmanager
def deny_search(directory):
    """`directory` can be listed, but `stat` on its entries fails. Root bypasses modes."""
    original_uid = os.geteuid()
    directory.chmod(0o444)
    os.seteuid(original_uid or NOBODY_UID)
    try:
        yield
    finally:
        os.seteuid(original_uid)
        directory.chmod(0o755)


@pytest.fixture
def locked_directory(tmp_path, monkeypatch):
    """A relative path, since another user cannot search the parents of `tmp_path`."""
    make(tmp_path / "locked" / "nested" / "a.mp4", scene(2))
    Image.new("RGB", (8, 8)).save(tmp_path / "locked" / "1.png")
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return Path("locked")


@pytest.mark.parametrize(
    "name",
    ["{}.mp4", "new/{}.mp4", "new/{}/out.mp4", "{}/%d.png", "new/{}%d.png", "new/{:.200}%99d.png"],
)
def test_an_overlong_output_name_is_refused_before_rendering(tmp_path, name):
    video = Video.from_batch(scene(2)).mapped(lambda frame: pytest.fail("rendered"), "failing")
    with pytest.raises(DamvsrError, match=r"Cannot write .* file name too long"):
        write_video(video, tmp_path / name.format(LONG_NAME))
    assert not list(tmp_path.iterdir())


def test_a_name_of_the_maximum_length_is_written(tmp_path):
    stem = "n" * (os.pathconf(tmp_path, "PC_NAME_MAX") - len(".mp4"))
    write_video(Video.from_batch(scene(2)), tmp_path / f"{stem}.mp4")
    save_still(torch.zeros(8, 8, 3), tmp_path / f"{stem}.png")
    assert {path.name for path in tmp_path.iterdir()} == {f"{stem}.mp4", f"{stem}.png"}


@pytest.mark.parametrize("list_entries", [numbered_images, sequences_in])
def test_an_unsearchable_directory_is_not_reported_as_empty(locked_directory, list_entries):
    with deny_search(locked_directory), pytest.raises(DamvsrError, match="permission denied"):
        list_entries(locked_directory)


def test_a_batch_reports_an_unsearchable_subdirectory_as_a_failure(locked_directory):
    with deny_search(locked_directory):
        contents = Contents(locked_directory, Path("results"))
    assert "permission denied" in contents.unreadable[locked_directory / "nested"]


def test_an_output_in_an_unsearchable_directory_is_refused(locked_directory):
    with deny_search(locked_directory), pytest.raises(DamvsrError, match="permission denied"):
        check_destination(locked_directory / "out.mp4", [], overwrite=False)
