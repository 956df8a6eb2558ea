import pytest
import torch
from footage import psnr
from plain_basicvsr import PlainBasicVsr
from safetensors.torch import load_file
from seeded import DATA, basicvsr_shapes, basicvsr_weights

from damvsr import Video, load_model, upscale
from damvsr.eavsr_core.checkpoint import from_state_dict
from damvsr.eavsr_core.networks.basicvsr import BasicArchitecture

GOLDENS = load_file(DATA.parent / "basicvsr" / "goldens.safetensors")
CLIP = GOLDENS["clip"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inference")]


def assert_golden(name, result):
    torch.testing.assert_close(result[..., ::3, ::3], GOLDENS[name], rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", ["basicvsr", "realbasicvsr"])
def test_the_result_is_the_makers_own(name):
    network = from_state_dict(basicvsr_weights(name))
    assert_golden(name, network(CLIP[None])[0])
    rounded = network.set_precision(torch.bfloat16)(CLIP[None])[0]
    assert psnr(rounded[..., ::3, ::3], GOLDENS[name]) > 45


def test_the_speed_baseline_is_the_makers_own_too():
    assert_golden("basicvsr", PlainBasicVsr(basicvsr_weights("basicvsr"))(CLIP))


def test_basicsrs_file_is_the_same_network(tmp_path):
    # The two libraries list their layers in the same order.
    names, values = basicvsr_shapes("basicsr"), basicvsr_weights("basicvsr").values()
    torch.save({"params": dict(zip(names, values, strict=True))}, tmp_path / "model.pth")
    assert_golden("basicvsr", load_model(tmp_path / "model.pth")(CLIP[None])[0])


def test_openmmlabs_file_gives_its_averaged_generator(tmp_path):
    weights = basicvsr_weights("realbasicvsr")
    stored = {"step_counter": torch.zeros(1), "discriminator.conv_0.weight": torch.zeros(1)}
    stored |= {f"generator.{key}": 0 * value for key, value in weights.items()}
    stored |= {f"generator_ema.{key}": value for key, value in weights.items()}
    torch.save({"meta": {"iter": 1}, "state_dict": stored, "optimizer": {}}, tmp_path / "m.pth")
    assert load_model(tmp_path / "m.pth").architecture == BasicArchitecture(64, 20, 20)
    video = Video.from_batch(CLIP.permute(0, 2, 3, 1))
    result = upscale(video, 4, model=tmp_path / "m.pth", precision="fp32").to_batch()
    expected = GOLDENS["realbasicvsr"].clamp(0, 1).permute(0, 2, 3, 1)
    torch.testing.assert_close(result[:, ::3, ::3], expected, rtol=0, atol=2e-5)
