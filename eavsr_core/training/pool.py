"""Clips that worker processes generate, kept on the training device and cropped into batches."""

import multiprocessing
import os
import random
import signal
from collections import deque
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from threading import Thread

import torch
from torch import Tensor

from ...video_core.runtime.devices import upload
from ...video_core.runtime.errors import DamvsrError
from .clips import Pair, Source
from .recipe import Pool, Shape

MIN_CLIP_COUNT = 128
"""Without `renew_every`, training starts when the pool holds this many clips of each scale."""
CLIP_INDICES_PER_STEP = 1000
"""Without `renew_every`, a resumed run skips this many clips per step, so it repeats none."""
PENDING_CLIPS_PER_WORKER = 3

_worker_sources: Mapping[int, Source] = {}


class ClipPool:
    """A ring buffer of uint8 clips for each scale in `sources`. Clip `index` depends on the seed.

    With `settings.renew_every`, the contents depend only on the step, so a run resumes exactly.
    Without it, the pool takes the clips that are ready, and a step never waits for a worker.
    """

    def __init__(
        self,
        sources: Mapping[int, Source],
        settings: Pool,
        seed: int,
        worker_count: int,
        device: torch.device,
    ) -> None:
        self.sources, self.settings, self.seed, self.device = sources, settings, seed, device
        self.shape = Shape(clips=1, frames=settings.frames, side=settings.side)
        self.buffers = {scale: (self._allocate(1), self._allocate(scale)) for scale in sources}
        self.indices: range | None = None
        self.pending: deque[Future[dict[int, Pair]]] = deque()
        self.worker_count, self.executor = min(worker_count, os.cpu_count() or 1), None
        if self.worker_count:
            multiprocessing.set_forkserver_preload([__name__])
            self.executor = ProcessPoolExecutor(self.worker_count, None, _start_worker, (sources,))

    def close(self) -> None:
        if self.executor:
            self.executor.shutdown(cancel_futures=True)

    def sample_batch(
        self, step: int, shape: Shape, scale: int, rng: random.Random
    ) -> tuple[Tensor, Tensor, int]:
        """Return low-resolution clips, the scored frames' ground truth, and the first one's index.

        Clips are mirrored and reversed at random, but not rotated: tape and fields have an axis.
        """
        indices, draws = self._update_buffers(step), []
        for _ in range(shape.clips):
            slot = indices[rng.randrange(len(indices))] % self.settings.clips
            start = rng.randint(0, self.shape.frames - shape.frames)
            top, left = (rng.randint(0, self.shape.side - shape.side) for _ in range(2))
            draws.append([slot, start, top, left, *(rng.random() < 0.5 for _ in range(3))])
        slots, starts, tops, lefts, *flips = upload(torch.tensor(draws), self.device).unbind(1)
        scored = shape.pick_scored_frames(rng)
        frames = _make_indices(starts, shape.frames, flips[0])

        def gather_crops(buffer: Tensor, frames: Tensor, factor: int) -> Tensor:
            rows = _make_indices(factor * tops, factor * shape.side, flips[1])
            columns = _make_indices(factor * lefts, factor * shape.side, flips[2])
            pixels = buffer[
                slots[:, None, None, None],
                frames[:, :, None, None],
                :,
                rows[:, None, :, None],
                columns[:, None, None, :],
            ]
            return pixels.permute(0, 1, 4, 2, 3).contiguous() / 255

        low_res, high_res = self.buffers[scale]
        crops = gather_crops(low_res, frames, 1), gather_crops(high_res, frames[:, scored], scale)
        return *crops, scored.start

    def _allocate(self, factor: int) -> Tensor:
        size = factor * self.settings.side
        shape = self.settings.clips, self.settings.frames, 3, size, size
        return torch.empty(shape, dtype=torch.uint8, device=self.device)

    def _update_buffers(self, step: int) -> range:
        """Store the clips that are due at `step`, and return the indices of those in the pool."""
        capacity, interval = self.settings.clips, self.settings.renew_every
        if self.indices is None:
            first = step // interval if interval else step * CLIP_INDICES_PER_STEP
            self.indices = range(first, first)
        start, stop = self.indices.start, self.indices.stop
        if interval:
            required_stop = step // interval + capacity
        else:
            required_stop = max(start + min(capacity, MIN_CLIP_COUNT), stop + (not self.executor))
        # The bound keeps workers that outpace the uploads from holding up the step.
        optional_stop = stop if interval else stop + len(self.pending)
        while stop < required_stop or (stop < optional_stop and self.pending[0].done()):
            for scale, pair in self._receive_clips(stop).items():
                for buffer, clip in zip(self.buffers[scale], pair, strict=True):
                    buffer[stop % capacity] = upload(clip, self.device)
            stop += 1
        self.indices = range(max(start, stop - capacity), stop)
        return self.indices

    def _receive_clips(self, index: int) -> dict[int, Pair]:
        if not self.executor:
            return _generate_clips(self.shape, self.seed, index, self.sources)
        try:
            while len(self.pending) <= PENDING_CLIPS_PER_WORKER * self.worker_count:
                arguments = self.shape, self.seed, index + len(self.pending)
                self.pending.append(self.executor.submit(_generate_clips, *arguments))
            return self.pending.popleft().result()
        except BrokenExecutor as error:
            raise DamvsrError(
                "A loader process ended unexpectedly, perhaps for lack of RAM or shared memory: "
                f"set 'loaders' below {self.worker_count}, and run the command again."
            ) from error


def _make_indices(starts: Tensor, length: int, is_reversed: Tensor) -> Tensor:
    """Return (N, `length`) consecutive indices from each of `starts`, ascending or descending."""
    offsets = torch.arange(length, device=starts.device)
    return starts[:, None] + torch.where(is_reversed[:, None] > 0, length - 1 - offsets, offsets)


def _generate_clips(
    shape: Shape, seed: int, index: int, sources: Mapping[int, Source] | None = None
) -> dict[int, Pair]:
    """Return one uint8 pair for each scale. `sources` defaults to the worker process's."""
    rng, pairs = random.Random(f"{seed}/pool/{index}"), {}
    for scale, source in (sources or _worker_sources).items():
        low_res, high_res = (x.mul(255).round_().byte().contiguous() for x in source(shape, rng))
        pairs[scale] = low_res, high_res
    return pairs


def _start_worker(sources: Mapping[int, Source]) -> None:
    global _worker_sources
    _worker_sources = sources
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C, and closes the pool
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An executor's workers would otherwise outlive a parent that is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
