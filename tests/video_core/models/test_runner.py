"""The runner serves any family: here the one that docs/architecture.md writes out."""

import re

import pytest
import torch
from footage import ROOT, scene

from damvsr import Video, load_model, upscale
from damvsr.eavsr_core import checkpoint


@pytest.fixture
def family():
    page, names = (ROOT / "docs" / "architecture.md").read_text("utf-8"), {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    return names["Doubler"]


def test_a_new_family_is_loaded_and_run_in_windows_and_tiles(family, tmp_path, monkeypatch):
    network = family(family.read_architecture({"up.weight": None}))
    checkpoint.save_model(network, tmp_path / "model.safetensors")
    monkeypatch.setattr(checkpoint, "FAMILIES", (family, *checkpoint.FAMILIES))
    clip, model = scene(20, 100, 130), load_model(tmp_path / "model.safetensors")
    result = upscale(Video.from_batch(clip), 2, model=model, precision="fp32", memory=1e-6)
    with torch.no_grad():
        whole = network(clip.permute(0, 3, 1, 2)[None])[0].permute(0, 2, 3, 1).clamp(0, 1)
    torch.testing.assert_close(result.to_batch(), whole)
    assert result.fingerprint() != upscale(Video.from_batch(clip), 2).fingerprint()
