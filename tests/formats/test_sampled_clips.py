"""Clips that 0.4.0 sampled are reused, and new clips have the same names and tensors."""

import json
import shutil

import pytest
import torch
from formats.stored_jobs import DATA, make_diffusion_jobs
from safetensors.torch import load_file

from damvsr import ClipStore
from damvsr.damvsr_core.sampling.engine import Engine


def load_clips(directory):
    """Without the checksums, which depend on the last bit of each value."""
    return {
        (path.name, name): tensor
        for path in directory.glob("*.clip")
        for name, tensor in load_file(path).items()
        if name != "checksum"
    }


def test_stored_clips_are_reused_and_their_claims_released(models, tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "sample")
    store_directory = shutil.copytree(DATA / "clips", tmp_path / "clips")
    jobs = make_diffusion_jobs(models, store_directory)
    expected = json.loads((DATA / "diffusion_keys.json").read_text())
    assert {name: job.fingerprint() for name, job in jobs.items()} == expected
    for job in jobs.values():
        assert job.to_batch().isfinite().all()
    assert not any(store_directory.glob("*.job"))


def test_clips_claimed_by_an_interrupted_job_are_not_trimmed(tmp_path):
    store_directory = shutil.copytree(DATA / "clips", tmp_path / "clips")
    (claim_directory,) = store_directory.glob("*.job")
    claim_directory.touch()  # Claims expire by modification time.
    ClipStore(store_directory, limit=0).trim()
    claimed_keys = {path.name for path in claim_directory.iterdir()}
    assert {path.stem for path in store_directory.glob("*.clip")} == claimed_keys
    assert len(claimed_keys) == 2


@pytest.mark.slow
def test_new_clips_equal_stored_clips(models, tmp_path):
    for job in make_diffusion_jobs(models, tmp_path).values():
        job.to_batch()
    torch.testing.assert_close(load_clips(tmp_path), load_clips(DATA / "clips"), rtol=0, atol=0.01)
    assert all("checksum" in load_file(path) for path in tmp_path.glob("*.clip"))
