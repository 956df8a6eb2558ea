"""Which of spandrel's models are accepted, how they are tiled, and how they are copied."""

from dataclasses import replace

import pytest
import torch
from footage import scene
from safetensors.torch import save_file
from spandrel import ImageModelDescriptor, ModelLoader, ModelTiling
from spandrel.architectures.Compact import Compact, CompactArch
from spandrel.architectures.GFPGAN import GFPGAN
from spandrel.architectures.LaMa import LaMa
from spandrel.architectures.NAFNet import NAFNet, NAFNetArch
from spandrel.architectures.RCAN import RCAN
from spandrel.architectures.SwinIR import SwinIR

from damvsr import DamvsrError, Video, load_model, load_upscaler, upscale
from damvsr.damvsr_core.upscalers.single_image import ImageUpscaler
from damvsr.video_core.models.image_model import copy_image_model
from damvsr.video_core.runtime.host import Host

each_loader = pytest.mark.parametrize("load", [load_model, load_upscaler])


class RecordingHost(Host):
    def __init__(self, memory_bytes):
        super().__init__("cpu")
        self.memory_bytes, self.notices = memory_bytes, []

    def total_memory(self):
        return self.memory_bytes

    def notify(self, message):
        self.notices.append(message)


class Uncopyable:
    def __deepcopy__(self, memo):
        raise AssertionError("The host's state was copied.")


def create_compact_model():
    return CompactArch().load(Compact(num_feat=4, num_conv=1, upscale=2).state_dict())


def create_unshuffling_swinir():
    sizes = {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 8, "mlp_ratio": 2}
    module = SwinIR(**sizes, upscale=4, start_unshuffle=2, upsampler="nearest+conv")
    weights = {k.replace("conv_first.", "conv_first.1."): v for k, v in module.state_dict().items()}
    return ModelLoader().load_from_state_dict(weights)


def create_model_without_hyperparameters():
    del (model := create_compact_model()).model.hyperparameters
    return model


@each_loader
def test_a_legacy_checkpoint_gives_the_same_model_as_in_spandrel(tmp_path, load):
    weights, path = create_compact_model().model.state_dict(), tmp_path / "model.pth"
    torch.save({"params": weights}, path, pickle_protocol=4, _use_new_zipfile_serialization=False)
    clip = scene(2, 16, 24)
    expected = ModelLoader().load_from_file(path)(clip.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    result = upscale(Video.from_batch(clip), 2, model=load(path), steadiness=0)
    torch.testing.assert_close(result.to_batch(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "message"),
    [(GFPGAN, "GFPGAN is a face restoration model"), (LaMa, "LaMa is an inpainting model")],
)
def test_a_model_of_another_purpose_is_refused_as_what_it_is(tmp_path, architecture, message):
    with torch.device("meta"):
        shapes = architecture().state_dict()
    weights = {key: torch.zeros(()).expand(value.shape) for key, value in shapes.items()}
    torch.save(weights, tmp_path / "model.pth")
    for load in (load_model, load_upscaler):
        with pytest.raises(DamvsrError, match=message):
            load(tmp_path / "model.pth")


@each_loader
@pytest.mark.parametrize(
    "key", ["lora_unet_mid.lora_down.weight", "unet.to_q.lora_A.weight", "lora_te.hada_w1_a"]
)
def test_a_lora_is_refused_as_what_it_is(tmp_path, load, key):
    save_file({key: torch.zeros(4, 8)}, tmp_path / "style.safetensors")
    with pytest.raises(DamvsrError, match=r"style.safetensors' is not .*: it is a LoRA"):
        load(tmp_path / "style.safetensors")


@pytest.mark.parametrize("job", ["video", "keyframe"])
@pytest.mark.parametrize(
    ("tiling", "memory_bytes", "is_tiled", "notice_count"),
    [
        (ModelTiling.SUPPORTED, 1e12, True, 0),
        (ModelTiling.DISCOURAGED, 1e12, False, 0),
        (ModelTiling.DISCOURAGED, 1e9, True, 1),
        (ModelTiling.INTERNAL, 1e9, False, 0),
    ],
)
def test_spandrels_tiling_is_honoured(job, tiling, memory_bytes, is_tiled, notice_count):
    model, host, clip, sizes = (
        create_compact_model(),
        RecordingHost(memory_bytes),
        scene(1, 280, 600),
        [],
    )
    model.tiling = tiling
    model.model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[-2:]))
    if job == "video":
        upscale(Video.from_batch(clip), 2, model=model, steadiness=0, host=host).to_batch()
    else:
        upscaler = ImageUpscaler(model)
        upscaler.enhance(0, clip[0].permute(2, 0, 1), host)
        sizes.clear()
        upscaler.enhance(1, clip[0].permute(2, 0, 1), host)
    assert (sizes != [(280, 600)]) == is_tiled and sizes
    assert len(host.notices) == notice_count


@pytest.mark.parametrize("memory", [None, 1.7, 100])
def test_spandrels_tiling_does_not_change_the_cache_key(memory):
    model, video, fingerprints = create_compact_model(), Video.from_batch(scene(1, 280, 600)), set()
    for model.tiling in ModelTiling:
        result = upscale(video, 2, model=model, memory=memory, host=RecordingHost(1e12))
        fingerprints.add(result.fingerprint())
    assert len(fingerprints) == 1


def test_a_model_that_modifies_its_input_does_not_modify_the_source():
    module = RCAN(scale=2, n_resgroups=1, n_resblocks=1, n_feats=16)
    model, clip = ModelLoader().load_from_state_dict(module.state_dict()), scene(2, 16, 24)
    frames = [frame.contiguous().clone().permute(2, 0, 1) for frame in clip]  # channels last
    video = replace(Video.from_batch(clip), read=lambda start: (x for x in frames[start:]))
    upscale(video, 2, model=model).to_batch()
    assert torch.equal(torch.stack(frames), clip.permute(0, 3, 1, 2))


@pytest.mark.parametrize(
    "create_model",
    [
        create_compact_model,
        create_unshuffling_swinir,
        create_model_without_hyperparameters,
        lambda: NAFNetArch().load(NAFNet().state_dict()),  # spandrel does not detect this size
    ],
)
def test_a_copy_has_the_same_output_and_none_of_the_hosts_state(create_model):
    model, image = create_model(), torch.rand(1, 3, 32, 32)
    model.patcher, model.model.dynamic_pins = Uncopyable(), {"weights": Uncopyable()}
    copied = copy_image_model(model)
    assert isinstance(copied, ImageModelDescriptor) and not hasattr(copied.model, "dynamic_pins")
    assert torch.equal(copied(image), expected := model(image))
    for parameter in copied.model.parameters():
        parameter.data.zero_()
    assert torch.equal(model(image), expected)
