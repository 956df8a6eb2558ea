"""What 0.3.0 stored is found and used. A value that changes here throws users' work away."""

import dataclasses
import importlib
import json
import pkgutil
import shutil

import pytest
import torch
from released import DATA, diffusion_jobs, other_jobs, train

import damvsr
from damvsr.cli.arguments import parser
from damvsr.cli.batch_settings import format_batch_settings
from damvsr.damvsr_core.sampling.engine import Engine
from damvsr.damvsr_core.upscalers.invsr import TILES, InvSR
from damvsr.damvsr_core.upscalers.resshift import ResShift
from damvsr.video_core.media.formats import CONTAINERS
from damvsr.video_core.runtime.fingerprint import fingerprint, key_text
from damvsr.video_core.write.encoder import Encoder

pytestmark = pytest.mark.slow

KEYS = json.loads((DATA / "keys.json").read_text())
READING_AND_WRITING = (
    "'start': 0, 'duration': None, 'deinterlace': 'auto', 'fps': Fraction(25, 1), 'codec': None, "
    "'quality': 'high', 'crf': None, 'bit_depth': None, 'overwrite': None}"
)
FOLDER_RECORDS = {
    "upscale": "'model': None, 'device': None, 'precision': 'auto', 'memory': None",
    "propagate --upscaler realesrgan": "'upscaler': 'realesrgan', 'keyframe': [], 'mask': None, "
    "'base': 'eavsr', 'models': None, 'device': None",
    "restore": "'keyframe': [], 'upscaler': None, 'preset': 'real-world', 'seed': 0, "
    "'steps': None, 'strength': None, 'guidance': None, 'colour_fix': None, 'sharpen': None, "
    "'use_lora': None, 'models': None, 'svd': None, 'controlnet': None, 'backward': None, "
    "'lora': None, 'any_base': False, 'device': None, 'memory': None, 'precision': 'auto', "
    "'tile_size': None, 'tiles': 'cheapest', 'store': None",
}


def test_sampled_clips_are_used_and_their_jobs_keep_their_keys(models, tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "sample")
    jobs = diffusion_jobs(models, shutil.copytree(DATA / "clips", tmp_path / "clips"))
    for name, job in jobs.items():
        assert job.fingerprint() == KEYS[name]
        assert job.to_batch().isfinite().all()


def test_the_other_jobs_keep_their_keys():
    changed = [name for name, job in other_jobs().items() if job.fingerprint() != KEYS[name]]
    assert changed == ["propagate"]  # its frames differ, and must not be joined to earlier ones


def test_encoders_and_image_upscalers_keep_their_keys():
    encoder = Encoder.choose(other_jobs()["read"], CONTAINERS[".mp4"], damvsr.Encoding())
    assert key_text(encoder) == (
        "Encoder(name='libx264', pixel_format='yuv420p', options=(('x264-params', "
        "'stitchable=1:cpu-independent=1'), ('crf', '16')), colour=Colour(matrix=1, primaries=1, "
        "transfer=1, full_range=False, depth=8, mastering_display=b'', light_level=b''), "
        "size=(320, 180), rate=Fraction(25, 1), pixel_aspect=Fraction(1, 1))"
    )
    assert key_text(TILES) == "Tiles(scale=4, side=128, overlap=32, multiple=128)"
    assert (InvSR.name, ResShift.name) == ("InvSR", "ResShift")


@pytest.mark.parametrize("line", FOLDER_RECORDS)
def test_folder_jobs_record_the_same_settings(line):
    command, *options = line.split()
    assert format_batch_settings(parser().parse_args([command, "in", "out", *options])) == (
        f"{{'command': '{command}', 'input': None, 'output': None, 'scale': None, "
        f"'height': None, {FOLDER_RECORDS[line]}, {READING_AND_WRITING}"
    )


def test_a_training_run_goes_on(tmp_path, capsys):
    (tmp_path / "run").mkdir()
    shutil.copy(DATA / "checkpoint.pt", tmp_path / "run")
    assert train(tmp_path, 2) == 0
    assert "holds step 1 of 2" in capsys.readouterr().err
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["step"] == 2


def test_a_key_names_every_field_and_a_dataclass_without_one_is_refused():
    in_the_weights = {"state_limit"}
    for core in ("video_core", "eavsr_core", "damvsr_core"):
        package = importlib.import_module(f"damvsr.{core}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for each in vars(importlib.import_module(found.name)).values():
                if dataclasses.is_dataclass(each) and hasattr(each, "KEY"):
                    fields = {field.name for field in dataclasses.fields(each)} - in_the_weights
                    assert fields == {x.rpartition("=")[2] for x in each.KEY.split()[1:]}, each
    with pytest.raises(KeyError, match="KEY"):
        fingerprint(damvsr.Tiling())
