import json
import os
import shutil
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from safetensors.torch import save_file

from damvsr import DamvsrError, Host, load_controlnet, load_svd
from damvsr.damvsr_core.loading.checkpoints import digest_of
from damvsr.video_core.runtime.safetensors_file import DTYPES
from damvsr.video_core.runtime.weights import read_weights, weight_files


def saved(tensors, path):
    save_file(tensors, path)
    return path


@pytest.mark.slow
def test_only_the_tensors_that_differ_are_held_for_the_backward_pass(models, svd, tmp_path):
    trained = tiny.weights("unet_backward")
    assert svd.backward.keys() == trained.keys()
    nudged = {"conv_in.bias": tiny.weights("unet")["conv_in.bias"] * 1.05}
    for dtype in (torch.float16, torch.bfloat16):
        whole = {k: v.to(dtype) for k, v in (tiny.weights("unet") | trained | nudged).items()}
        model = load_svd(models / tiny.SVD, saved(whole, tmp_path / f"{dtype}.safetensors"))
        assert model.backward.keys() == trained.keys() | nudged.keys()
    alone = load_svd(models / tiny.SVD, saved(trained, tmp_path / "alone.safetensors"))
    assert alone.digests["backward"] == svd.digests["backward"]


def test_a_base_far_from_the_backward_unet_is_reported_as_svd_xt(models, tmp_path):
    other = tiny.weights("unet", "xt ")
    tuned = {key: value + 0.05 * other[key] for key, value in tiny.weights("unet").items()}
    shutil.copytree(models / tiny.SVD, tmp_path / "xt", ignore=shutil.ignore_patterns("unet"))
    tiny.save_folder(tmp_path / "xt" / "unet", "unet", tuned)
    with pytest.raises(DamvsrError, match=r"differs by 5% .* SVD-XT .* use the 14-frame"):
        load_svd(tmp_path / "xt", models / tiny.DAM_VSR / "unet")
    allowed = load_svd(tmp_path / "xt", models / tiny.DAM_VSR / "unet", any_base=True)
    assert allowed.backward.keys() == tuned.keys()


@pytest.mark.parametrize(
    "spelling",
    [
        lambda key: f"base_model.model.{key}",
        lambda key: f"decoder.{key.replace('.weight', '.default.weight')}",
        lambda key: (
            f"vae.decoder.{key.replace('lora_A', 'lora.down').replace('lora_B', 'lora.up')}"
        ),
    ],
)
def test_the_lora_is_read_in_every_common_spelling(models, svd, tmp_path, spelling):
    lora = {spelling(key): value for key, value in tiny.weights("vae_lora").items()}
    model = load_svd(models / tiny.SVD, decoder_lora=saved(lora, tmp_path / "lora.safetensors"))
    assert model.digests["lora"] == svd.digests["lora"]


def test_wrong_files_are_refused_with_what_is_wrong(models, tmp_path):
    svd, ours, lora = models / tiny.SVD, models / tiny.DAM_VSR, tiny.weights("vae_lora")
    controlnet = tiny.weights("controlnet")
    extra = tiny.save_folder(tmp_path / "extra", "controlnet", controlnet | {"x": torch.ones(1)})
    huge = tiny.save_folder(tmp_path / "huge", "controlnet", layers_per_block=10**9)
    broken = tiny.save_folder(tmp_path / "broken", "controlnet")
    (broken / "config.json").write_text("{")
    half = saved(dict(list(lora.items())[1:]), tmp_path / "half.safetensors")
    some = saved(dict(list(tiny.weights("unet_backward").items())[3:]), tmp_path / "some.sft")
    for message, load in {
        r"not a ControlNet .* lacks 'controlnet_\S+ and 41 more": lambda: load_controlnet(
            svd / "unet"
        ),
        "'x' is left over": lambda: load_controlnet(extra),
        "layers_per_block is not like SVD's 2": lambda: load_controlnet(huge),
        "not a ControlNet": lambda: load_controlnet(broken),
        "no weights at": lambda: load_controlnet(tmp_path / "absent"),
        "no 'vae' folder": lambda: load_svd(ours),
        "not a backward UNet .* and 798 more": lambda: load_svd(svd, ours / "controlnet"),
        "not a backward UNet .* lacks .*attn1": lambda: load_svd(svd, some),
        "not a LoRA .* adapts nothing": lambda: load_svd(svd, decoder_lora=ours / "controlnet"),
        "only half of the pair": lambda: load_svd(svd, decoder_lora=half),
    }.items():
        with pytest.raises(DamvsrError, match=message):
            load()


def test_no_code_in_a_checkpoint_is_run(models, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (path := tmp_path / "lora.safetensors").open("wb") as file:
        torch.save({"weight": Trap()}, file)
    with pytest.raises(DamvsrError, match="not a file of plain weights"):
        load_svd(models / tiny.SVD, decoder_lora=path)
    assert not (tmp_path / "ran").exists()


def test_shards_and_lone_files_load_as_the_folder_does(rgb, tmp_path):
    items = list(tiny.weights("controlnet").items())
    for n in (1, 2):
        name = f"diffusion_pytorch_model-0000{n}-of-00002"
        tiny.save_folder(tmp_path / "shards", "controlnet", dict(items[n - 1 :: 2]), name)
    lone = tmp_path / "mine.safetensors"
    save_file(dict(items), lone, {"controlnet": json.dumps(tiny.config("controlnet"))})
    assert {load_controlnet(path).checkpoint.digest for path in (tmp_path / "shards", lone)} == {
        rgb.checkpoint.digest
    }


def test_the_smallest_safe_copy_of_the_weights_is_chosen():
    names = ["m.bin", "m.safetensors", "m.fp16.safetensors", "._m.fp16.safetensors", "config.json"]
    assert weight_files(names) == ["m.fp16.safetensors"]
    assert weight_files([".cache/m.safetensors", "m.bin"]) == ["m.bin"]


def test_the_backward_unet_is_found_in_a_whole_pipeline(models, svd, tmp_path):
    pipeline = shutil.copytree(models / tiny.SVD, tmp_path / "unet", ignore=lambda *_: ["unet"])
    shutil.copytree(models / tiny.DAM_VSR / "unet", pipeline, dirs_exist_ok=True)
    assert load_svd(models / tiny.SVD, pipeline).digests["backward"] == svd.digests["backward"]


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's list of mappings")
def test_weights_are_mapped_once_and_read_only(tmp_path):
    held = load_controlnet(tiny.save_folder(tmp_path, "controlnet"))
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert [line.split()[1] for line in maps if str(tmp_path) in line] == ["r--s"] and held


def test_every_kind_of_tensor_is_read_as_it_was_saved(tmp_path):
    tensors = {str(dtype): torch.arange(6).view(2, 3).to(dtype) for dtype in DTYPES.values()}
    tensors |= {"empty": torch.zeros(0, 3), "scalar": torch.tensor(2.0)}
    found = read_weights(saved(tensors, tmp_path / "weights"))
    assert found.keys() == tensors.keys()
    for key, value in tensors.items():
        assert found[key].dtype == value.dtype and torch.equal(found[key].float(), value.float())
    found["scalar"].zero_()  # unless they are asked for mapped, they are the caller's own


@pytest.mark.parametrize(
    "change",
    [
        {"data_offsets": [8, 16]},
        {"data_offsets": [-8, 0]},
        {"shape": [3]},
        {"shape": [-1, -2]},
        {"shape": None},
        {"shape": [2**62], "data_offsets": [0, 2**64]},
    ],
)
def test_a_header_that_does_not_fit_its_file_is_refused(tmp_path, change):
    def read(entry):
        header = json.dumps({"w": entry}).encode()
        (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
        return read_weights(tmp_path / "w")

    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    assert read(entry)["w"].tolist() == [0, 0]
    with pytest.raises(DamvsrError, match="it is damaged"):
        read(entry | change)


@pytest.mark.parametrize("write", [save_file, torch.save])
def test_reading_and_hashing_can_be_cancelled_between_any_two_tensors(tmp_path, write):
    class Counting(Host):
        pulses = 0

        def pulse(self, ahead=0):
            self.pulses += 1

    write({str(n): torch.ones(2) for n in range(100)}, tmp_path / "weights")
    reading, hashing = Counting("cpu"), Counting("cpu")
    with reading.interruptible():
        tensors = read_weights(tmp_path / "weights")
    with hashing.interruptible():
        digest = digest_of(tensors)
    assert digest == digest_of(tensors) and min(reading.pulses, hashing.pulses) >= 100
