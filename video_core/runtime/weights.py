"""Files of weights. They are untrusted, so no code in them is run."""

import pickle
import re
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import torch
from safetensors.torch import save
from torch import Tensor

from .errors import DamvsrError, explained, is_out_of_memory
from .file_formats import describe_unsupported_format
from .files import replacing
from .safetensors_file import UnsupportedDtypeError, mapped_tensors, read_header

CHECKPOINT_SUFFIXES = (".safetensors", ".sft", ".pth", ".pt", ".ckpt", ".bin")
_PARSE_ERRORS = (
    pickle.UnpicklingError,
    struct.error,
    AssertionError,
    AttributeError,
    RuntimeError,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    OverflowError,
    MemoryError,
)
_LORA_KEY = re.compile(r"[._]lora[._](up|down|A|B)\b|\.(hada|lokr)_w1")
_BESIDE_THE_UNET = ("image_encoder", "text_encoder", "vae")


class _UnsupportedFileError(Exception):
    """The file is not damaged, but is refused. The message is the reason, as a clause."""


def read_weights(path: Path, mapped: bool = False) -> object:
    """The content says what kind of file it is: pickles are published as .safetensors too.

    `mapped` tensors take no memory of their own, and must never be written to.
    """
    with explained(f"read the model '{path}'"), path.open("rb") as file:
        try:
            if description := describe_unsupported_format(file):
                raise _UnsupportedFileError(
                    f"it is {description}, not a safetensors or PyTorch file of plain weights"
                )
            file.seek(0)
            if (header := read_header(file)) is None:
                return _load_checkpoint(file)
            tensors = mapped_tensors(file, header)
            return tensors if mapped else {key: x.clone() for key, x in tensors.items()}
        except (_UnsupportedFileError, UnsupportedDtypeError) as error:
            raise DamvsrError(f"Cannot read the model '{path}': {error}.") from error
        except _PARSE_ERRORS as error:
            if is_out_of_memory(error):
                raise DamvsrError(f"There is not enough memory to read '{path}'.") from error
            raise DamvsrError(
                f"Cannot read the model '{path}': it is damaged or incomplete, so download or "
                "copy it again."
            ) from error


def _load_checkpoint(file: IO[bytes]) -> object:
    """With PyTorch's restricted unpickler, or with spandrel's where that refuses the pickle.

    The order matters: with a `pickle_module`, older versions of `torch.load` run TorchScript.
    With `weights_only` every version raises RuntimeError for it, which is not caught here.
    """
    with warnings.catch_warnings(action="ignore"):  # about the pickle protocol
        with suppress(pickle.UnpicklingError):
            file.seek(0)
            return torch.load(file, "cpu", weights_only=True)
        from . import restricted_pickle  # spandrel takes seconds to import

        try:
            file.seek(0)
            return torch.load(file, "cpu", restricted_pickle, weights_only=False)
        except restricted_pickle.ForbiddenGlobalError as error:
            raise _UnsupportedFileError(
                f"it is not a file of plain weights, as its pickle names {str(error)!r}, "
                "which could run code"
            ) from error
        except RuntimeError as error:
            if "explicit pickle_module" not in str(error):
                raise
            raise _UnsupportedFileError(
                "PyTorch's own unpickler refuses it, and TORCH_FORCE_WEIGHTS_ONLY_LOAD rules out "
                "any other"
            ) from error


def write_weights(
    tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    plain = {key: value.cpu().contiguous() for key, value in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(plain, metadata))


def weight_files(names: Iterable[str]) -> list[str]:
    """Of a model folder's files, the best copy of its weights: one file, or all of its shards."""
    copies: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(CHECKPOINT_SUFFIXES) and not re.search(r"(^|/)\.", name):
            copies.setdefault(re.sub(r"-\d+-of-\d+", "", name), []).append(name)

    def demerits(name: str) -> tuple[object, ...]:
        is_aside = Path(name).parent.name in _BESIDE_THE_UNET  # the folder holds a whole pipeline
        return is_aside, not name.endswith(".safetensors"), "fp16" not in name, name.count("/")

    return copies[min(copies, key=demerits)] if copies else []


def weights_at(path: Path) -> list[Path]:
    """The file itself, or the best copy in a folder; nothing if there is none."""
    if not path.is_dir():
        return [path] if path.exists() else []
    names = (file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    return [path / name for name in weight_files(names)]


@contextmanager
def expecting(what: str, path: Path) -> Iterator[None]:
    """Report a ValueError as the reason why the file is not `what`."""
    try:
        yield
    except ValueError as error:
        raise DamvsrError(f"'{path}' is not {what}: {str(error).rstrip('.')}.") from error


def named_weights(stored: object) -> dict[str, Tensor]:
    """Without the wrappers that trainers add. Raises ValueError, saying why."""
    if isinstance(stored, Mapping):
        stored = stored.get("state_dict", stored)
    if not isinstance(stored, Mapping) or not all(isinstance(v, Tensor) for v in stored.values()):
        raise ValueError("it does not hold named weights at its top level or under 'state_dict'")
    return {str(key).removeprefix("module."): value for key, value in stored.items()}


def check_not_lora(stored: object) -> None:
    """Raises ValueError if the keys are those of a LoRA, a LoHa or a LoKr."""
    if isinstance(stored, Mapping):
        stored = stored.get("state_dict", stored)
    if isinstance(stored, Mapping) and any(_LORA_KEY.search(str(key)) for key in stored):
        raise ValueError("it is a LoRA, which only modifies another model's weights")


def check_keys(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
    """Raises ValueError, saying why, unless the keys and shapes are the same."""

    def first_of(keys: list[str]) -> str:
        return f"'{keys[0]}'" + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")

    if missing := [key for key in wanted if key not in given]:
        if not any(map(_LORA_KEY.search, wanted)):
            check_not_lora(given)
        raise ValueError(f"it lacks {first_of(missing)}")
    for key, value in wanted.items():
        if given[key].shape != value.shape:
            raise ValueError(f"'{key}' is {tuple(given[key].shape)}, not {tuple(value.shape)}")
    if extra := sorted(given.keys() - wanted.keys()):
        raise ValueError(f"{first_of(extra)} {'are' if len(extra) > 1 else 'is'} left over")
