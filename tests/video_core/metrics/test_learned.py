"""On seeded weights, against each library's own entry point."""

import hashlib
import sys
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from footage import scene
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torchmetrics.functional.image import dists, learned_perceptual_image_patch_similarity
from torchvision import models

from damvsr import DamvsrError, Video
from damvsr.video_core.metrics import dover, learned
from damvsr.video_core.metrics.scoring import evaluate
from damvsr.video_core.metrics.vgg import VGG16
from damvsr.video_core.models.releases import default_models_folder
from damvsr.video_core.ops.downscale import to_8_bits

CLIP = to_8_bits(scene(2, 64, 96))
PLANES = CLIP.permute(0, 3, 1, 2)
LACKS_ONNXRUNTIME = sys.version_info >= (3, 15) and not find_spec("onnxruntime")
needs_onnxruntime = pytest.mark.skipif(LACKS_ONNXRUNTIME, reason="onnxruntime has no 3.15 build")
needs_pyiqa = pytest.mark.skipif(not find_spec("pyiqa"), reason="needs noncommercial-metrics")


@pytest.fixture(autouse=True)
def empty_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    torch.manual_seed(0)


def allow_legacy_checkpoints(monkeypatch):
    """torchmetrics loads its own heads with torch.load's defaults, which refuse their format."""
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))


def measure(name, folder, truth=None):
    return evaluate(Video.from_batch(CLIP), truth, metrics=[name], weights=folder).values[name]


def test_absent_weights_are_named(tmp_path):
    scores = evaluate(Video.from_batch(CLIP), Video.from_batch(CLIP), weights=tmp_path)
    assert scores.skipped.keys() == learned.LEARNED.keys()
    assert "LPIPS is skipped: its weights, 'alexnet-owt-7be5be79.pth'" in str(scores)
    assert f'DISTS is skipped: it needs damvsr download vgg16 --models "{tmp_path}"' in str(scores)


def test_lpips(tmp_path, monkeypatch):
    alexnet = models.alexnet()
    torch.save(
        alexnet.features.state_dict(prefix="features."), tmp_path / "alexnet-owt-7be5be79.pth"
    )
    ours = measure("lpips", tmp_path, Video.from_batch(CLIP.flip(1)))
    allow_legacy_checkpoints(monkeypatch)
    monkeypatch.setattr(models, "alexnet", lambda weights: alexnet)
    theirs = learned_perceptual_image_patch_similarity(PLANES, PLANES.flip(2), normalize=True)
    assert ours == pytest.approx(theirs.item(), rel=1e-4)


@pytest.mark.parametrize("name", ["lpips-vgg", "dists"])
def test_the_metrics_on_vgg16_from_where_it_is_downloaded(tmp_path, monkeypatch, name):
    features = models.vgg.make_layers(models.vgg.cfgs["D"])
    for weight in (weight for weight in features.parameters() if weight.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    (path := VGG16.path_in(default_models_folder())).parent.mkdir(parents=True)
    save_file(features.state_dict(prefix="features."), path)
    ours = measure(name, None, Video.from_batch(CLIP.flip(1)))
    allow_legacy_checkpoints(monkeypatch)
    for module in (models, dists):
        monkeypatch.setattr(module, "vgg16", lambda weights: SimpleNamespace(features=features))
    if name == "dists":
        theirs = dists.deep_image_structure_and_texture_similarity(PLANES, PLANES.flip(2)).mean()
    else:
        theirs = learned_perceptual_image_patch_similarity(
            PLANES, PLANES.flip(2), "vgg", normalize=True
        )
    assert ours == pytest.approx(theirs.item(), rel=1e-4) and ours > 0.01


@pytest.mark.parametrize("name", ["lpips", "dists", pytest.param("dover", marks=needs_onnxruntime)])
def test_a_wrong_file_is_refused(tmp_path, name):
    torch.save({"other": torch.ones(1)}, tmp_path / learned.LEARNED[name].file)
    with pytest.raises(DamvsrError, match="Cannot use"):
        measure(name, tmp_path, Video.from_batch(CLIP))


@pytest.mark.skipif(not LACKS_ONNXRUNTIME, reason="needs Python 3.15 without onnxruntime")
def test_dover_is_skipped_with_the_reason_that_onnxruntime_is_missing(tmp_path):
    scores = evaluate(Video.from_batch(CLIP), metrics=["dover"], weights=tmp_path)
    assert "DOVER is skipped: it needs onnxruntime" in str(scores)
    assert "no build for 3.15" in str(scores)


@needs_onnxruntime
def test_dover_fuses_the_scores_of_both_views(tmp_path):
    import onnx

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        dover (float[1,3,32,224,224] aes_view, float[2,3,32,224,224] tech_view)
            => (float aesthetic, float technical) {
            aesthetic = ReduceMin<keepdims=0>(aes_view)
            technical = ReduceMax<keepdims=0>(tech_view)
        }""")
    onnx.save(model, tmp_path / "onnx_dover.onnx")
    flat = Video.from_batch(torch.tensor([122, 119, 108]).expand(3, 40, 40, 3) / 255)
    aesthetic, technical = (122 - 123.675) / 58.395, (108 - 103.53) / 57.375
    fused = (technical - 0.1107) / 0.07355 * 0.6104 + (aesthetic + 0.08285) / 0.03774 * 0.3896
    score = evaluate(flat, metrics=["dover"], weights=tmp_path).values["dover"]
    assert score == pytest.approx(100 * torch.tensor(fused).sigmoid().item(), abs=0.01)


@settings(max_examples=12)
@given(length=st.integers(1, 100_000), clips=st.integers(1, 2))
def test_dover_samples_only_frames_that_exist(length, clips):
    views = dover.Views(length, clips)
    assert [len(each) for each in (views.whole, *views.runs)] == [32] * (1 + clips)
    assert all(0 <= index < length for each in (views.whole, *views.runs) for index in each)


def test_dovers_fragments_are_unscaled_and_come_one_from_each_cell():
    y, x = torch.meshgrid(torch.arange(350.0), torch.arange(700.0), indexing="ij")
    views = dover.Views(1, 1)
    views.add(0, torch.stack([y, x, x]))
    rows, columns, _ = views.technical[0, :, -1].view(3, 7, 32, 7, 32)
    assert (rows.diff(dim=1) == 1).all() and (columns.diff(dim=3) == 1).all()
    assert (rows // 50 == torch.arange(7).view(7, 1, 1, 1)).all()
    assert (columns // 100 == torch.arange(7).view(7, 1)).all()


@pytest.mark.noncommercial
@needs_pyiqa
def test_clip_iqa_checks_its_file_and_is_skipped_without_torchscript(tmp_path, monkeypatch):
    (tmp_path / "RN50.pt").write_bytes(b"weights")
    with pytest.raises(DamvsrError, match="only OpenAI's own file"):
        measure("clip-iqa", tmp_path)
    monkeypatch.setattr(learned, "CLIP_SHA256", hashlib.sha256(b"weights").hexdigest())
    monkeypatch.delattr(torch.jit, "load", raising=False)
    scores = evaluate(Video.from_batch(CLIP), metrics=["clip-iqa"], weights=tmp_path)
    assert "CLIP-IQA is skipped: pyiqa needs torch.jit.load" in str(scores)


@pytest.mark.noncommercial
@needs_pyiqa
@pytest.mark.parametrize("name", ["musiq", "brisque", "clip-iqa"])
def test_pyiqas_metrics(tmp_path, monkeypatch, name):
    import pyiqa

    path = tmp_path / learned.LEARNED[name].file
    options = {"pretrained_model_path": str(path)}
    if name == "musiq":
        torch.save(pyiqa.create_metric(name, pretrained=False).net.state_dict(), path)
        options["pretrained"] = False
    elif name == "brisque":
        torch.save((torch.rand(5, 1), torch.rand(5, 36)), path)
    else:
        if not hasattr(torch.jit, "load"):
            pytest.skip("this PyTorch has no TorchScript")
        from pyiqa.archs.clip_model import CLIP as Clip

        network = Clip(16, 32, (1, 1, 1, 1), 8, None, 77, 49408, 64, 1, 1)
        shell = torch.nn.Module()
        vars(shell).update(vars(network))
        torch.jit.trace_module(shell, {}).save(path)
        monkeypatch.setattr(learned, "CLIP_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
        options = {"backbone": str(path)}
    theirs = pyiqa.create_metric(name.replace("-", ""), device="cpu", **options)(PLANES)
    assert measure(name, tmp_path) == pytest.approx(theirs.mean().item(), rel=1e-4)
