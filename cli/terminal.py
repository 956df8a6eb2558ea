"""The command line as a host: progress bars and notes on standard error."""

import sys
from typing import Self

from tqdm import tqdm

from ..video_core.runtime.host import Host

BAR = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total} [{rate_fmt}, {remaining} left]"
COUNTER = "{desc} {n:.0f} [{rate_fmt}]"


class Terminal(Host):
    def __init__(self, device: str | None = None, unit: str = "frame") -> None:
        super().__init__(device)
        self.unit, self.done = unit, 0
        self.bar = tqdm(disable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        self.bar.close()
        self.done = done
        self.bar = tqdm(
            desc=stage,
            total=total,
            initial=done,
            unit=self.unit,
            bar_format=BAR if total else COUNTER,
            smoothing=0,
            miniters=0,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            delay=1,
            dynamic_ncols=True,
        )

    def reach(self, done: int) -> None:
        self.done = done
        self.pulse()

    def pulse(self, ahead: float = 0) -> None:
        position = min(self.done + ahead, self.bar.total or self.done)
        self.bar.update(max(position - self.bar.n, 0))

    def notify(self, message: str) -> None:
        self.bar.clear()  # tqdm.write would draw a bar that is not due yet, and never end its line
        print(message, file=sys.stderr)
