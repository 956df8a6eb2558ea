"""Every job through the library, the command and ComfyUI, against the same job with no files.

    PYTHONPATH=tests python benchmarks/interfaces.py [--jobs upscale ...] [--cases short hd ...]

`restore` and `edit` run tiny stand-in weights at a height of 64, and `propagate` a tiny upscaler.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median
from threading import Event

import av
import psutil
import tiny
from comfyui import Server, output_of, running, small
from footage import Audio, as_bytes, command, make, play, scene
from PIL import Image

import damvsr
from damvsr.video_core.media.formats import container_for
from damvsr.video_core.write.encoder import Encoder

CASES = {
    "short": (20, 72, 128),
    "usual": (50, 72, 128),
    "tenfold": (500, 72, 128),
    "hd": (100, 360, 640),
}
"""Frames, height and width. They are doubled."""
LOW, SHOT = 64, 50
DIFFUSION = "import spandrel; from diffusers import UNetSpatioTemporalConditionModel"
IMPORTS = {"upscale": "import torch", "propagate": "import spandrel"}
"""What any program that ran the job's networks would have to import."""
TEMPLATES = {
    "upscale": "upscale_video",
    "propagate": "propagate_upscaler",
    "restore": "restore_accelerated",
    "edit": "edit_object",
}
Figures = dict[str, float]
fresh = count()
"""Every run has a store or a seed of its own, so none finds another's clips."""


@contextmanager
def watching(pid: int | None = None) -> Iterator[Figures]:
    """Filled on leaving with the seconds taken and the process's peak resident megabytes."""
    figures, over, began = {"peak": 0.0}, Event(), time.perf_counter()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            while not over.wait(0.05):
                figures["peak"] = max(figures["peak"], process.memory_info().rss / 1e6)

    with ThreadPoolExecutor() as pool:
        pool.submit(watch)
        try:
            yield figures
        finally:
            figures["seconds"] = time.perf_counter() - began
            over.set()


def library_job(job: str, video: damvsr.Video, base: Path) -> damvsr.Video:
    models = base / "models" / "damvsr"
    if job == "upscale":
        return damvsr.upscale(video, 2)
    upscaler = damvsr.load_upscaler(models / tiny.UPSCALER)
    if job == "propagate":
        return damvsr.propagate(
            damvsr.make_references(damvsr.plan_keyframes(video), None, upscaler)
        )
    settings = {
        "model": damvsr.load_svd(models / tiny.SVD),
        "height": LOW,
        "preset": damvsr.PRESETS["accelerated" if job == "restore" else job].changed(steps=2),
        "store": damvsr.ClipStore(base / f"store{next(fresh)}"),
    }
    if job == "edit":
        return damvsr.edit(video, {0: damvsr.read_picture(base / "input" / "edit.png")}, **settings)
    controlnet = damvsr.load_controlnet(models / tiny.DAM_VSR / "controlnet")
    return damvsr.restore(video, controlnet=controlnet, upscaler=upscaler, **settings)


def bare(job: str, source: Path, server: Server) -> tuple[None, Figures]:
    result = library_job(job, damvsr.read_video(source).computed(), server.base)
    with watching() as figures:
        deque(result.frames(), maxlen=0)
    return None, figures


def library(job: str, source: Path, server: Server) -> tuple[Path, Figures]:
    with watching() as figures:
        result = library_job(job, damvsr.read_video(source), server.base)
        damvsr.write_video(result, path := server.base / f"{next(fresh)}.mp4")
    return path, figures


def command_line(job: str, source: Path, server: Server) -> tuple[Path, Figures]:
    sampling = f"--models models/damvsr --height {LOW} --steps 2 --store store{next(fresh)}"
    sampling += " --device cpu"
    options = {
        "upscale": "",
        "propagate": "--models models/damvsr --upscaler realesrgan",
        "restore": f"{sampling} --preset accelerated",
        "edit": f"{sampling} --keyframe 0=input/edit.png --depth-strength 0",
    }
    result = server.base / f"{next(fresh)}.mp4"
    call = command(server.base, job, source, result, *options[job].split())
    with subprocess.Popen(**call, stderr=subprocess.DEVNULL) as run, watching(run.pid) as figures:
        while run.poll() is None and not result.exists():  # PyTorch's exit pages its libraries in
            time.sleep(0.01)
    return result, figures


def nodes(job: str, source: Path, server: Server) -> tuple[Path, Figures]:
    (unseen := source.with_stem(str(next(fresh)))).hardlink_to(source)  # or ComfyUI would recall it
    graph = small(
        TEMPLATES[job],
        DAMVSRLoadVideo={"file": unseen.name},
        DAMVSRKeyframes={"height": LOW * (job != "propagate"), "anchors": "0"},
        DAMVSRBidirectionalSampler={"seed": next(fresh)},
        LoadImage={"image": "edit.png"},
    )
    if job == "edit":
        del graph[output_of(graph, "DAMVSRBidirectionalSampler")[0]]["inputs"]["control"]
    if job == "upscale":
        del graph[output_of(graph, "DAMVSRCompare")[0]]
    with watching(server.pid) as figures:
        (result,) = server.run(graph).files
    return result, figures


def importing(job: str) -> float:
    code = f"{IMPORTS.get(job, DIFFUSION)}; import os; os._exit(0)"
    with watching() as figures:
        subprocess.run([sys.executable, "-c", code], check=True)
    return figures["seconds"]


def encoding(result: Path) -> float:
    """x264's own time for the result's frames, on the cores that the job needs too."""
    encoder = Encoder.choose(damvsr.read_video(result), container_for(result), damvsr.Encoding())
    with av.open(result) as container:
        frames = list(container.decode(video=0))
    with watching() as figures, encoder.segment(result.with_suffix(".mkv"), "") as encode:
        for frame in frames:
            frame.pict_type = av.video.frame.PictureType.NONE
            encode(frame)
    return figures["seconds"]


def footage(job: str, path: Path, frames: int, height: int, width: int) -> Path:
    """Shots that all differ, with a click near the end."""
    shot = frames if job == "edit" else SHOT  # an edit reaches only its own shot
    starts = range(0, frames, shot)
    clip = [x for n in starts for x in as_bytes(scene(min(frames - n, shot), height, width, n))]
    Image.fromarray(255 - clip[0]).save(path.with_name("edit.png"))
    audio = Audio(seconds=frames / 25, click=frames / 25 - 0.1, rate=16000, layout="mono")
    return make(path, clip, options={"crf": "18"}, sounds=[audio])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=TEMPLATES, default=list(TEMPLATES))
    parser.add_argument("--cases", nargs="+", default=list(CASES), help="or FRAMESxHEIGHTxWIDTH")
    parser.add_argument("--rounds", type=int, default=3, help="their medians count")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tiny.publish(Path(scratch, "models", "damvsr"))
        tiny.save_upscaler(Path(scratch, "models", "upscale_models", Path(tiny.UPSCALER).name))
        with running(Path(scratch)) as server:
            inputs = server.base / "input"
            times = "Bare, s | Library | ComfyUI | Command | Less imports | Encoder alone"
            print(f"| Job | Input | {times} | Peak MB | Sync, ms |")
            for job in arguments.jobs:
                for warm_up in (library, nodes):
                    warm_up(job, footage(job, inputs / "warm.mp4", 3, 72, 128), server)
                for case in arguments.cases:
                    shape = CASES.get(case) or tuple(map(int, case.split("x")))
                    source = footage(job, inputs / f"{case}.mp4", *shape)
                    print(row(job, source, server, arguments.rounds), flush=True)


def row(job: str, source: Path, server: Server, repeats: int) -> str:
    """Times are multiples of the bare job's. Memory is ComfyUI's, then the command's."""
    rounds: list[list[float]] = []
    for _ in range(repeats):
        runs = [run(job, source, server) for run in (bare, library, nodes, command_line)]
        parts = importing(job), encoding(runs[1][0])
        rounds.append([*(figures["seconds"] for _, figures in runs), *parts])
    alone = median(each[0] for each in rounds)
    # Each against its own round's bare job, since a machine's speed drifts.
    ratios = ([time / each[0] for time in each[1:]] for each in rounds)
    *jobs, imports, encoder = map(median, zip(*ratios, strict=True))
    original, moved = play(source), 0.0
    for played in (play(result) for result, _ in runs[1:]):
        assert len(played.frames) == len(original.frames)
        moved = max(moved, abs(played.sounds[0]["clicks"][0] - original.sounds[0]["clicks"][0]))
    times = " | ".join(f"{each:.2f}" for each in (*jobs, jobs[-1] - imports, encoder))
    peaks = ", ".join(f"{figures['peak']:.0f}" for _, figures in runs[2:])
    size = "{} of {}x{}".format(len(original.frames), *original.video["size"])
    return f"| {job} | {size} | {alone:.1f} | {times} | {peaks} | {1000 * moved:.1f} |"


if __name__ == "__main__":
    main()
