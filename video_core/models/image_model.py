"""Any image model that spandrel reads, which is what ComfyUI's UPSCALE_MODEL holds."""

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..runtime.errors import DamvsrError

if TYPE_CHECKING:
    from spandrel import ImageModelDescriptor, ModelDescriptor

BYTES_PER_PIXEL_AND_SCALE = 4608
"""ComfyUI's estimate for an unknown model, in float32."""
UNSUPPORTED_PURPOSES = {
    "FaceSR": "a face restoration model, which takes only aligned crops of faces",
    "Inpainting": "an inpainting model, which needs a mask",
}


def recognise(stored: Any) -> "ImageModelDescriptor | None":
    """From a file's contents. Raises DamvsrError for a model that cannot process video frames."""
    import spandrel  # it takes seconds

    try:
        weights = spandrel.canonicalize_state_dict(stored)
        model = spandrel.ModelLoader().load_from_state_dict(weights)
    except Exception:  # each architecture's loader fails in its own way
        return None
    check_image_model(model)
    return model.eval() if isinstance(model, spandrel.ImageModelDescriptor) else None


def check_image_model(model: "ModelDescriptor") -> None:
    if description := UNSUPPORTED_PURPOSES.get(model.purpose):
        raise DamvsrError(f"{model.architecture.name} is {description}: choose an upscale model.")
    if (model.input_channels, model.output_channels) != (3, 3):
        raise DamvsrError(
            f"The image upscaler turns {model.input_channels} channels into "
            f"{model.output_channels}, and video needs one that works on RGB."
        )


def copy_image_model(model: "ImageModelDescriptor") -> "ImageModelDescriptor":
    """An independent copy, without ComfyUI's patcher or the state that it keeps on the module.

    That state includes native buffers that are freed in `__del__`. A deep copy would duplicate
    their addresses and cause a double free, so a patched module is constructed again instead.
    """
    owners = [owner for owner in (model, model.model) if "patcher" in vars(owner)]
    replacements: dict[int, Any] = {id(vars(owner)["patcher"]): None for owner in owners}
    if owners:
        replacements[id(model.model)] = _rebuild_module(model)
    return copy.deepcopy(model, replacements)


def _rebuild_module(model: "ImageModelDescriptor") -> nn.Module:
    """From its constructor's arguments, which spandrel's own architectures record.

    The state dict alone is not always enough: SwinIR's loses the keys that mark pixel unshuffling.
    """
    state_dict = dict(model.model.state_dict())
    with torch.random.fork_rng([]):
        if (hyperparameters := vars(model.model).get("hyperparameters")) is None:
            return model.architecture.load(state_dict).model
        module = type(model.model)(**hyperparameters)
    module.load_state_dict(state_dict)
    return module
