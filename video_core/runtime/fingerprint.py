"""Naming a result by everything that determines it.

Stored work lies under these hashes, so they are a file format, pinned by tests/formats and
tests/test_released.py.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor


def fingerprint(*key: object) -> str:
    """A hash of tensors, of what `key_text` takes, and of tuples of them."""
    digest = hashlib.sha256()
    pending = list(key)
    while pending:
        part = pending.pop()
        if isinstance(part, tuple):
            pending += [*part, f"{len(part)} parts"]
        elif isinstance(part, Tensor):
            pending.append(str(part.shape))
            for row in part.detach().unbind() if part.numel() > 1 << 24 else [part.detach()]:
                digest.update(row.float().cpu().contiguous().numpy().data)
        else:
            digest.update(f"{key_text(part)};".encode())
    return digest.hexdigest()


def key_text(value: object) -> str:
    """Serialize `value` for a cache key. Plain values are serialized by `repr`.

    A dataclass is serialized by its `KEY`: a type label, then entries for `get_labeled_values`.
    """
    if is_dataclass(value):
        type_label, *entries = vars(type(value))["KEY"].split()
        fields = get_labeled_values(value, entries)
        return f"{type_label}({', '.join(f'{k}={key_text(v)}' for k, v in fields.items())})"
    if isinstance(value, list | tuple):
        items = ", ".join(map(key_text, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


def get_labeled_values(source: object, entries: Iterable[str]) -> dict[str, Any]:
    """Return attributes of `source` by the labels under which they are stored.

    An entry is `label=attribute`, or `label` alone if the attribute has that name. To rename an
    attribute, change only the right-hand side: the label is part of a file format.
    """
    parts = (entry.partition("=") for entry in entries)
    return {label: getattr(source, attribute or label) for label, _, attribute in parts}


def digest_of(weights: Mapping[str, Tensor]) -> str:
    """Of gigabytes of weights, read as they lie in their file."""
    digest = hashlib.sha256()
    for key, value in sorted(weights.items()):
        digest.update(f"{key} {value.dtype};".encode())
        digest.update(value.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
