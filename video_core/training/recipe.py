"""A training run's settings, read from a TOML file."""

import math
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from ..runtime.errors import DamvsrError, explained

WARM_UP_STEPS = 50


class Settings(BaseModel):
    """Recipes and checkpoints store a field by alias. A renamed field needs `alias=` its old key.

    In a nested standard dataclass, that is `field(metadata={"alias": ...})`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(Settings):
    """What the loop needs of any recipe."""

    steps: PositiveInt
    learning_rate: PositiveFloat = 2e-3
    curve: Literal["linear", "cosine", "constant"] = "linear"
    decay: float = Field(default=0.7, gt=0, le=1)
    """The last share of the steps, over which a linear curve falls to zero."""
    weight_decay: float = Field(default=0.01, ge=0)
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    accumulate: PositiveInt = 1
    """Batches that each process averages into one step."""
    loaders: int = Field(default=0, ge=0, le=64)
    """Threads that prepare batches ahead. They do not change the result."""
    validate_every: PositiveInt = 500
    checkpoint_every: PositiveInt = 100
    seed: int = 0

    def rate_share(self, step: int) -> float:
        """Of each optimiser's own learning rate."""
        if self.curve == "cosine":
            return (1 + math.cos(math.pi * step / self.steps)) / 2
        if self.curve == "constant":
            return 1
        warm_up = (step + 1) / min(WARM_UP_STEPS, self.steps / 10 + 1)
        return min(warm_up, 1, (1 - step / self.steps) / self.decay)


def read_toml(path: Path) -> dict[str, object]:
    with explained(f"read the recipe '{path}'"):
        text = path.read_text("utf-8-sig", errors="replace")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise DamvsrError(f"The recipe '{path}' is not TOML: {error}.") from error


def read_settings[Kind: Settings](path: Path, kind: type[Kind]) -> Kind:
    try:
        return kind.model_validate(read_toml(path))
    except ValidationError as error:
        fault = error.errors()[0]
        where = f" at '{'.'.join(map(str, fault['loc']))}'" if fault["loc"] else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise DamvsrError(f"The recipe '{path}' is wrong{where}: {reason}.") from error
