import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
from footage import ROOT, make, play, scene
from hub import point_at, serving

from damvsr import DamvsrError
from damvsr.cli import references
from damvsr.cli.arguments import parser
from damvsr.cli.main import main
from damvsr.damvsr_core.upscalers.named import upscaler_from

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(published, monkeypatch):
    with serving(published) as hub:
        point_at(monkeypatch, hub.address)
        yield hub


@pytest.mark.parametrize(("name", "count"), [("invsr", 4), ("resshift", 2)])
def test_the_licence_is_shown_and_then_only_its_files_are_fetched(
    hub, upscalers, tmp_path, monkeypatch, capsys, name, count
):
    words = ["download", name, "--models", str(tmp_path)]
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert main(words) == 1 and not hub.served
    assert "non-commercial" in capsys.readouterr().err.partition("[y/N]")[0]
    assert main(words) == 0 and len(hub.served) == count
    assert upscaler_from(name, tmp_path).unet.digest == upscalers[name].unet.digest


def test_restore_takes_its_references_from_the_named_upscaler(models, published, tmp_path):
    folder = shutil.copytree(models, tmp_path / "models")
    shutil.copytree(published, folder, dirs_exist_ok=True)
    source = make(tmp_path / "in.mkv", scene(1, 16, 16), codec="ffv1", pixels="bgr0")

    def restored(name):
        result = tmp_path / f"{name}.mkv"
        options = f"--upscaler {name} --preset accelerated --steps 2 --codec ffv1 --tile-size 64x64"
        places = ["--models", str(folder), "--store", str(tmp_path / "clips"), "--device", "cpu"]
        assert main(["restore", str(source), str(result), *options.split(), *places]) == 0
        return play(result).frames

    assert not np.array_equal(restored("resshift"), restored("realesrgan"))


def test_the_commands_seed_and_precision_reach_the_upscaler(published):
    def settings(line):
        words = [*line.split(), "a.mp4", "b.mp4", "--upscaler", "invsr", "--models", str(published)]
        upscaler = references.upscaler(parser().parse_args(words))
        return upscaler.seed, upscaler.precision

    assert settings("restore --seed 5 --precision bf16") == (5, "bf16")
    assert settings("propagate") == (0, "auto")


def test_what_is_wrong_is_said(published, tmp_path):
    with pytest.raises(DamvsrError, match="run damvsr download invsr sd-turbo --models"):
        upscaler_from("invsr", tmp_path)
    with pytest.raises(DamvsrError, match="neither a file nor one of invsr, resshift, realesrgan"):
        upscaler_from("supir", published)
    with pytest.raises(DamvsrError, match="The precision must be one of"):
        upscaler_from("resshift", published, precision="fp8")


def test_naming_the_upscalers_does_not_import_their_libraries(tmp_path):
    (tmp_path / "damvsr").symlink_to(ROOT, target_is_directory=True)
    code = (
        "import sys, damvsr.damvsr_core.upscalers.named;"
        "assert not {'diffusers', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
