import json

import pytest
import tiny
import torch
from comfyui import run_script
from safetensors.torch import load_file, save_file

from damvsr import DamvsrError, load_svd

CONFIGS = {
    "unet": json.dumps(tiny.config("unet")),
    "vae": json.dumps({"block_out_channels": [32, 64, 64, 64]}),
    "image_encoder": json.dumps(tiny.config("image_encoder")),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("svd")
    paths = folder / "svd.safetensors", folder / "results.safetensors"
    run_script("comfy_svd.py", *paths, text=json.dumps(CONFIGS))
    return paths[0], load_file(paths[1])


@pytest.mark.usefixtures("inference")
def test_a_single_file_computes_what_comfyuis_own_svd_does(saved):
    svd, theirs = load_svd(saved[0]), saved[1]
    time, ids = torch.tensor([0.5]), torch.tensor([[6, 127, 0.02]])
    ours = {
        "velocity": svd.denoiser(torch.float32)(
            theirs["sample"][None], time, theirs["context"], ids
        ),
        "encoded": svd.encoder(theirs["pixels"]),
        "decoded": svd.decoder(torch.float32)(0.18215 * theirs["sample"][:2, :4]),
    }
    for name, value in ours.items():  # the two libraries' norms differ in epsilon
        assert (value - theirs[name]).norm() / theirs[name].norm() < 1e-3, name
    for key, value in svd.image_encoder.tensors.items():
        assert torch.equal(value, theirs[key])


def test_another_kind_of_checkpoint_is_refused_by_the_files_own_names(saved, tmp_path):
    stored, path = load_file(saved[0]), tmp_path / "other.safetensors"
    save_file({k: v for k, v in stored.items() if "time_stack" not in k}, path, CONFIGS)
    with pytest.raises(
        DamvsrError, match=r"not Stable Video Diffusion: it lacks 'model\..*time_stack"
    ):
        load_svd(path)
    save_file({**stored, "model.diffusion_model.more": torch.ones(1)}, path, CONFIGS)
    with pytest.raises(DamvsrError, match=r"'model\.diffusion_model\.more' is left over"):
        load_svd(path)
