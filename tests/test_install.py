"""The README's first job, from each kind of installation and outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest
from comfyui import SERVED, running, template
from footage import EXAMPLE, ROOT, play

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
LEFT_OUT = shutil.ignore_patterns(
    ".*", "build", "photos", "runs", "*venv", "*.egg-info", "__pycache__"
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = shutil.copytree(
        ROOT, tmp_path_factory.mktemp("clone") / "ComfyUI-damvsr", ignore=LEFT_OUT
    )
    for step in ("init", "add .", "commit -m copy"):
        subprocess.run([*GIT, *step.split()], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_upscales_the_example(repository, tmp_path, kind):
    package = f"git+{repository.as_uri()}"
    if kind == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", tmp_path, repository], check=True)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, package], check=True)
    for module in repository.glob("*/**/__init__.py"):
        name = module.relative_to(repository)
        assert name.parts[0] == "build" or (site / "damvsr" / name).exists()

    arguments = shlex.split(
        re.search(r"&& damvsr (.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    )
    shutil.copytree(EXAMPLE.parent, tmp_path / "examples")
    trial = ["--duration", "0.4"] * (kind == "git")
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run(
        [site / "bin" / "damvsr", *arguments, *trial], cwd=tmp_path, env=environment, check=True
    )
    played = play(tmp_path / arguments[2])
    assert (played.video["size"], len(played.frames)) == ((1280, 720), 10 if trial else 60)
    assert played.sounds[0]["peak"] > 0.001


def list_tracked_files(repository, *options):
    command = ["git", "ls-files", "--cached", *options]
    return set(subprocess.check_output(command, cwd=repository, text=True).splitlines())


@pytest.fixture(scope="module")
def registry_archive(repository, tmp_path_factory):
    """As `comfy node pack` builds it: tracked files, except those that .comfyignore matches."""
    ignored = list_tracked_files(repository, "--ignored", f"--exclude-from={ROOT / '.comfyignore'}")
    archive_path = tmp_path_factory.mktemp("registry") / "node.zip"
    with ZipFile(archive_path, "w") as archive:
        for name in list_tracked_files(repository) - ignored:
            archive.write(repository / name, name)
    return archive_path


def test_the_registry_archive_omits_development_files(registry_archive):
    with ZipFile(registry_archive) as archive:
        roots = {name.partition("/")[0] for name in archive.namelist()}
        scripts = [archive.read(name) for name in archive.namelist() if name.endswith(".py")]
    assert {"pyproject.toml", "requirements.txt", "LICENSE", "README.md"} <= roots
    assert not roots & {"tests", "benchmarks", "recipes"}
    assert not any(b"import subprocess" in script for script in scripts)  # its scanner flags that


def test_the_registry_archive_runs_upscale_video(registry_archive, tmp_path):
    shutil.unpack_archive(registry_archive, tmp_path / "custom_nodes" / "ComfyUI-damvsr")
    with running(tmp_path) as comfy:
        for path in (f"{SERVED}/upscale_video.json", "/extensions/ComfyUI-damvsr/js/extension.js"):
            assert comfy.get(path).ok, path
        run = comfy.run(template("upscale_video"))
    assert run.outcome == "success", run.error
    played = play(*run.files)
    assert (played.video["size"], len(played.frames)) == ((1280, 720), 60)
