import json
import os
import re
import shutil
import signal
import subprocess
import time
from functools import partial

import diffusers  # noqa: F401 (its import may log about ComfyUI's packages, so it precedes capture)
import numpy as np
import pytest
import tiny
import torch
from footage import Audio, as_bytes, command, make, play, scene
from PIL import Image, ImageCms
from tqdm import tqdm
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

from damvsr import read_picture
from damvsr.cli.main import main

pytestmark = pytest.mark.slow

LOSSLESS = {"codec": "ffv1", "pixels": "bgr0"}


@pytest.fixture
def run(models, tmp_path, monkeypatch, capsys):
    """Returns the exit status and the notices, without progress bars, which depend on timing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("damvsr.cli.terminal.tqdm", partial(tqdm, disable=True))

    def run(line):
        words = line.split()
        if words[0] in ("restore", "edit"):
            words += [*quick(models)]
        return main(words), re.sub("Running on .*\n", "", capsys.readouterr().err)

    return run


def quick(models, store="clips"):
    small = "--steps 2 --tile-size 64x64 --device cpu"
    return "--models", str(models), "--store", store, *small.split()


def test_restore_keeps_uneven_timing_and_audio(run, tmp_path):
    ticks = [0, 1, 2, 5, 6]
    source = make(tmp_path / "in.mp4", scene(5, 32, 18), ticks=ticks, sounds=[Audio(seconds=0.28)])
    assert run("restore in.mp4 out.mp4")[0] == 0
    played, original = play(tmp_path / "out.mp4"), play(source)
    assert played.video["size"] == (36, 64)
    assert played.times == pytest.approx(original.times) and played.sounds == original.sounds


def test_a_killed_job_goes_on_to_the_frames_of_an_unbroken_one(run, models, tmp_path):
    make(tmp_path / "in.mkv", scene(41, 16, 16), **LOSSLESS)
    line = "restore in.mkv {}.mkv --codec ffv1 --preset accelerated"
    words = [*line.format("killed").split(), *quick(models, "theirs")]
    with subprocess.Popen(**command(tmp_path, *words)) as job:
        while len(kept := list(tmp_path.glob(f"theirs/{'?' * 64}.clip"))) < 2:
            assert job.poll() is None
            time.sleep(0.02)
        os.kill(job.pid, signal.SIGKILL)
    files = [path.stat().st_ino for path in kept]
    assert not (tmp_path / "killed.mkv").exists()
    assert main(words) == 0 and [path.stat().st_ino for path in kept] == files
    assert run(line.format("whole"))[0] == 0
    assert np.array_equal(play(tmp_path / "killed.mkv").frames, play(tmp_path / "whole.mkv").frames)


def test_a_saved_keyframe_is_edited_and_followed_within_its_mask(run, tmp_path):
    frames = as_bytes(scene(5, 32, 32))
    make(tmp_path / "in.mkv", frames, **LOSSLESS)
    make(tmp_path / "depth.mp4", scene(5, 16, 16, seed=2))
    assert run("keyframes in.mkv frames --frames 2")[0] == 0
    assert np.array_equal(Image.open(tmp_path / "frames" / "00002.png"), frames[2])
    Image.fromarray(255 - frames[2]).resize((48, 48)).save(tmp_path / "edit.jpg")
    Image.fromarray(np.arange(32)[:, None].repeat(32, 1) < 16).save(tmp_path / "mask.png")
    for job in ("edit --depth depth.mp4 --rgb-strength 0.5", "propagate"):
        line = (
            f"{job} in.mkv out.mkv --keyframe 2=edit.jpg --mask mask.png --codec ffv1 --overwrite"
        )
        assert run(line) == (0, "")
        result = np.stack(play(tmp_path / "out.mkv").frames)
        assert np.array_equal(result[:, 16:], frames[:, 16:])
        assert (np.abs(result[:, :16].astype(int) - frames[:, :16]).mean((1, 2, 3)) > 10).all()


def test_keyframes_are_saved_at_the_spacing_given(run, tmp_path):
    make(tmp_path / "in.mp4", scene(5, 16, 16))
    assert run("keyframes in.mp4 frames --spacing 2")[0] == 0
    assert sorted(int(path.stem) for path in (tmp_path / "frames").iterdir()) == [0, 2, 4]


def test_edit_estimates_depth_and_shows_it(run, tmp_path):
    torch.manual_seed(0)
    backbone = {"model_type": "dinov2", "hidden_size": 16, "num_attention_heads": 2}
    backbone |= {
        "num_hidden_layers": 4,
        "out_indices": [1, 2, 3, 4],
        "reshape_hidden_states": False,
    }
    widths = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    config = DepthAnythingConfig(backbone_config=backbone, initializer_range=0.2, **widths)
    DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path / "estimator")
    processor = {"image_processor_type": "DPTImageProcessor", "size": {"height": 56, "width": 56}}
    (tmp_path / "estimator" / "preprocessor_config.json").write_text(json.dumps(processor))
    make(tmp_path / "in.mp4", frames := as_bytes(scene(3, 32, 48)))
    Image.fromarray(frames[0]).save(tmp_path / "edit.png")
    line = "edit in.mp4 out.mp4 --keyframe 0=edit.png --depth-model estimator --depth-preview d.mp4"
    assert run(line)[0] == 0
    depth = np.stack(play(tmp_path / "d.mp4").frames)
    assert depth.shape == (3, 32, 48, 3) and depth.min() < 10 and depth.max() > 240
    assert len(play(tmp_path / "out.mp4").frames) == 3


def test_propagate_runs_an_upscaler_by_name_on_a_folder_of_videos(run, models, tmp_path):
    for name in "ab":
        make(tmp_path / "in" / f"{name}.mp4", scene(3, 16, 24))
    assert run(f"propagate in out --upscaler realesrgan --scale 3 --models {models}")[0] == 0
    assert [play(path).video["size"] for path in (tmp_path / "out").glob("*.mp4")] == [(72, 48)] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("edit in.mp4 out.mp4 --keyframe 7=edit.png --depth in.mp4", "no frame 7: the video has 3"),
        ("edit in.mp4 out.mp4 --keyframe 0=edit.png", "run damvsr download depth-estimator"),
        ("edit in.mp4 out.mp4 --keyframe 0=edit.png --depth-model .", "not a depth model"),
        ("edit in.mp4 out.mp4 --keyframe 0=edit.png 0=edit.png", "given 2 pictures"),
        ("edit in.mp4 out.mp4 --keyframe 0=in.mp4", "Cannot read the picture"),
        ("restore in.mp4 out.mp4 --upscaler edit.png", "Cannot read the model"),
        ("restore in.mp4 out.mp4 --strength 0", "strength must be above 0"),
        ("restore in.mp4 in.mp4 --overwrite", "would change the input"),
        ("restore in.mp4 out.mp4 --preset accelerated --backward .", "no use of --backward"),
        ("restore in.mp4 out.mp4 --lora absent.pt", "no weights at 'absent.pt'"),
        ("edit in.mp4 out.mp4 --keyframe 0=edit.png --depth-preview out.mp4", "another name"),
        ("propagate in.mp4 out.mp4 --keyframe 0=edit.png --mask black.png", "mask is all black"),
        ("propagate in.mp4 out.mp4", "nothing to propagate"),
        (
            "propagate in.mp4 m.mp4 --keyframe 0=edit.png --mask m.mp4 --overwrite",
            "change the input",
        ),
        ("propagate . out --keyframe 0=edit.png", "belong to one video"),
        ("keyframes in.mp4 frames --frames 3", "no frame 3"),
        ("propagate in.mp4 out.mp4 --keyframe 0=edit.png --spacing 0", "frames apart, not 0"),
    ],
)
def test_mistakes_get_one_sentence(run, tmp_path, line, message):
    for name in ("in.mp4", "m.mp4"):
        make(tmp_path / name, scene(3, 16, 16))
    Image.fromarray(as_bytes(scene(1, 16, 16))[0]).save(tmp_path / "edit.png")
    Image.new("RGB", (16, 16)).save(tmp_path / "black.png")
    status, said = run(line)
    assert status == 1 and message in said and said.count("\n") == 1
    assert not (tmp_path / "out.mp4").exists()


@pytest.mark.parametrize("job", ["edit --depth in.mp4", "propagate", "restore --preset synthetic"])
@pytest.mark.parametrize("size", ["--height 36", "--width 64 --height 60"])
def test_a_large_video_can_be_worked_at_a_smaller_size(run, tmp_path, job, size):
    make(tmp_path / "in.mp4", frames := as_bytes(scene(2, 72, 128)))
    Image.fromarray(frames[0]).save(tmp_path / "edit.png")
    assert run(f"{job} in.mp4 out.mp4 --keyframe 0=edit.png {size}") == (0, "")
    assert play(tmp_path / "out.mp4").video["size"] == (64, 36)


def test_restore_needs_no_upscaler_when_every_keyframe_is_given(models, tmp_path, monkeypatch):
    shutil.copytree(models, tmp_path / "models", ignore=shutil.ignore_patterns("Real*"))
    monkeypatch.chdir(tmp_path)
    make(tmp_path / "in.mp4", scene(2, 16, 16))
    assert main(["keyframes", "in.mp4", "frames"]) == 0
    given = ["--keyframe", "0=frames/00000.png", "1=frames/00001.png"]
    assert main(["restore", "in.mp4", "out.mp4", *given, *quick("models")]) == 0


def test_missing_weights_are_all_named_and_none_is_fetched(tmp_path, capsys):
    assert main(["restore", "in.mp4", "out.mp4", "--models", str(tmp_path), "--device", "cpu"]) == 1
    assert "damvsr download svd controlnet backward realesrgan" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("job", "cost"), [("restore", 8.9), ("edit --keyframe 0=a.png", 12.6)])
def test_without_a_gpu_the_cost_is_stated_and_the_cpu_must_be_named(job, cost, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    command, *options = job.split()
    assert main([command, "in.mp4", "out.mp4", *options]) == 1
    said = capsys.readouterr().err
    assert f"hours ({cost} PFLOP" in said and "give --device cpu" in said


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    pixels = as_bytes(scene(1, 16, 24))[0]
    picture, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    picture.save(tmp_path / "profiled.png", icc_profile=profile)
    picture.convert("CMYK").save(tmp_path / "print.tif")
    picture.convert("RGBA").save(tmp_path / "opaque.png")
    for path in tmp_path.iterdir():
        assert np.abs(255 * read_picture(path)[..., :3].numpy() - pixels).max() < 1.5, path
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.allclose(255 * read_picture(tmp_path / "deep.png")[..., 1], pixels[..., 0])


@pytest.mark.parametrize("mask", ["mask.webp", "mask.png", "mask.gif"])
def test_an_animated_mask_is_followed_frame_by_frame(run, tmp_path, mask):
    frames = as_bytes(scene(1, 32, 32).expand(2, -1, -1, -1))
    make(tmp_path / "in.mkv", frames, **LOSSLESS)
    Image.fromarray(255 - frames[0]).save(tmp_path / "edit.png")
    white, black = (Image.new("RGB", (32, 32), name) for name in ("white", "black"))
    white.save(tmp_path / mask, save_all=True, append_images=[black], duration=40)
    assert run(f"propagate in.mkv out.mkv --keyframe 0=edit.png --mask {mask} --codec ffv1")[0] == 0
    assert np.array_equal(play(tmp_path / "out.mkv").frames, [255 - frames[0], frames[1]])


def test_a_folder_is_done_again_once_its_upscaler_changes(run, tmp_path):
    (tmp_path / "in").mkdir()
    make(tmp_path / "in" / "a.mp4", scene(2, 16, 16))
    tiny.save_upscaler(weights := tmp_path / "up.safetensors")
    line = "propagate in out --upscaler up.safetensors --overwrite"
    assert "done already" not in run(line)[1] and "done already" in run(line)[1]
    os.utime(weights, (1, 1))
    assert run(line) == (0, "[1/1] a.mp4\n")
