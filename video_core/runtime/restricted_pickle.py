"""A `pickle_module` for `torch.load`: spandrel's restricted unpickler, with a few data types added.

Unlike `weights_only=True`, it reads the legacy format and every pickle protocol.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import torch
from spandrel.__helpers.unpickler import RestrictedUnpickler

ADDITIONAL_GLOBALS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "collections.Counter": dict,  # a learning-rate scheduler's milestones
    "__builtin__.set": set,
    "builtins.set": set,
}


class ForbiddenGlobalError(pickle.UnpicklingError):
    """Its message is the qualified name of the global."""


class Unpickler(RestrictedUnpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        qualified_name = f"{module}.{name}"
        try:
            allowed = ADDITIONAL_GLOBALS.get(qualified_name) or super().find_class(module, name)
        except pickle.UnpicklingError:
            raise ForbiddenGlobalError(qualified_name) from None
        # The BUILD opcode sets attributes on any object. On a function itself they would outlast
        # the load, and `dump_patches` would make the legacy reader write a file.
        return partial(allowed)


def load(file: IO[bytes], **options: Any) -> object:
    return Unpickler(file, **options).load()
