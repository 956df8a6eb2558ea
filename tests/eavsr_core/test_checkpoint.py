import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from seeded import compact_file, official_weights

from damvsr import DamvsrError, load_model
from damvsr.eavsr_core.checkpoint import BUNDLED, bundled_model, from_state_dict, save_model
from damvsr.eavsr_core.networks.eavsr.architecture import Architecture
from damvsr.eavsr_core.networks.eavsr.network import Network
from damvsr.eavsr_core.networks.gated import GatedArchitecture, GatedNetwork

architectures = st.builds(
    Architecture,
    scale=st.sampled_from([2, 4]),
    channels=st.sampled_from([16, 32]),
    features=st.sampled_from([4, 16]),
    blocks=st.sampled_from([(0, 1), (2, 1), (1, 0, 2, 1)]),
    second_order=st.booleans(),
    attention=st.booleans(),
    resflow_levels=st.integers(0, 3),
    deform_groups=st.sampled_from([0, 1, 4]),
    reconstruction_blocks=st.integers(0, 2),
    detail_only=st.booleans(),
    spynet=st.booleans(),
    state_limit=st.sampled_from([0, 1.5]),
    subpixels=st.sampled_from([1, 2, 4]),
) | st.builds(
    GatedArchitecture,
    scale=st.sampled_from([2, 4]),
    features=st.sampled_from([16, 48]),
    widths=st.tuples(*[st.integers(1, 9)] * 3),
)


def build(architecture):
    return (Network if isinstance(architecture, Architecture) else GatedNetwork)(architecture)


@settings(max_examples=40)
@given(architectures, st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))
def test_any_member_of_the_family_is_read_from_its_keys_and_runs_at_any_size(
    architecture, frames, height, width
):
    network = build(architecture)
    loaded = from_state_dict(network.state_dict())
    assert loaded.architecture == architecture
    clips, scale = torch.rand(1, frames, 3, height, width), architecture.scale
    with torch.no_grad():
        result = loaded(clips)
        assert torch.equal(result, network(clips))
    assert result.shape == (1, frames, 3, height * scale, width * scale)
    assert result.isfinite().all()


def test_the_official_file_loads_and_converts(tmp_path):
    torch.save({"state_dict": official_weights(2)}, tmp_path / "EAVSRP_model_400.pth")
    save_model(load_model(tmp_path / "EAVSRP_model_400.pth"), tmp_path / "converted.safetensors")
    torch.testing.assert_close(
        dict(load_model(tmp_path / "converted.safetensors").state_dict()),
        official_weights(2),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"to_pixels.weight": None}, "lacks 'to_pixels.weight'"),
        ({"encoder.tail.weight": None}, "lacks 'encoder.tail.weight'"),
        ({"extra": torch.zeros(1)}, "'extra' is left over"),
        ({"to_pixels.weight": torch.zeros(12, 32, 5, 5)}, r"is \(12, 32, 5, 5\), not"),
        ({"to_pixels.weight": torch.full((12, 32, 3, 3), torch.nan)}, "not finite"),
        ({"backbone.backward_1.main.0.weight": torch.zeros(1 << 20, 0)}, "not a video model"),
        ({"encoder.tail.weight": torch.tensor(1.0)}, "no dimensions"),
    ],
)
def test_a_wrong_checkpoint_is_refused_with_the_cause(tmp_path, change, cause):
    tensors = {k: v for k, v in (load_file(compact_file(2)) | change).items() if v is not None}
    torch.save(tensors, tmp_path / "model.pth")
    with pytest.raises(DamvsrError, match=cause):
        load_model(tmp_path / "model.pth")


@pytest.mark.parametrize("content", [b"", b"PK\3\4", b"\x10\0\0\0\0\0\0\0{"])
def test_a_file_that_is_no_checkpoint_is_refused(tmp_path, content):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(DamvsrError, match="damaged"):
        load_model(tmp_path / "model.pth")


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.pth").write_bytes(pickle.dumps({"state_dict": Touch()}, 2))
    with pytest.raises(DamvsrError, match="plain weights"):
        load_model(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["default", "faithful"])
@pytest.mark.parametrize("scale", [2, 4])
def test_the_bundled_models_are_small(scale, name):
    assert bundled_model(scale, name).architecture.scale == scale
    assert (BUNDLED / f"{name}_x{scale}.safetensors").stat().st_size <= 4e6


@pytest.mark.slow
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["official", "compact", "gated"])
def test_no_tensor_is_left_on_the_cpu_when_the_network_is_not(family, precision, inference):
    architecture = {
        "official": Architecture(blocks=(1, 1, 1, 1), reconstruction_blocks=1),
        "compact": load_model(compact_file(4)).architecture,
        "gated": GatedArchitecture(),
    }[family]
    network = build(architecture).set_precision(precision).to("meta")
    result = network(torch.empty(1, 3, 3, 30, 45, device="meta"))
    assert (result.shape, result.dtype) == ((1, 3, 3, 120, 180), torch.float32)
