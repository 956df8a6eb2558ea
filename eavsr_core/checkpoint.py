"""Loading and saving networks. The architecture is read from the keys."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from ..video_core.models.image_model import recognise
from ..video_core.models.video_model import VideoModel
from ..video_core.runtime.choices import BUNDLED_MODELS, Bundled
from ..video_core.runtime.errors import check_choice
from ..video_core.runtime.weights import (
    check_keys,
    check_not_lora,
    expecting,
    named_weights,
    read_weights,
    write_weights,
)
from .networks.basicvsr import BasicVSR
from .networks.eavsr.network import Network
from .networks.gated import GatedNetwork
from .networks.steadied import SteadiedModel

FAMILIES: tuple[type[VideoModel], ...] = GatedNetwork, BasicVSR, Network
"""Each is asked in turn. The last takes any file, and says what that lacks."""
BUNDLED = Path(__file__).parent / "weights"


def bundled_model(scale: float, name: Bundled = "default") -> VideoModel:
    """The one of that name that suits upscaling by `scale`."""
    check_choice("A bundled model", name, BUNDLED_MODELS)
    return load_model(BUNDLED / f"{name}_x{2 if scale <= 2 else 4}.safetensors")


def load_model(path: str | PathLike[str]) -> VideoModel:
    """Load a file of any family, or any image model that spandrel reads. No code in it is run."""
    stored = read_weights(Path(path))
    with expecting("a video model, nor an image model that spandrel knows", Path(path)):
        try:
            return from_state_dict(stored)
        except ValueError:
            if image_model := recognise(stored):
                return SteadiedModel(image_model)
            check_not_lora(stored)
            raise


def save_model(network: VideoModel, path: Path, dtype: torch.dtype | None = None) -> None:
    """Write `network` to `path`, with its parameters, but not its buffers, converted to `dtype`."""
    parameters = {key: value.detach().to(dtype) for key, value in network.named_parameters()}
    write_weights(network.state_dict() | parameters, path)


def from_state_dict(stored: object) -> VideoModel:
    """Raises ValueError, saying why, unless the keys and shapes are exactly one network's."""
    given = _generator(stored)
    try:
        for family in FAMILIES:
            if architecture := family.read_architecture(tensors := family.respelled(given)):
                break
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from error
    except TypeError as error:
        raise ValueError("a weight has no dimensions") from error
    with torch.device("meta"):  # nothing is allocated for sizes that the file only claims
        check_keys(family(architecture).state_dict(), tensors)
    for key, value in tensors.items():
        if not value.isfinite().all():
            raise ValueError(f"'{key}' holds values that are not finite")
    with torch.random.fork_rng([]):
        network = family(architecture)
    network.load_state_dict(tensors)
    return network.eval()


def _generator(stored: object) -> dict[str, Tensor]:
    """The network's weights in a training run of ours, of BasicSR or of OpenMMLab."""
    if isinstance(stored, Mapping):
        stored = stored.get("network", stored.get("params_ema", stored.get("params", stored)))
    tensors = named_weights(stored)
    for prefix in ("generator_ema.", "generator."):
        if part := {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}:
            return part
    return tensors
