"""The upscalers at the goldens' small size, in the places and the forms of their releases."""

from dataclasses import replace

import pytest
import tiny
from safetensors.torch import load_file
from tiny_upscalers import DATA, FILES, MANIFESTS, publish


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("upscalers"))


@pytest.fixture(scope="session")
def files(published):
    return {network: published / name for network, name in FILES.items()}


@pytest.fixture(scope="session")
def upscalers(published):
    """InvSR's tiles are cut down, for speed."""
    from damvsr.damvsr_core.upscalers.named import upscaler_from

    invsr, resshift = (upscaler_from(name, published) for name in ("invsr", "resshift"))
    small = replace(invsr.tiles, side=48, overlap=8, multiple=16)
    return {"invsr": replace(invsr, tiles=small), "resshift": resshift}


@pytest.fixture(scope="session")
def released_shapes():
    return MANIFESTS["full"]


@pytest.fixture(scope="session")
def goldens():
    return load_file(DATA / "goldens.safetensors")


@pytest.fixture(scope="session")
def frame():
    def of_size(height, width):
        return (tiny.filled("frame", (3, height, width)) * (height * width) ** 0.5).sigmoid()

    return of_size
