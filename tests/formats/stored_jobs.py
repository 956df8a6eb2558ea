"""The jobs in tests/data/0.4.0. Run as a script on 0.4.0, it records what they store."""

import dataclasses
import importlib
import json
import os
import pkgutil
import shutil
import struct
import tempfile
import time
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

import av
import tiny
import tiny_upscalers
import torch
from footage import make, scene, with_boxes
from seeded import basicvsr_weights, official_weights

import damvsr
from damvsr.cli.arguments import parser
from damvsr.cli.main import main
from damvsr.cli.terminal import Terminal
from damvsr.damvsr_core.control.depth import normalised_depth
from damvsr.eavsr_core.checkpoint import from_state_dict, save_model
from damvsr.eavsr_core.networks.eavsr.architecture import Architecture
from damvsr.eavsr_core.networks.eavsr.network import Network
from damvsr.eavsr_core.networks.gated import GatedArchitecture, GatedNetwork
from damvsr.video_core.models.chunks import Chunking, in_chunks
from damvsr.video_core.runtime.fingerprint import fingerprint

DATA = Path(__file__).parents[1] / "data" / "0.4.0"
SOURCES = DATA / "sources"
CPU = damvsr.Host("cpu")
PIXELS = (torch.arange(16 * 16 * 3) * 7 % 256 / 256).view(16, 16, 3).expand(16, -1, -1, -1)
"""16 equal frames. The values are exact in float32, so their hash is the same on every machine."""
MODIFICATION_TIME_NS = 1_700_000_000 * 10**9
"""Batch records hold modification times, which git does not preserve."""
UPSCALE_OPTIONS = ["--model", "gated.safetensors", "--device", "cpu", "--precision", "fp32"]
PNG_SEGMENT_LENGTH = 2

COMMON_OPTIONS = (
    "--scale 1.5 --height 720 --width 1280 --models models --device cpu --start 1:30 --duration 2 "
    "--deinterlace tff --deinterlace-rate frame --crop auto --fps 30000/1001 --codec ffv1 "
    "--quality master --crf 12 --bit-depth 10 --overwrite"
)
BATCH_COMMANDS = [
    "upscale",
    "upscale --model faithful",
    "upscale --model gated.safetensors --strength 0.5 --steadiness 0.25 --precision bf16 "
    f"--memory 4 {COMMON_OPTIONS}",
    "propagate --upscaler realesrgan",
    f"propagate --upscaler gated.safetensors --spacing 5 --base bicubic {COMMON_OPTIONS}",
    "restore",
    "restore --upscaler invsr --preset synthetic --seed 7 --steps 9 --strength 0.5 --guidance 3 "
    "--colour-fix adain --no-sharpen --use-lora --svd videos --controlnet videos/a.mp4 "
    "--backward gated.safetensors --lora gated.safetensors --any-base --memory 4 --precision fp32 "
    f"--tile-size 512x320 --tiles official --store clips {COMMON_OPTIONS}",
]
"""Each command that takes a directory, with its defaults and with every option that it records."""


def parse_batch_command(command_line):
    command, *options = command_line.split()
    return parser().parse_args([command, "videos", "results", *options])


def copy_inputs(directory):
    """Put `gated.safetensors` and three videos in `directory`, with a fixed modification time."""
    (directory / "videos").mkdir(parents=True)
    paths = [shutil.copy(SOURCES / "short.mp4", directory / f"videos/{x}.mp4") for x in "abc"]
    for path in (*paths, shutil.copy(DATA / "gated.safetensors", directory)):
        os.utime(path, ns=(MODIFICATION_TIME_NS, MODIFICATION_TIME_NS))


def run_upscale_command(source, output):
    return main(["upscale", str(source), str(output), *UPSCALE_OPTIONS])


def write_png_frames(output_directory, frame_count=4, **options):
    video = damvsr.Video.from_batch(PIXELS[:frame_count])
    video = dataclasses.replace(video, segment_length=PNG_SEGMENT_LENGTH)
    damvsr.write_video(video, output_directory / "%d.png", **options)


def get_dataclass_labels():
    """Return the field labels of every dataclass that can be in a cache key, by type label."""
    return {
        key.split()[0]: [entry.partition("=")[0] for entry in key.split()[1:]]
        for package in ("damvsr.video_core", "damvsr.eavsr_core", "damvsr.damvsr_core")
        for module in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        )
        for value in vars(importlib.import_module(module.name)).values()
        if dataclasses.is_dataclass(value) and (key := getattr(value, "KEY", None))
    }


def make_diffusion_jobs(model_directory, store_directory):
    """`restore` has one clip. `edit` has two, and the second starts from the first."""
    release_directory, video = model_directory / tiny.DAM_VSR, damvsr.Video.from_batch(PIXELS)
    paths = model_directory / tiny.SVD, release_directory / "unet", release_directory / "lora"
    options = {
        "model": damvsr.load_svd(*paths, "fp32"),
        "tiling": damvsr.Tiling(size=(64, 64)),
        "store": damvsr.ClipStore(store_directory),
        "host": CPU,
    }
    restored = damvsr.restore(
        damvsr.Video.from_batch(PIXELS[:3]),
        2,
        controlnet=damvsr.load_controlnet(release_directory / "controlnet"),
        upscaler=damvsr.load_upscaler(model_directory / tiny.UPSCALER),
        preset=damvsr.PRESETS["synthetic"].changed(steps=2),
        **options,
    )
    controlnet = damvsr.load_controlnet(model_directory / tiny.DEPTH / "controlnet", "depth")
    edited = damvsr.edit(
        video,
        {0: 1 - PIXELS[0]},
        controls=[damvsr.Control(controlnet, video)],
        preset=damvsr.PRESETS["edit"].changed(steps=2),
        **options,
    )
    return {"restore": restored, "edit": edited}


def save_depth_model(directory):
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

    backbone = {"model_type": "dinov2", "hidden_size": 8, "num_attention_heads": 1}
    backbone |= {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4]}
    widths = {"reassemble_hidden_size": 8, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    config = DepthAnythingConfig(backbone_config=backbone, **widths)
    DepthAnythingForDepthEstimation(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        '{"image_processor_type": "DPTImageProcessor"}'
    )
    return directory


def compute_cache_keys(scratch_directory):
    """Return the hash of each kind of job that does not sample clips, by name."""
    model_directory = tiny_upscalers.publish(scratch_directory / "upscalers")
    video, short_path = damvsr.Video.from_batch(PIXELS[:3]), SOURCES / "short.mp4"
    image_upscaler = damvsr.load_upscaler(model_directory / tiny.UPSCALER)

    def upscale(model, **options):
        return damvsr.upscale(video, 2, model=model, precision="fp32", host=CPU, **options)

    def propagate(images, upscaler, **options):
        keyframes = damvsr.plan_keyframes(video, 2, **options)
        references = damvsr.make_references(keyframes, images, upscaler)
        return damvsr.propagate(references, "bicubic", host=CPU)

    jobs = {
        "progressive": damvsr.read_video(short_path),
        "interlaced": damvsr.read_video(short_path, deinterlace="bff"),
        "interlaced, at frame rate": damvsr.read_video(
            short_path, deinterlace="tff", deinterlace_rate="frame"
        ),
        "telecined": damvsr.read_video(SOURCES / "long.mp4", deinterlace="telecine"),
        "cropped": damvsr.read_video(short_path, crop="2:4:2:0"),
        "cropped and rotated by the container": damvsr.read_video(SOURCES / "aperture.mp4"),
        "gated": upscale(DATA / "gated.safetensors"),
        "gated, at half strength": upscale(DATA / "gated.safetensors", strength=0.5),
        "resized": upscale(DATA / "gated.safetensors", strength=0),
        "eavsr, compact": upscale(DATA / "eavsr.safetensors"),
        "eavsr, official": upscale(from_state_dict(official_weights(4))),
        "realbasicvsr": upscale(from_state_dict(basicvsr_weights("realbasicvsr"))),
        "image model": upscale(image_upscaler, steadiness=0.25),
        "chunks": in_chunks(video, lambda images, _: [images], "key", Chunking(5, 1, "4n+1")),
        "confined": damvsr.confine(video, video, video),
        "depth": normalised_depth(video, True, False, CPU),
        "compare": damvsr.compare(video, video),
        "propagate": propagate({0: 1 - PIXELS[0]}, None),
        "propagate, enhanced": propagate({0: 1 - PIXELS[0]}, image_upscaler, spacing=5),
        "invsr": propagate({}, damvsr.upscaler_from("invsr", model_directory)),
        "resshift": propagate({}, damvsr.upscaler_from("resshift", model_directory)),
    }
    keys = {name: job.fingerprint() for name, job in jobs.items()}
    # The key ends with a hash of the depth model, whose tensor names belong to transformers.
    depth = damvsr.estimate_depth(video, save_depth_model(scratch_directory / "depth"), CPU)
    return keys | {"estimated depth": fingerprint(depth.cache_key[:-1])}


def write_json(name, value):
    (DATA / name).write_text(json.dumps(value, indent=2) + "\n")


def write_sources():
    make(SOURCES / "short.mp4", scene(4, 16, 24))
    make(SOURCES / "long.mp4", scene(250, 16, 16, speed=(0.1, 0.1)), options={"crf": "20"})
    path = make(
        SOURCES / "aperture.mp4",
        scene(2, 16, 24),
        prepare=lambda _, stream: stream.set_display_rotation(90),
    )
    with_boxes(path, b"avc1", (b"clap", struct.pack(">8i", 20, 1, 12, 1, 0, 1, 0, 1)))


def write_models():
    architecture = Architecture(
        scale=2,
        channels=4,
        features=2,
        blocks=(1, 1),
        attention=False,
        resflow_levels=1,
        deform_groups=0,
        reconstruction_blocks=0,
        detail_only=True,
        spynet=False,
        subpixels=2,
        holds_still=True,
        drops_tears=True,
        state_limit=1.5,
    )
    torch.manual_seed(0)
    save_model(GatedNetwork(GatedArchitecture(2, 16, (2, 2, 2))), DATA / "gated.safetensors")
    save_model(Network(architecture), DATA / "eavsr.safetensors")


def interrupt_after_first_segment(output_directory, segment_length):
    """Return a patch that interrupts a job, as Ctrl+C does, once its first segment is on disk."""

    def report_progress(_host, frame_count):
        is_rendering = (output_directory / "damvsr-unfinished").exists()
        if is_rendering and frame_count > segment_length:
            while not any(output_directory.glob("damvsr-unfinished/*/*.segment")):
                time.sleep(0.01)
            raise KeyboardInterrupt

    return patch.object(Terminal, "reach", report_progress)


def write_interrupted_jobs():
    for name in ("mp4", "png"):
        (DATA / "interrupted" / name).mkdir(parents=True)
    with interrupt_after_first_segment(DATA / "interrupted/mp4", 240):
        assert run_upscale_command(SOURCES / "long.mp4", DATA / "interrupted/mp4/out.mp4") == 130
    with (
        interrupt_after_first_segment(DATA / "interrupted/png", PNG_SEGMENT_LENGTH),
        suppress(KeyboardInterrupt),
    ):
        write_png_frames(DATA / "interrupted/png", host=Terminal("cpu"))
    write_json("interrupted/libavcodec.json", av.library_versions["libavcodec"])
    write_png_frames(DATA / "frames")


def write_batch_results():
    """Copy the output directory as a kill would leave it: a.mp4 is done, and b.mp4 is running."""

    def copy_results(*_):
        if Path("results/a.mp4").exists() and not (DATA / "batch_results").exists():
            ignore = shutil.ignore_patterns("*.lock", "damvsr-unfinished")
            shutil.copytree("results", DATA / "batch_results", ignore=ignore)

    with patch.object(Terminal, "reach", copy_results):
        assert run_upscale_command("videos", "results") == 0


def write_fixtures(scratch_directory):
    from damvsr.cli.files import _settings

    write_sources()
    write_models()
    write_json("dataclass_labels.json", get_dataclass_labels())
    write_json("cache_keys.json", compute_cache_keys(scratch_directory))
    jobs = make_diffusion_jobs(tiny.publish(scratch_directory / "models"), DATA / "clips")
    write_json("diffusion_keys.json", {name: job.fingerprint() for name, job in jobs.items()})
    jobs["restore"].to_batch()
    with closing(jobs["edit"].frames(len(PIXELS) - 2)) as frames:
        next(frames)  # The job stops before its last frame, so it still claims its clips.
    copy_inputs(scratch_directory / "batch")
    with chdir(scratch_directory / "batch"):
        settings = {line: _settings(parse_batch_command(line)) for line in BATCH_COMMANDS}
        write_json("batch_settings.json", settings)
        write_batch_results()
        write_interrupted_jobs()


if __name__ == "__main__":
    assert damvsr.__version__ == "0.4.0"
    with tempfile.TemporaryDirectory() as directory:
        write_fixtures(Path(directory))
