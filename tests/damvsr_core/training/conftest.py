import json

import pytest
import tiny
import torch
from footage import as_bytes, scene
from PIL import Image
from torchvision.models import resnet18

from damvsr.damvsr_core.catalogue import BACKWARD, CONTROLNET, SVD
from damvsr.damvsr_core.training.stage import Files

QUICK = {
    "steps": 4,
    "learning_rate": 1e-3,
    "precision": "fp32",
    "gradient_checkpointing": False,
    "frames": 2,
    "width": 64,
    "height": 64,
    "pool": 1,
    "validation_clips": 1,
}


@pytest.fixture(scope="session")
def files(models, tmp_path_factory):
    folder, ours = tmp_path_factory.mktemp("pictures"), models / tiny.DAM_VSR
    for seed in range(3):
        Image.fromarray(as_bytes(scene(1, 96, 96, seed))[0]).save(folder / f"{seed}.png")
    paths = {SVD: models / tiny.SVD, CONTROLNET: ours / "controlnet", BACKWARD: ours / "unet"}
    return Files(folder, paths)


@pytest.fixture(scope="session")
def write_recipe(tmp_path_factory):
    torch.manual_seed(0)
    torch.save(resnet18().state_dict(), classifier := tmp_path_factory.mktemp("resnet") / "18.pth")
    own = {
        "controlnet": {"hint_channels": [4, 4, 8, 8]},
        "backward": {"learning_rate": 4e-3},
        "decoder": {
            "rank": 4,
            "sampling_steps": 1,
            "classifier": str(classifier),
            "discriminator_channels": 4,
        },
    }

    def write(trains, **changes):
        settings = {"trains": trains, **QUICK, **own.get(trains, {}), **changes}
        path = tmp_path_factory.mktemp("recipe") / "recipe.toml"
        path.write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in settings.items() if v != ""))
        return path

    return write
