"""The metrics that need weights. Their libraries would download or unpickle them; these do not."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..models.releases import Release, default_models_folder
from ..runtime.errors import DamvsrError, explained
from ..runtime.weights import check_keys, named_weights, read_weights
from .dover import Dover
from .vgg import SMALLEST_SIDE, VGG16, AlexNetLpips, Vgg16

CLIP_SHA256 = "afeb0e10f9e5a86da6080e35cf09123aca3b358a0c3e3b6c78a7b63bc04b6762"


class UnavailableError(Exception):
    """Why a metric must be skipped, as the end of a sentence."""


def _lpips(path: Path, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    return AlexNetLpips(path).to(device)


def _on_vgg16(name: str) -> "Learned":
    def load(path: Path, device: torch.device) -> Any:
        return getattr(Vgg16(path).to(device), name)

    return Learned("torchmetrics", "metrics", "vgg16-397923af.pth", SMALLEST_SIDE, load, VGG16)


def _musiq(path: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    from pyiqa.archs.musiq_arch import MUSIQ

    network, weights = MUSIQ(pretrained=False), named_weights(read_weights(path))
    check_keys(network.state_dict(), weights)
    network.load_state_dict(weights)
    return network.eval().to(device)


def _clip_iqa(path: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    with explained(f"read '{path}'"), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != CLIP_SHA256:
            raise ValueError("it is TorchScript, so only OpenAI's own file is trusted")
    if not hasattr(torch.jit, "load"):
        raise UnavailableError(
            f"pyiqa needs torch.jit.load, which PyTorch {torch.__version__} lacks"
        )
    from pyiqa.archs.clipiqa_arch import CLIPIQA

    return CLIPIQA(backbone=str(path)).eval().to(device)


def _brisque(path: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    from pyiqa.archs.brisque_arch import brisque

    match read_weights(path):
        case [Tensor() as coefficients, Tensor(shape=[count, 36]) as vectors] if (
            coefficients.numel() == count
        ):
            return partial(brisque, sv_coef=coefficients.to(device), sv=vectors.to(device))
    raise ValueError("it does not hold an SVM's coefficients and vectors")


@dataclass(frozen=True)
class Learned:
    library: str
    extra: str
    file: str
    smallest_side: int
    load: Callable[[Path, torch.device], Any]
    release: Release | None = None
    """The same weights, as `damvsr download` fetches them."""


LEARNED = {
    "lpips": Learned("torchmetrics", "metrics", "alexnet-owt-7be5be79.pth", 31, _lpips),
    "lpips-vgg": _on_vgg16("lpips"),
    "dists": _on_vgg16("dists"),
    "musiq": Learned("pyiqa", "noncommercial-metrics", "musiq_koniq_ckpt-e95806b9.pth", 32, _musiq),
    "clip-iqa": Learned("pyiqa", "noncommercial-metrics", "RN50.pt", 32, _clip_iqa),
    "brisque": Learned("pyiqa", "noncommercial-metrics", "brisque_svm_weights.pth", 32, _brisque),
    "dover": Learned("onnxruntime", "metrics", "onnx_dover.onnx", 1, Dover),
}


def load_metric(name: str, folder: Path | None, device: torch.device) -> Any:
    """Weights are looked for in the folder, then where torchvision, pyiqa and we keep theirs."""
    metric, hub = LEARNED[name], Path(torch.hub.get_dir())
    if (
        metric.library == "onnxruntime"
        and sys.version_info >= (3, 15)
        and not find_spec(metric.library)
    ):
        raise UnavailableError(
            'it needs onnxruntime, which pip install ".[metrics]" installs only on Python 3.14 '
            "or earlier, as it has no build for 3.15"
        )
    folders = [folder] * bool(folder) + [hub / "checkpoints", hub / "pyiqa", hub / "clip"]
    paths = [each / metric.file for each in folders if each and (each / metric.file).is_file()]
    if not paths and (release := metric.release):
        if not (found := release.find(filter(None, [folder, default_models_folder()]))):
            where = f' --models "{folder}"' if folder else ""
            raise UnavailableError(f"it needs damvsr download {release.name}{where}")
        paths = [found]
    if not paths:
        raise UnavailableError(f"its weights, '{metric.file}', are not in '{folders[0]}'")
    if not find_spec(metric.library):
        raise UnavailableError(f'it needs pip install ".[{metric.extra}]"')
    try:
        with torch.random.fork_rng([]):
            return metric.load(paths[0], device)
    except ImportError as error:
        raise UnavailableError(f"{metric.library} cannot be imported ({error})") from error
    except ValueError as error:
        raise DamvsrError(f"Cannot use '{paths[0]}': {error}.") from error
