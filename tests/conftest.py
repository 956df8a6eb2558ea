import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
import tiny
import torch
from hub import serving
from hypothesis import settings

# The checkout is the package, whatever its folder is called: ComfyUI imports it the same way.
_spec = spec_from_file_location("damvsr", Path(__file__).parents[1] / "__init__.py")
sys.modules["damvsr"] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["damvsr"])

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if item.path.parent.name in ("gpu", "nodes", "training") or "comfy" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def inference():
    """The tuned path is the one taken without gradients."""
    with torch.no_grad():
        yield


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A models folder that holds tiny stand-ins for every release."""
    return tiny.publish(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def hub(models):
    with serving(models) as server:
        yield server
