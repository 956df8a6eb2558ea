import io
import json
import mmap
import os
import pickle
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import torch

from damvsr import DamvsrError
from damvsr.video_core.runtime.weights import read_weights, write_weights

each_container = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


class Call:
    """Unpickling it without restrictions calls `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.function, self.arguments = function, arguments

    def __reduce__(self):
        return self.function, self.arguments


def save_checkpoint(content, path, is_zip, protocol=2):
    torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    return path


def create_zip(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "3")
    return buffer.getvalue()


def create_tar(name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", encoding="latin1") as archive:
        archive.format = tarfile.USTAR_FORMAT
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def test_weights_are_read_where_mapping_rewinds_the_file_as_on_windows(tmp_path, monkeypatch):
    def rewinding(descriptor, *given, mapping=mmap.mmap, **named):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return mapping(descriptor, *given, **named)

    monkeypatch.setattr(mmap, "mmap", rewinding)
    weights = {"first": torch.arange(5000.0), "second": torch.arange(7)}
    write_weights(weights, tmp_path / "model.safetensors")
    torch.testing.assert_close(read_weights(tmp_path / "model.safetensors"), weights)


@each_container
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_checkpoints_are_read_in_every_container_and_protocol(tmp_path, is_zip, protocol):
    dtypes = torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool
    weights = torch.nn.BatchNorm2d(3).state_dict()
    weights |= {str(dtype): torch.arange(6).view(2, 3).T.to(dtype) for dtype in dtypes}
    weights["parameter"] = torch.nn.Parameter(torch.rand(4))
    metadata = {"milestones": Counter([5, 9]), "shape": torch.Size([2, 3]), "frozen": {"head"}}
    path = save_checkpoint({"params": weights, **metadata}, tmp_path / "m.pth", is_zip, protocol)
    loaded = read_weights(path)
    torch.testing.assert_close(loaded.pop("params"), weights, rtol=0, atol=0)
    assert loaded == metadata


@each_container
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("function", [os.mkdir, Path.touch, eval, torch.save])
def test_a_pickle_that_names_another_callable_is_refused_without_calling_it(
    tmp_path, is_zip, protocol, function
):
    marker = str(tmp_path / "marker")
    arguments = {
        os.mkdir: [marker],
        Path.touch: [Path(marker)],
        eval: [f"open({marker!r}, 'w').close()"],
        torch.save: [0, marker],
    }[function]
    content = {"weight": torch.ones(2), "extra": Call(function, *arguments)}
    path = save_checkpoint(content, tmp_path / "model.pth", is_zip, protocol)
    with pytest.raises(DamvsrError, match=r"its pickle names '\w+\.[\w.]+', which could run code"):
        read_weights(path)
    assert not Path(marker).exists()
    torch.load(path, weights_only=False)
    assert Path(marker).exists()


@pytest.mark.parametrize("index", [1, 2, 3, 4])
def test_every_pickle_of_a_legacy_checkpoint_is_restricted(tmp_path, index):
    parts = [torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}, {}, []]
    parts[index] = Call(os.mkdir, str(tmp_path / "marker"))
    (tmp_path / "model.pth").write_bytes(b"".join(pickle.dumps(part, 4) for part in parts))
    with pytest.raises(DamvsrError, match=r"its pickle names '\w+\.mkdir'"):
        read_weights(tmp_path / "model.pth")
    assert not (tmp_path / "marker").exists()


def test_a_pickle_cannot_set_attributes_on_an_allowed_function(tmp_path):
    parts = [torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}]
    function = pickle.GLOBAL + b"torch._utils\n_rebuild_tensor_v2\n"
    state = pickle.dumps({"dump_patches": True}, 1).removesuffix(pickle.STOP)
    pickles = [pickle.dumps(part, 4) for part in parts]
    pickles += [function + state + pickle.BUILD + pickle.STOP, pickle.dumps([], 4)]
    (tmp_path / "model.pth").write_bytes(b"".join(pickles))
    with pytest.raises(DamvsrError):
        read_weights(tmp_path / "model.pth")
    assert not hasattr(torch._utils._rebuild_tensor_v2, "dump_patches")


UNSUPPORTED_FILES = [
    ("an ONNX model", b"\x08\x08\x12\x07pytorch\x1a\x052.6.0:\x00"),
    ("a GGUF model", b"GGUF\3\0\0\0"),
    ("part of an ncnn model", b"7767517\n4 5\n"),
    ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
    ("a web page", b"\n<!DOCTYPE html><title>Not found</title>"),
    ("a script", b'"""An architecture."""\nimport torch\n'),
    ("a script", b"#!/bin/sh\n"),
    ("a text file", b'{"conf":{"scale": 4}}'),
    ("a Python pickle", pickle.dumps({"scale": 4})),
    ("a zip archive", create_zip("models/4x.pth")),
    ("a TorchScript program", create_zip("m/data.pkl", "m/constants.pkl", "m/version")),
    ("a tar archive", create_tar("storages")),
    (
        "a tar archive",
        create_tar(pickle.dumps(torch.serialization.MAGIC_NUMBER, 2).decode("latin1")),
    ),
    ("a file of an unknown format", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
]


@pytest.mark.parametrize(
    ("description", "content"), UNSUPPORTED_FILES, ids=[name for name, _ in UNSUPPORTED_FILES]
)
def test_another_format_is_refused_as_what_it_is(tmp_path, description, content):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(DamvsrError, match=f": it is {description}, not a safetensors or PyTorch"):
        read_weights(tmp_path / "model.pth")


def test_a_checkpoint_that_the_environment_rules_out_is_not_called_damaged(tmp_path, monkeypatch):
    path = save_checkpoint({"weight": torch.ones(2)}, tmp_path / "model.pth", True, protocol=4)
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(DamvsrError, match="TORCH_FORCE_WEIGHTS_ONLY_LOAD rules out"):
        read_weights(path)


def test_an_unsupported_dtype_is_named(tmp_path):
    header = json.dumps({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "model").write_bytes(len(header).to_bytes(8, "little") + header + bytes(1))
    with pytest.raises(DamvsrError, match="the unsupported dtype 'F4'"):
        read_weights(tmp_path / "model")


@each_container
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_truncated_checkpoint_is_damaged(tmp_path, is_zip, protocol):
    path = save_checkpoint({"weight": torch.ones(40)}, tmp_path / "model.pth", is_zip, protocol)
    content = path.read_bytes()
    for length in (0, *range(32, len(content), 7)):
        path.write_bytes(content[:length])
        with pytest.raises(DamvsrError, match="it is damaged"):
            read_weights(path)
