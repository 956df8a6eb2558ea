"""Decoding and encoding beside the model rather than between its steps."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from typing import Self

import torch

QUEUE_BYTES = 256 << 20
LONGEST_QUEUE = 24


def queue_length(width: int, height: int, bits: int = 96, longest: int = LONGEST_QUEUE) -> int:
    """How many frames of that size, and that many bits a pixel, may wait for another thread."""
    return max(min(8 * QUEUE_BYTES // (bits * width * height), longest), 1)


class Worker[T]:
    """Runs calls in order on one other thread. Leaving the block drops those not yet started."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.pool = ThreadPoolExecutor(1, "damvsr")
        self.pending: deque[Future[T]] = deque()

    def __enter__(self) -> Self:
        # A team of PyTorch's threads spins after each operation, on cores that the encoder needs,
        # and a second team stops the model's from doing so, which slows the model.
        own = torch.get_num_threads()
        self.pool.submit(_keep_to_one_core).result()
        torch.set_num_threads(own)  # the last count set is also that of threads yet to start
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown(cancel_futures=True)

    def submit(self, call: Callable[[], T]) -> list[T]:
        """Queue the call. If that fills the queue, wait for the oldest and return its result."""
        self.pending.append(self.pool.submit(call))
        return [self.pending.popleft().result()] if len(self.pending) > self.length else []

    def finish(self) -> None:
        while self.pending:
            self.pending.popleft().result()


def _keep_to_one_core() -> None:
    torch.get_num_threads()  # a thread's first call sets its count from the process's
    torch.set_num_threads(1)


def prefetch[T](items: Generator[T], length: int) -> Generator[T]:
    """The same items, none of which may be None, made up to `length` ahead on another thread."""
    with closing(items), Worker[T | None](length) as worker:
        while True:
            for item in worker.submit(lambda: next(items, None)):
                if item is None:
                    return
                yield item


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on every core. It reads `items` in batches, so few full-size images are in memory."""
    thread_count = os.cpu_count() or 1
    with ThreadPoolExecutor(thread_count) as executor:
        for batch in batched(items, 4 * thread_count):
            yield from executor.map(function, batch)
