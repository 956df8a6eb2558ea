"""How much of a device a job may take, and what it does when that runs out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .errors import DamvsrError
from .host import Host


def check_budget(gigabytes: float | None) -> None:
    if gigabytes is not None and not gigabytes > 0:
        raise DamvsrError("The memory budget must be more than 0 GB.")


def memory_budget(gigabytes: float | None, host: Host, share: float = 1) -> float:
    """Bytes: as many as the user gives, or else a share of all that the device has, free or not."""
    check_budget(gigabytes)
    return gigabytes * 1e9 if gigabytes else share * host.total_memory()


@dataclass
class TileLadder[T]:
    """The tiles as planned, and then ever smaller ones to fall back on."""

    rungs: Sequence[T]
    size_of: Callable[[T], tuple[int, int]]
    host: Host
    rung: int = 0

    @property
    def current(self) -> T:
        return self.rungs[self.rung]

    def attempts(self) -> Iterator[T]:
        """For a loop that is left on success. Going round again steps down, and says so."""
        while True:
            yield self.current
            is_lowest = self.rung == len(self.rungs) - 1
            self.rung += not is_lowest
            size = "{}x{}".format(*self.size_of(self.current))
            if is_lowest:
                raise DamvsrError(f"The device ran out of memory even with tiles of {size}.")
            self.host.notify(f"Out of memory: going on in tiles of {size}.")
