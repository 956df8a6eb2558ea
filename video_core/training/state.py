"""The checkpoint from which a run resumes.

Its keys are a file format. They are string literals here, and recipe fields are stored under their
TOML keys, which are their pydantic aliases. tests/formats/test_training_state.py pins both.
"""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.amp import GradScaler

from ..runtime.errors import DamvsrError, explained
from ..runtime.files import replacing
from ..runtime.fingerprint import fingerprint
from ..runtime.listing import FRAME_SUFFIXES, VIDEO_SUFFIXES
from ..runtime.weights import check_keys, read_weights
from .recipe import Schedule
from .task import Learner

SAMPLE = 1 << 12
"""Bytes from the middle of each file of footage, which tell it from another of its size."""
REMOVED_LOSS_KEYS = "contrast", "grid", "stripes", "fine"
"""Every 0.4.0 upscaler checkpoint has these keys in its `loss` table. They are ignored."""


class Progress(NamedTuple):
    step: int
    footage: str | None
    """A hash of what the last step learnt from."""


def footage_hash(folder: Path) -> str:
    """The same wherever the folder is copied to. Only pictures and videos count."""
    found = []
    with explained(f"read '{folder}'"):
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = [f for f in folders if f[0] != "."]
            for path in (Path(parent, name) for name in names if name[0] != "."):
                if path.suffix.lower() in (*FRAME_SUFFIXES, *VIDEO_SUFFIXES) and path.is_file():
                    with path.open("rb") as file:
                        middle = file.seek(path.stat().st_size // 2)
                        name = path.relative_to(folder).as_posix()
                        found.append((name, middle, zlib.crc32(file.read(SAMPLE))))
    return fingerprint(*sorted(found))


def save_state(
    path: Path,
    progress: Progress,
    learners: Sequence[Learner],
    scaler: GradScaler,
    recipe: Schedule,
) -> None:
    first, *others = (
        {"network": _learnt(learner.model), "optimiser": learner.optimiser.state_dict()}
        for learner in learners
    )
    state = {
        "step": progress.step,
        "footage": progress.footage,
        **first,
        "others": others,
        "scaler": scaler.state_dict(),
        "lesson": _dump_task_config(recipe),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(state, file)


def load_state(
    path: Path, learners: Sequence[Learner], scaler: GradScaler, recipe: Schedule
) -> Progress:
    state: Any = read_weights(path)
    try:
        for learner, saved in zip(learners, [state, *state.get("others", [])], strict=True):
            check_keys(_learnt(learner.model), saved["network"])
            current_group = learner.optimiser.param_groups[0]
            for group in saved["optimiser"]["param_groups"]:
                # Only Adam has "betas". Its other keys differ between PyTorch versions.
                if ("betas" in group) != ("betas" in current_group):
                    raise ValueError("another optimiser")
                group["weight_decay"] = current_group["weight_decay"]
            learner.model.load_state_dict(saved["network"], strict=False)
            learner.optimiser.load_state_dict(saved["optimiser"])
        if "lesson" in state:
            _check_task_config(state["lesson"], recipe, path)
        if state.get("scaler"):
            scaler.load_state_dict(state["scaler"])
        return Progress(int(state["step"]), state.get("footage"))
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise DamvsrError(
            f"'{path}' is not from a run of this architecture and optimiser: "
            "train in another folder."
        ) from error


def _check_task_config(stored_config: dict[str, Any], recipe: Schedule, path: Path) -> None:
    """Raise DamvsrError if `stored_config`, from the checkpoint at `path`, differs from `recipe`.

    A key that is newer than the checkpoint takes its default value.
    """
    loop_config = recipe.model_dump(by_alias=True, include=set(Schedule.model_fields))
    stored_recipe = recipe.model_validate(loop_config | _drop_removed_keys(stored_config))
    expected = _drop_removed_keys(_dump_task_config(stored_recipe))
    for key, value in _drop_removed_keys(_dump_task_config(recipe)).items():
        if expected[key] != value:
            raise DamvsrError(
                f"'{path}' is from a recipe with another '{key}': train in another folder, "
                "with --start-from if this run is to go on."
            )


def _dump_task_config(recipe: Schedule) -> dict[str, Any]:
    """Return `recipe` by TOML key, without the `Schedule` fields, which may change on resume."""
    return recipe.model_dump(mode="json", by_alias=True, exclude=set(Schedule.model_fields))


def _drop_removed_keys(config: dict[str, Any]) -> dict[str, Any]:
    if "loss" not in config:
        return config
    loss = {key: value for key, value in config["loss"].items() if key not in REMOVED_LOSS_KEYS}
    return config | {"loss": loss}


def _learnt(model: nn.Module) -> dict[str, Tensor]:
    parameters = model.named_parameters(remove_duplicate=False)
    frozen = {name for name, parameter in parameters if not parameter.requires_grad}
    return {name: value for name, value in model.state_dict().items() if name not in frozen}
