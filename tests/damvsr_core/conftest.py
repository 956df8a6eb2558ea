import pytest
import tiny

from damvsr import ClipStore, Tiling, load_controlnet, load_svd, load_upscaler
from damvsr.damvsr_core.sampling.engine import Engine


@pytest.fixture(scope="session")
def svd(models):
    ours = models / tiny.DAM_VSR
    return load_svd(models / tiny.SVD, ours / "unet", ours / "lora", "fp32")


@pytest.fixture(scope="session")
def rgb(models):
    return load_controlnet(models / tiny.DAM_VSR / "controlnet")


@pytest.fixture(scope="session")
def depth(models):
    return load_controlnet(models / tiny.DEPTH / "controlnet", "depth")


@pytest.fixture(scope="session")
def upscaler(models):
    return load_upscaler(models / tiny.UPSCALER)


@pytest.fixture
def options(tmp_path):
    """One small tile for each frame, and a store of the test's own."""
    return {"tiling": Tiling(size=(64, 64)), "store": ClipStore(tmp_path / "clips")}


@pytest.fixture
def sampled(monkeypatch):
    """The place of each clip that is really sampled: its start and end within its shot."""
    places, sample = [], Engine.sample

    def recording(engine, clip, seed, on_progress):
        latents = sample(engine, clip, seed, on_progress)
        places.append(tuple(map(int, seed.split()[1:])))
        return latents

    monkeypatch.setattr(Engine, "sample", recording)
    return places
