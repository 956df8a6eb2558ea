import re
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import av

OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|not enough memory|Invalid buffer size|ALLOC_FAILED|paging file"
    "|bad_alloc|bad allocation"
)
"""Only CUDA's allocator has an exception of its own for it, whose words vary."""


class DamvsrError(Exception):
    """A problem that the user can put right. Its message is one sentence naming the cause."""


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise DamvsrError(f"{what} must be one of {', '.join(map(str, choices))}, not '{value}'.")


def check_type(what: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise DamvsrError(f"{what} must come from {source}, not be this {type(value).__name__}.")


def is_out_of_memory(error: BaseException) -> bool:
    has_the_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return has_the_type or bool(OUT_OF_MEMORY.search(str(error)))  # without importing PyTorch


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Leave the block if memory runs out, freeing what it held."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Report a failure of the file system or of FFmpeg as "Cannot <action>: <its reason>."."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        reason = error.strerror or str(error)
        raise DamvsrError(f"Cannot {action}: {reason[:1].lower()}{reason[1:]}.") from error


@contextmanager
def explain_path_errors() -> Iterator[None]:
    """Report an OSError that has a `filename`, as `Path.exists` raises before Python 3.14."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        with explained(f"access '{error.filename}'"):
            raise
