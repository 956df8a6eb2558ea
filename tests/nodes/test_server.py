"""The pack as a guest in a long-running ComfyUI."""

import subprocess
import sys
import tomllib
from collections import Counter

import numpy as np
import psutil
import pytest
from comfyui import WORKFLOWS, install, run_script, small
from footage import ROOT, make, play, scene

import damvsr

IMPORTS = """
import asyncio, sys
sys.path.insert(0, sys.argv[1])
from comfy.cli_args import args
args.cpu, args.base_directory = True, sys.argv[3]
import utils.install_util, nodes, server, spandrel
before = set(sys.modules)
assert asyncio.run(nodes.load_custom_node(sys.argv[2]))
print(*{name.partition(".")[0] for name in sys.modules.keys() - before})
"""


def test_loading_the_pack_imports_no_slow_library(tmp_path):
    python, main = install()
    loaded = subprocess.check_output(
        [python, "-c", IMPORTS, main.parent, ROOT, tmp_path], text=True
    )
    slow = {"diffusers", "transformers", "accelerate", "torchmetrics", "onnxruntime", "peft"}
    assert not slow & set(loaded.split())


def test_the_headless_example_fetches_its_result(comfy, stand_ins, tmp_path):
    script, workflow = (
        ROOT / "examples" / "run_headless.py",
        WORKFLOWS / "api" / "upscale_video.json",
    )
    arguments = [workflow, stand_ins, tmp_path / "out.mp4", "--server", f"http://{comfy.address}"]
    subprocess.run([sys.executable, script, *arguments], check=True)
    assert play(tmp_path / "out.mp4").video["size"] == (128, 72)


@pytest.mark.usefixtures("stand_ins")
def test_fifty_runs_leave_memory_and_the_temp_folder_flat(comfy):
    server, resident = psutil.Process(comfy.pid), []
    for number in range(55):
        name = ("restore_accelerated", "upscale_video", "propagate_upscaler")[number % 3]
        changes = {
            "DAMVSRLoadVideo": {"duration": 0.08 + number / 1e5},
            "DAMVSRBidirectionalSampler": {"seed": number},
        }
        assert comfy.run(small(name, **changes)).outcome == "success"
        resident.append((server.memory_info().rss, len(server.open_files()), server.num_threads()))
    # Weights that a run lets go of stay until ComfyUI's next collection, so floors are compared.
    memory, files, threads = np.min(resident[-18:], 0) - np.min(resident[5:23], 0)
    assert memory < 50e6 and files <= 0 and threads <= 0
    kept = Counter(path.suffix for path in (comfy.base / "temp" / "damvsr").iterdir())
    assert kept == {".mp4": 16, ".png": kept[".png"]} and kept[".png"] <= 96
    assert not list(comfy.base.rglob("damvsr-unfinished/*"))


def test_the_registry_reads_our_version_and_no_requirement_can_force_a_downgrade():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["version"] == damvsr.__version__
    assert project["tool"]["comfy"]["PublisherId"]
    for line in (ROOT / "requirements.txt").read_text().split():
        assert not set(line.replace(">=", "")) & set("<=~!")


def test_newer_hosts_crops_edits_and_colour_spaces_are_honoured(tmp_path):
    make(tmp_path / "in.mp4", scene(2, 32, 48))
    run_script("comfy_newer.py", ROOT, tmp_path)
    assert play(tmp_path / "out.mp4").video["colour"][:3] == (9, 9, 18)
