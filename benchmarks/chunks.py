"""Chunk Start and Chunk End in a real ComfyUI, and each template's memory at 10x the length.

    PYTHONPATH=tests python benchmarks/chunks.py equal UPSCALER
    PYTHONPATH=tests python benchmarks/chunks.py many
    PYTHONPATH=tests python benchmarks/chunks.py templates FRAMES [NAME ...]

All but `equal` run tiny stand-in weights. Times are ComfyUI's processor time, over all its threads.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import tiny
from chunked import probed, record, recorded, through, upscaling, whole
from comfyui import TEMPLATES, Server, chain, node, output_of, run_script, small
from footage import as_bytes, make, play, scene
from interfaces import watching
from PIL import Image

SAVE = "DAMVSRSaveVideo"
MODEL = "RealESRGAN_x4plus.safetensors"
DEPTH = "geometry_estimation/depth_anything_3_mono_large.safetensors"
SIZES = {"upscale_seedvr2": (18, 32), "upscale": (72, 128), "propagate": (72, 128)}
"""By the start of a template's name. The samplers take 640x360, and sample it 64 high."""
QUICK = {"format": "mp4", "codec": "auto", "quality": "draft", "bit_depth": "auto"}


def footage(base: Path, frames: int, height: int, width: int) -> str:
    """One shot that drifts to and fro."""
    there = as_bytes(scene(10, height, width))
    Image.fromarray(255 - there[9]).save(base / "input" / "edit.png")
    loop = [*there, *there[::-1]]
    return make(base / "input" / f"{frames}.mp4", [loop[n % 20] for n in range(frames)]).name


class Figures(NamedTuple):
    peak: float
    late_growth: float
    """What the last four fifths of the saving added to the peak. Both are megabytes."""
    seconds: float


def measured(server: Server, graph: dict) -> Figures:
    process, (saver, _), early = psutil.Process(server.pid), output_of(graph, SAVE), []
    before = sum(process.cpu_times()[:2])

    def note(name: str, share: float) -> None:
        if name == saver and share >= 0.2 and not early:
            early.append(figures["peak"])

    with watching(server.pid) as figures:
        run = server.run(graph, note)
    assert run.outcome == "success", run.error
    seconds = sum(process.cpu_times()[:2]) - before
    return Figures(figures["peak"], figures["peak"] - early[0], seconds)


def equal(base: Path, upscaler: str) -> None:
    shutil.copy(upscaler, base / "models" / "upscale_models")
    graph = upscaling(Path(upscaler).name, file="damvsr_example.mp4", frames=9, overlap=2)
    graph["load"]["inputs"]["duration"] = 0.8
    with probed(base) as server:
        ours, plain = (play(*server.run(g).files, "rgb48le").frames for g in (graph, whole(graph)))
    print(f"{len(ours)} frames differ by at most {np.abs(np.int32(ours) - plain).max()} of 65535.")


def many(base: Path) -> None:
    print("| Chunks | Peak MB | First 50, ms each | Last 50 | Overhead, ms each | Model loads |")
    with probed(base) as server:
        for chunks in (10, 100, 1000):  # the first warms up
            # Of 3 frames, so that 100 chunks are too long to be kept as a short result.
            source = {"file": footage(base, 3 * chunks, 36, 64), "frames": 3}
            model = tiny.save_upscaler(base / "models" / "upscale_models" / f"{chunks}.safetensors")
            graphs = [
                upscaling(model.name, record(), **source),
                chain(node("DAMVSRLoadVideo", file=source["file"]), node(SAVE)),
                through(node("ImageInvert"), **source),
            ]
            for graph in graphs:
                graph[output_of(graph, SAVE)[0]]["inputs"] |= QUICK
            before = loads(base)
            # The upscale goes first, so that the other two both find the file opened.
            upscaled, plain, inverted = (measured(server, graph) for graph in graphs)
            pace = 1000 * np.diff([call["seconds"] for call in recorded(base)])[1:]
            overhead = 1000 * (inverted.seconds - plain.seconds) / chunks
            times = " | ".join(f"{x:.1f}" for x in (pace[:50].mean(), pace[-50:].mean(), overhead))
            if chunks > 10:
                print(f"| {chunks} | {upscaled.peak:.0f} | {times} | {loads(base) - before} |")


def loads(base: Path) -> int:
    return (base / "log.txt").read_text().count("Requested to load")


def templates(base: Path, frames: str, *names: str) -> None:
    tiny.publish(base / "models" / "damvsr")
    (base / "models" / DEPTH).parent.mkdir()
    run_script("comfy_depth.py", base / "models" / DEPTH)
    lengths = int(frames), 10 * int(frames)
    print("| Template | Input | Peak MB at {} frames | At {} | Late growth |".format(*lengths))
    for name in names or TEMPLATES:
        height, width = next((s for k, s in SIZES.items() if name.startswith(k)), (360, 640))
        files = [footage(base, length, height, width) for length in lengths]
        with probed(base) as server:  # a new one, so that no other template's memory hides growth
            short, long = (measured(server, stand_in(name, file, height)) for file in files)
        cells = " | ".join(f"{x:.0f}" for x in (short.peak, long.peak, long.late_growth))
        print(f"| {name} | {width}x{height} | {cells} |", flush=True)


def stand_in(name: str, file: str, height: int) -> dict:
    graph = small(
        name,
        DAMVSRLoadVideo={"file": file},
        DAMVSRKeyframes={"height": 64} if height == 360 else {},
        DAMVSRSaveVideo=QUICK,
        LoadImage={"image": "edit.png"},
    )
    if name == "restore_supir":  # nothing small can stand in for SDXL, so only its resize runs
        end = graph[output_of(graph, "DAMVSRKeyframeEnd")[0]]
        end["inputs"]["images"] = output_of(graph, "ImageScaleBy")
    return graph


if __name__ == "__main__":
    parts = {part.__name__: part for part in (equal, many, templates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("arguments", nargs="*")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "input").mkdir()
        tiny.save_upscaler(Path(scratch, "models", "upscale_models", MODEL))
        parts[chosen.part](Path(scratch), *chosen.arguments)
