"""The manual's commands and examples, run as they stand on small files of the names they use."""

import io
import re
import runpy
import shlex
import shutil
from fractions import Fraction

import pytest
import torch
from footage import EXAMPLE, ROOT, as_bytes, make, play, scene
from hub import point_at, serving
from PIL import Image

from damvsr import read_video
from damvsr.cli.arguments import parser
from damvsr.cli.main import main
from damvsr.damvsr_core.catalogue import RELEASES
from damvsr.eavsr_core.checkpoint import bundled_model
from damvsr.video_core.ops.resize import resize

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"damvsr(?:\.cli)? ([a-z]+ (?![A-Z]+ [A-Z-]|[A-Z]+$|\[)[\w-][^`\n]*)", re.M)
GPU = "# needs a GPU"


def commands_in(page):
    text = page.read_text("utf-8")
    code = "\n".join(
        re.findall(r"```sh\n(.*?)```", text, re.S) + re.findall(r"\| `(.*?)` \|", text)
    )
    return COMMAND.findall(code)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, models):
    here, clip = tmp_path_factory.mktemp("manual"), scene(3, 32, 48)
    for folder in ("examples", "recipes", "eavsr_core/weights"):
        shutil.copytree(ROOT / folder, here / folder)
    for recipe in (here / "recipes").rglob("*.toml"):
        text = re.sub(r"(?m)^steps = .*", "steps = 1", recipe.read_text())
        text = re.sub(r"\b(clips|drawings|loaders) = \d+", r"\1 = 1", text)
        recipe.write_text(text.replace('"bf16"', '"fp32"'))
    (here / "models").symlink_to(models)
    torch.save(bundled_model(2).state_dict(), here / "EAVSRP_model_400.pth")
    for name in ("in", "result", "original", "tapes/a", "results/b", "UDM10/b", "Vid4/city"):
        make(here / f"{name}.mp4", clip)
    make(here / "tape.mkv", scene(62, 136, 16), rate=Fraction(1, 5))
    Image.fromarray(as_bytes(clip)[0]).save(here / "edit.png")
    for folder in ("frames", "photos", "footage", "RealVSR/LR_test/016", "RealVSR/HR_test/016"):
        (here / folder).mkdir(parents=True)
        for seed in range(3):
            side = 256 if folder in ("photos", "footage") else 32
            picture = Image.fromarray(as_bytes(scene(1, side, side, seed))[0])
            picture.save(here / folder / f"{seed + 100:05}.png")
    world = [resize(frame, 1280, 720) for frame in read_video(EXAMPLE, duration=0.12).frames()]
    near = [resize(frame[:, 308:412, 548:732], 736, 416) for frame in world]
    for name, frames in (("wide", world), ("tele", near)):
        make(here / f"{name}.mp4", torch.stack(frames).permute(0, 2, 3, 1).clamp(0, 1))
    return here


@pytest.fixture(scope="module")
def whole_hub(tmp_path_factory):
    """It has a file in every place that a release names."""
    folder = tmp_path_factory.mktemp("hub")
    for path in (each.folder_in(folder) / place for each in RELEASES for place in each.places):
        file = path if path.suffix in (".pth", ".safetensors") else path / "model.safetensors"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file.name)
    with serving(folder) as hub:
        yield hub


@pytest.fixture
def here(stand_ins, whole_hub, tmp_path, monkeypatch):
    point_at(monkeypatch, whole_hub.address)
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here", symlinks=True))
    for variable in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    return tmp_path / "here"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if section:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
            assert section in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(commands_in, PAGES[1:])], ids=lambda page: page.name)
def test_every_command_runs_or_is_marked_as_needing_a_gpu(page, here, monkeypatch):
    for line in commands_in(page):
        words = shlex.split(line, comments=True)
        arguments = parser().parse_args(words)
        if GPU not in line:
            monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
            assert main(words + ["--overwrite"] * ("overwrite" in arguments)) == 0, line
        if arguments.command == "pairs":  # training needs a second sequence
            assert main([*words, "--zoom", "7"]) == 0


@pytest.mark.slow
def test_the_python_examples_run(here):
    text = (ROOT / "docs" / "usage.md").read_text("utf-8")
    (here / "example.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    made = runpy.run_path("example.py")
    assert made["images"].shape == (5, 270, 480, 3)
    assert play(here / "bunny_x2.mov").video["size"] == (640, 360)
    assert play(here / "restored.mp4").video["size"] == (96, 64)
    assert next(made["restyled"].frames()).shape == next(made["draft"].frames()).shape
