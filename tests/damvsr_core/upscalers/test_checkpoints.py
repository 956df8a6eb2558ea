import json
import math
import os
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from damvsr import DamvsrError
from damvsr.damvsr_core.upscalers import sd_turbo
from damvsr.damvsr_core.upscalers.checkpoints import _COMPUTED
from damvsr.damvsr_core.upscalers.noise_predictor import NOISE_PREDICTOR
from damvsr.damvsr_core.upscalers.resshift_networks import AUTOENCODER, UNET

LAYOUTS = {
    "predictor": NOISE_PREDICTOR,
    "resshift_unet": UNET,
    "resshift_autoencoder": AUTOENCODER,
    **sd_turbo.LAYOUTS,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_full_size_networks_have_the_released_keys_and_shapes(name, released_shapes):
    released = {
        key.removeprefix("text_model."): torch.empty(shape, device="meta")
        for key, shape in released_shapes[name].items()
        if not key.endswith(_COMPUTED)
    }
    network = LAYOUTS[name].empty(released)
    ours = LAYOUTS[name].as_stored(network.state_dict())
    assert len(ours) == len(network.state_dict())
    assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in released.items()}


@pytest.mark.parametrize(
    ("name", "published_bytes"),
    [("unet", 1_731_904_736), ("vae", 167_335_342), ("text_encoder", 680_820_392)],
)
def test_sd_turbos_manifest_gives_its_files_sizes_to_the_byte(
    name, published_bytes, released_shapes
):
    """A safetensors file is a header that spells out each key and shape, and then the values."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for key, shape in sorted(released_shapes[name].items()):
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[key] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
    length = len(json.dumps(header, separators=(",", ":")))
    assert 8 + length + -length % 8 + end == published_bytes


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
def test_a_trainers_wrappers_are_taken_off(files, tmp_path, prefix):
    plain = files["predictor"]
    wrapped = {prefix + key: value for key, value in torch.load(plain).items()}
    torch.save({"state_dict": wrapped, "iters_start": 9}, path := tmp_path / "wrapped.pth")
    assert NOISE_PREDICTOR.read(path).digest == NOISE_PREDICTOR.read(plain).digest


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("decoder.up.1.upsample.conv.bias", None, "it lacks '{}'"),
        ("quantize.embedding.weight", None, "it lacks '{}'"),
        ("quantize.embedding.weight", torch.tensor(1.0), "'{}' is ()"),
        ("encoder.mid.attn_1.q.weight", torch.ones(2), "'{}' is (2,), not (64, 64, 1, 1)"),
        ("loss.scale", torch.ones(1), "'{}' is left over"),
    ],
)
def test_a_misfit_is_named_as_the_file_spells_it(files, tmp_path, key, value, complaint):
    tensors = torch.load(files["resshift_autoencoder"]) | {key: value}
    torch.save({k: v for k, v in tensors.items() if v is not None}, path := tmp_path / "vq.pth")
    sentence = f"'{path}' is not ResShift's autoencoder: {complaint.format(key)}."
    with pytest.raises(DamvsrError, match=re.escape(sentence)):
        AUTOENCODER.read(path)


def test_another_models_text_encoder_is_refused(published, files, tmp_path):
    folder = shutil.copytree(published / "sd-turbo", tmp_path / "sd-turbo")
    narrower = {
        key: value[tuple(slice(64 if side == 128 else side) for side in value.shape)].contiguous()
        for key, value in load_file(files["text_encoder"]).items()
    }
    save_file(narrower, folder / "text_encoder" / files["text_encoder"].name)
    with pytest.raises(DamvsrError, match="its text encoder does not fit its UNet"):
        sd_turbo.read(folder)


def test_code_in_a_file_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(DamvsrError, match="not a file of plain weights"):
        UNET.read(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()
