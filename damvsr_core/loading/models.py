"""Loading Stable Video Diffusion with DAM-VSR's additions, and video ControlNets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ...video_core.runtime.errors import DamvsrError, check_choice
from ...video_core.runtime.fingerprint import digest_of
from ...video_core.runtime.weights import expecting
from ..networks.appearance import Appearance
from ..networks.autoencoder import DOWNSCALE, Decoder, Encoder
from ..networks.controlnet import VideoControlNet
from ..networks.denoiser import Denoiser
from ..networks.shortcuts import shortened
from ..presets import PRECISIONS, ROLES, Precision, Role
from .adaptations import OtherBase, backward_differences, lora_changes
from .checkpoints import SvdCheckpoint, Tensors, read_checkpoint, read_tensors
from .single_file import read_single_file

AnyPath = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Svd:
    """Each network is made when it is first needed, and kept."""

    unet: SvdCheckpoint
    vae: SvdCheckpoint
    image_encoder: SvdCheckpoint
    backward: Tensors | None = None
    """The tensors in which the backward UNet differs."""
    lora: Tensors | None = None
    """What the LoRA adds to the VAE's weights."""
    precision: Precision = "auto"
    _made: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def tile_area(self) -> int:
        """The pixels of a frame in the UNet's training: 1024x576 for the released one."""
        return (DOWNSCALE * self.unet.config["sample_size"]) ** 2

    @cached_property
    def digests(self) -> dict[str, str]:
        return {
            "svd": " ".join(part.digest for part in (self.unet, self.vae, self.image_encoder)),
            "backward": digest_of(self.backward or {}),
            "lora": digest_of(self.lora or {}),
        }

    def denoiser(self, dtype: torch.dtype) -> Denoiser:
        if (key := ("denoiser", dtype)) not in self._made:
            backward = shortened(self.backward or {}, dtype)
            self._made[key] = Denoiser(self.unet.network(dtype), backward)
        return self._made[key]

    def appearance(self, dtype: torch.dtype) -> Appearance:
        if (key := ("appearance", dtype)) not in self._made:
            self._made[key] = Appearance(self.image_encoder.network(dtype))
        return self._made[key]

    @cached_property
    def encoder(self) -> Encoder:
        """Always float32: it overflows float16."""
        return Encoder(self.vae.network(torch.float32))

    def decoder(self, dtype: torch.dtype, with_lora: bool = False) -> Decoder:
        if (key := ("decoder", dtype, with_lora)) not in self._made:
            tensors = dict(self.vae.tensors)
            for name, change in (self.lora or {}).items() if with_lora else ():
                tensors[name] = tensors[name].float() + change
            self._made[key] = Decoder(replace(self.vae, tensors=tensors).network(dtype))
        return self._made[key]


@dataclass(frozen=True, eq=False)
class ControlNet:
    checkpoint: SvdCheckpoint
    role: Role
    _made: dict[torch.dtype, Any] = field(default_factory=dict, init=False, repr=False)

    def network(self, dtype: torch.dtype) -> VideoControlNet:
        if dtype not in self._made:
            self._made[dtype] = self.checkpoint.network(dtype)
        return self._made[dtype]


def load_svd(
    path: AnyPath,
    backward: AnyPath | None = None,
    decoder_lora: AnyPath | None = None,
    precision: Precision = "auto",
    any_base: bool = False,
) -> Svd:
    """`path` is a diffusers folder or `svd.safetensors`; the other two are DAM-VSR's.

    A base that the backward UNet was not trained from is refused, unless `any_base` is set.
    """
    check_choice("The precision", precision, PRECISIONS)
    path = Path(path)
    with expecting("Stable Video Diffusion", path):
        unet, vae, image_encoder = _read_folder(path) if path.is_dir() else read_single_file(path)
        if image_encoder.config["projection_dim"] != unet.config["cross_attention_dim"]:
            raise ValueError("its image encoder does not fit its UNet")
    differences = changes = None
    if backward:
        differences = _read_backward(Path(backward), unet, path, any_base)
    if decoder_lora:
        with expecting("a LoRA for this model's decoder", Path(decoder_lora)):
            changes = lora_changes(vae.tensors, read_tensors(Path(decoder_lora)))
    return Svd(unet, vae, image_encoder, differences, changes, precision)


def load_controlnet(path: AnyPath, role: Role = "rgb") -> ControlNet:
    """The keys do not tell an RGB ControlNet from a depth one, so the caller does."""
    check_choice("A ControlNet's role", role, ROLES)
    with expecting("a ControlNet for Stable Video Diffusion", Path(path)):
        return ControlNet(read_checkpoint("controlnet", Path(path)), role)


def _read_folder(folder: Path) -> list[SvdCheckpoint]:
    for name in ("unet", "vae", "image_encoder"):
        if not (folder / name).is_dir():
            raise ValueError(f"it has no '{name}' folder")
    return [read_checkpoint(kind, folder / kind) for kind in ("unet", "vae", "image_encoder")]


def _read_backward(path: Path, unet: SvdCheckpoint, base: Path, any_base: bool) -> Tensors:
    try:
        with expecting("a backward UNet for this model", path):
            return backward_differences(unet.tensors, read_tensors(path), any_base)
    except OtherBase as error:
        raise DamvsrError(
            f"'{base}' differs by {error.args[0]:.0%} from the model that the backward UNet was "
            "trained from, as SVD-XT would: use the 14-frame stable-video-diffusion-img2vid, or, "
            "if it is that, allow any base."
        ) from None
