"""The network as a run begins."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ...video_core.models.video_model import VideoModel
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.weights import check_keys, expecting, named_weights, read_weights
from ..checkpoint import load_model
from ..networks.eavsr.network import Network
from ..networks.gated import SUBPIXELS, GatedArchitecture, GatedNetwork
from .recipe import Recipe

VGG16_LAYERS = {"conv1_1": 0, "conv1_2": 2, "conv2_1": 5, "conv2_2": 7, "conv3_1": 10}


def new_network(recipe: Recipe, start_from: Path | None) -> VideoModel:
    network = GatedNetwork(recipe.gated) if recipe.gated else Network(recipe.architecture)
    weights = network.state_dict()
    (_start_gated if recipe.gated else _start_eavsr)(weights)
    donor = load_model(start_from) if start_from else None
    if recipe.gated and isinstance(donor, GatedNetwork):
        _check_gated_widths(recipe.gated, donor.architecture, start_from)
    given = donor.state_dict() if donor else {}
    if any(key.startswith("spynet.") and key not in given for key in weights):
        raise DamvsrError(
            "SPyNet is never trained: start from a checkpoint that holds it, or set spynet = false."
        )
    if recipe.borrow == "spynet":
        given = {key: value for key, value in given.items() if key.startswith("spynet.")}
    if recipe.vgg16:
        given |= _encoder_weights(recipe.vgg16, weights)
    if recipe.network.scale == 2 and len(given.get("to_pixels.weight", ())) == 3 * 4**2:
        # Each pixel at x2 is the mean of four at x4.
        phases = given["to_pixels.weight"].unflatten(0, (3, 2, 2, 2, 2))
        given["to_pixels.weight"] = phases.mean((2, 4)).flatten(0, 2)
    given.pop("state_limit", None)  # a setting, which is the recipe's to give
    fitting = {k: v for k, v in given.items() if k in weights and weights[k].shape == v.shape}
    if start_from and not fitting:
        raise DamvsrError(f"None of the weights in '{start_from}' fits the recipe's architecture.")
    network.load_state_dict(fitting, strict=False)
    return network


def _check_gated_widths(
    expected: GatedArchitecture, actual: GatedArchitecture, path: Path | None
) -> None:
    """With other widths few layers would fit, and the run would start almost from scratch."""
    if replace(actual, scale=expected.scale) != expected:
        raise DamvsrError(
            f"'{path}' has features = {actual.features} and widths = {list(actual.widths)}; the "
            f"recipe's 'gated' has {expected.features} and {list(expected.widths)}."
        )


def make_x2_network(trunk: GatedNetwork, recipe: Recipe, start_from: Path | None) -> VideoModel:
    """Return an x2 network that shares every layer but `to_pixels` with the x4 network `trunk`."""
    architecture = replace(trunk.architecture, scale=2)
    network = new_network(recipe.model_copy(update={"gated": architecture}), start_from)
    for name, layer in trunk.named_children():
        if name != "to_pixels":
            network.add_module(name, layer)
    return network


def _start_eavsr(weights: Mapping[str, Tensor]) -> None:
    """As its skip alone, aligned by the base flow, with a plain kernel's taps."""
    for key, value in weights.items():
        if any(part in key for part in ("to_pixels", "conv_last", "trans_l", "_conv.")):
            value.mul_(0.02)
        if key.endswith("transform_matrix_conv.bias"):
            value.view(-1, 2, 2).copy_(torch.eye(2))


def _start_gated(weights: Mapping[str, Tensor]) -> None:
    """As its skip alone, with an open gate, and with features that are already subpixel images."""
    for key, value in weights.items():
        value.mul_(0.05 if "to_pixels" in key else 0.3 if key.endswith(".1.weight") else 1.8)
    weights["gate.1.bias"].fill_(1.5)
    offsets = (torch.arange(SUBPIXELS)[:, None] + 0.5) / SUBPIXELS - 0.5 - torch.arange(-1, 2)
    for index, image in enumerate(weights["encoder.0.weight"].split(SUBPIXELS**2)[:2]):
        narrowness = 1 + 0.6 * index
        tents = (1 - narrowness * offsets.abs()).clamp(min=0) * narrowness
        kernels = torch.einsum("yi,xj->yxij", tents, tents).flatten(0, 1)
        image.mul_(0.1)[:, :3] += kernels[:, None] / 3


def _encoder_weights(path: Path, network: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = {
        f"features.{index}.{part}": f"encoder.model.{layer}.{part}"
        for layer, index in VGG16_LAYERS.items()
        for part in ("weight", "bias")
    }
    if not network.keys() >= set(names.values()):
        raise DamvsrError("This network has no VGG16 layers: leave out 'vgg16'.")
    with expecting("VGG16", path):
        stored = {k: v for k, v in named_weights(read_weights(path)).items() if k in names}
        check_keys({theirs: network[ours] for theirs, ours in names.items()}, stored)
    return {names[key]: value for key, value in stored.items()}
