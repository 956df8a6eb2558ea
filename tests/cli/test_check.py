import re

import pytest
from footage import play

from damvsr.cli.main import main
from damvsr.eavsr_core.checkpoint import BUNDLED

pytestmark = pytest.mark.slow


def decibels(report):
    return {name: float(n) for name, n in re.findall(r"- (.*?): .*?([\d.]+) dB", report)}


def test_the_report_covers_both_layouts_and_shows_that_seeded_weights_fail(
    models, tmp_path, capsys
):
    quick = "--scale 1 --frames 1 --steps 2 --guidance 1 --tile-size 192x192 --device cpu"
    assert main(["check", str(tmp_path), "--models", str(models), *quick.split()]) == 0
    report = capsys.readouterr().out
    scores = decibels(report)
    assert "48 tensors" in report and "- device: " in report and str(models) not in report
    for layout in ("cheapest", "official"):
        assert scores[f"{layout} tiles"] < scores["a flat picture"]
        assert play(tmp_path / f"{layout}_tiles.mp4").video["size"] == (320, 180)
    assert main(["check", str(tmp_path), "--models", str(models)]) == 1


def test_an_eavsr_checkpoint_is_scored_beside_bicubic(tmp_path, capsys):
    assert main(["check", str(tmp_path), "--eavsr", str(BUNDLED / "faithful_x2.safetensors")]) == 0
    scores = decibels(capsys.readouterr().out)
    assert scores["your model"] == scores["bundled model"] > scores["bicubic"] + 0.5
