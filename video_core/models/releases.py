"""A published model, and its place in a models folder."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from ..runtime.weights import weights_at

CONFIGS = ("config.json", "preprocessor_config.json")


def is_damaged_config(path: Path) -> bool:
    try:
        return path.name in CONFIGS and path.is_file() and not json.loads(path.read_bytes())
    except ValueError:
        return True


def default_models_folder() -> Path:
    return user_data_path("damvsr", False) / "models"


@dataclass(frozen=True)
class Release:
    name: str
    """What `damvsr download` calls it."""
    title: str
    repository: str
    places: tuple[str, ...]
    """Its files of weights in the repository, or folders with one network in each."""
    size: str
    licence: str
    url: str = ""
    sha256: str = ""
    """These two are for a single file that its makers publish outside the hub."""

    @property
    def address(self) -> str:
        return self.url or f"https://huggingface.co/{self.repository}"

    def folder_in(self, models: Path) -> Path:
        return models / self.repository.partition("/")[2]

    def path_in(self, models: Path) -> Path:
        """What its loader takes."""
        return self.folder_in(models) / (self.places[0] if len(self.places) == 1 else "")

    def find(self, folders: Iterable[Path]) -> Path | None:
        for models in folders:
            found = [weights_at(self.folder_in(models) / place) for place in self.places]
            configs = (each[0].with_name(name) for each in found for name in CONFIGS)
            if all(found) and not any(map(is_damaged_config, configs)):
                return self.path_in(models)
        return None

    def described(self, size: str | None = None) -> str:
        return f"{self.title} ({size or f'about {self.size}'}; {self.licence}; {self.address})"

    def by_hand(self, models: Path) -> str:
        places = ", ".join(f"'{place}'" for place in self.places if place) or "the files"
        return f"copy {places} from {self.address} into '{self.folder_in(models)}'"
