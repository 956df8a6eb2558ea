"""The training loop, in one process or many. Run again on the same folder, it resumes exactly."""

import math
import os
import random
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from filelock import FileLock, Timeout
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.utils.tensorboard import SummaryWriter

from ..media.images import save_still
from ..metrics.protocols import format_score
from ..runtime.devices import download
from ..runtime.errors import DamvsrError, explained
from ..runtime.host import Host
from ..runtime.precision import DTYPES
from .graphs import GraphedStep
from .recipe import Schedule
from .state import Progress, footage_hash, load_state, save_state
from .task import Batch, Losses, Task

CHECKPOINT = "checkpoint.pt"
LONGEST_STALL = 50
"""Steps in a row whose gradients are not finite. fp16 needs some to find its scale."""


def run_training(
    make_task: Callable[[torch.device], Task], schedule: Schedule, run: Path, host: Host
) -> Path:
    """Train in the folder `run`, and return the exported file's path.

    `make_task` is called with this process's device, and with the global generator seeded.
    """
    with _accelerator(schedule, host) as accelerator, torch.random.fork_rng([]):
        device = accelerator.device if accelerator.num_processes > 1 else host.device
        torch.manual_seed(schedule.seed)
        with closing(make_task(device)) as task, explained(f"write to '{run}'"):
            _Run(task, schedule, run, accelerator, device).finish(host)
    return run / task.export_name


@contextmanager
def _accelerator(schedule: Schedule, host: Host) -> Iterator[Accelerator]:
    # One-frame clips leave the alignment unused, and buffers are the same in every process.
    sharing = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    if schedule.precision == "fp16" and host.device.type == "cpu":
        raise DamvsrError("A CPU cannot train in fp16: set precision to fp32 or bf16.")
    # Its settings are global and would bind a later run, so it is told only what several need.
    on_cpus = host.device.type == "cpu" and "WORLD_SIZE" in os.environ
    try:
        accelerator = Accelerator(
            device_placement=False, mixed_precision="no", cpu=on_cpus, kwargs_handlers=[sharing]
        )
    except ValueError as error:
        raise DamvsrError(f"Cannot start training: {str(error).rstrip('.')}.") from error
    yield accelerator
    # A process that exits while gloo's threads still hold its tensors aborts.
    accelerator.wait_for_everyone()
    accelerator.free_memory()
    accelerator.end_training()


class _Objective(nn.Module):
    """A learner's losses as its forward pass, which is what accelerate distributes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, losses: Iterator[Losses]) -> Losses:
        return next(losses)


class _Run:
    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        folder: Path,
        accelerator: Accelerator,
        device: torch.device,
    ) -> None:
        self.task, self.schedule, self.folder = task, schedule, folder
        self.accelerator, self.device = accelerator, device
        self.scaler = GradScaler(device.type, enabled=schedule.precision == "fp16")
        dtype = DTYPES[schedule.precision]
        self.autocast = torch.autocast(device.type, dtype, dtype != torch.float32)
        self.rates = [group["lr"] for group in self._groups()]
        self.objectives = [accelerator.prepare(_Objective(each.model)) for each in task.learners]
        self.step = self.stalled = 0
        is_single_gpu = device.type == "cuda" and accelerator.num_processes == 1
        self.graphed_step = None
        if task.use_cuda_graphs and is_single_gpu:
            self.graphed_step = GraphedStep(self._accumulate_gradients, device)
        self.pending_logs: deque[tuple[int, list[str], Callable[[], Tensor]]] = deque()
        self.footage = footage_hash(task.footage_folder) if task.footage_folder else None

    def finish(self, host: Host) -> None:
        schedule, is_main = self.schedule, self.accelerator.is_main_process
        log = None
        with ExitStack() as stack:
            if is_main:
                stack.enter_context(self._claimed())
            if (self.folder / CHECKPOINT).exists():
                self._resume(host)
            if is_main:
                if self.step:
                    host.notify(f"The folder holds step {self.step} of {schedule.steps}.")
                log = stack.enter_context(SummaryWriter(self.folder, purge_step=self.step + 1))
                host.begin("Training", schedule.steps, self.step)
            batches = stack.enter_context(closing(self._batches()))
            while self.step < schedule.steps:
                self._learn(batches, log)
                is_validated = self.step % schedule.validate_every == 0
                is_last = self.step == schedule.steps
                is_saved = is_validated or is_last or self.step % schedule.checkpoint_every == 0
                # The newest step is read one step late, so that the GPU always has queued work.
                while len(self.pending_logs) > (0 if is_saved else 1):
                    self._write_log(log)
                if not log:
                    continue
                if is_saved:
                    save_state(
                        self.folder / CHECKPOINT,
                        Progress(self.step, self.footage),
                        self.task.learners,
                        self.scaler,
                        schedule,
                    )
                if is_validated and not is_last:
                    self._publish(log, host)
                host.reach(self.step)
            if log:
                self._publish(log, host)

    def _resume(self, host: Host) -> None:
        path = self.folder / CHECKPOINT
        self.step, footage = load_state(path, self.task.learners, self.scaler, self.schedule)
        if footage != self.footage and self.step >= self.schedule.steps:
            raise DamvsrError(
                f"'{self.folder}' holds a finished run{' on other footage' if footage else ''}: "
                "train in another folder, with --start-from if this run is to go on."
            )
        if footage not in (None, self.footage) and self.accelerator.is_main_process:
            host.notify("The footage has changed since the last step.")

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        for name in (self.task.export_name, *self.task.additional_export_names):
            export = self.folder / name
            if export.exists() and not (self.folder / CHECKPOINT).exists():
                raise DamvsrError(f"Training would replace '{export}': train in another folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise DamvsrError(f"Another run is training in '{self.folder}'.") from None
        with lock:
            yield

    def _groups(self) -> list[dict[str, float]]:
        return [group for each in self.task.learners for group in each.optimiser.param_groups]

    def _batches(self) -> Generator[tuple[int, Batch]]:
        """Each depends only on the seed and its place in the run, as does the seed beside it."""
        accumulate = self.schedule.accumulate
        loaders = 0 if self.task.has_own_loaders else self.schedule.loaders

        def make(index: int) -> tuple[int, Batch]:
            place = index * self.accelerator.num_processes + self.accelerator.process_index
            rng = random.Random(f"{self.schedule.seed}/{place}")
            batch = self.task.batch(index // accumulate, rng)
            return rng.getrandbits(63), batch

        indices = range(self.step * accumulate, self.schedule.steps * accumulate)
        if not loaders:
            yield from map(make, indices)
            return
        with ThreadPoolExecutor(loaders) as pool:
            ahead: deque[Future[tuple[int, Batch]]] = deque()
            for index in indices:
                ahead.append(pool.submit(make, index))
                if len(ahead) > loaders:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def _learn(self, batches: Iterator[tuple[int, Batch]], log: SummaryWriter | None) -> None:
        """Queue one optimizer step and its log entry, without waiting for the device."""
        count = self.schedule.accumulate
        for group, rate in zip(self._groups(), self.rates, strict=True):
            group["lr"] = rate * self.schedule.rate_share(self.step)
        totals: dict[str, Tensor] = {}
        for number, (seed, items) in enumerate(islice(batches, count), 1):
            torch.manual_seed(seed)
            batch = tuple(x.to(self.device) if isinstance(x, Tensor) else x for x in items)
            if self.graphed_step:
                terms = self.graphed_step(batch)
            else:
                terms = self._accumulate_gradients(batch, is_synchronized=number == count)
            totals |= {name: totals.get(name, 0) + term for name, term in terms.items()}
        values = torch.stack([self._update_weights(), *(x.float() for x in totals.values())])
        self.step += 1
        self.pending_logs.append((self.step, [*totals], download(values)))
        if log:
            log.add_scalar("learning_rate", self._groups()[0]["lr"], self.step)

    def _accumulate_gradients(self, batch: Batch, is_synchronized: bool = True) -> Losses:
        """Run the forward and backward passes of every learner, and return the detached terms."""
        losses, count = self.task.losses(batch), self.schedule.accumulate
        detached: Losses = {}
        for objective in self.objectives:
            with nullcontext() if is_synchronized else self.accelerator.no_sync(objective):
                with self.autocast:
                    terms = objective(losses)
                self.scaler.scale(torch.stack([*terms.values()]).sum() / count).backward()
            detached |= {name: term.detach() / count for name, term in terms.items()}
        return detached

    def _update_weights(self) -> Tensor:
        """Step every optimizer, and return the first learner's gradient norm.

        Gradients whose norm is not finite count as zero. Skipping the step would need the norm on
        the CPU.
        """
        norms = []
        for learner in self.task.learners:
            self.scaler.unscale_(learner.optimiser)
            parameters = [p for p in learner.model.parameters() if p.grad is not None]
            norms.append(nn.utils.clip_grad_norm_(parameters, learner.max_gradient_norm))
            is_invalid = ~norms[-1].isfinite()
            for parameter in parameters:
                assert parameter.grad is not None
                parameter.grad.masked_fill_(is_invalid, 0)
            self.scaler.step(learner.optimiser)
            learner.optimiser.zero_grad(set_to_none=not self.graphed_step)
        self.scaler.update()
        return norms[0].float()

    def _write_log(self, log: SummaryWriter | None) -> None:
        """Log the oldest pending step. Raise DamvsrError if the run has diverged."""
        step, names, wait_for_values = self.pending_logs.popleft()
        gradient_norm, *terms = wait_for_values().tolist()
        if log:
            for name, term in zip(names, terms, strict=True):
                log.add_scalar(f"loss/{name}", term, step)
        self.stalled = 0 if math.isfinite(gradient_norm) else self.stalled + 1
        if self.stalled >= LONGEST_STALL:
            raise DamvsrError(
                f"Training diverged by step {step}: lower the learning rate, or use fp32."
            )

    @torch.no_grad()
    def _publish(self, log: SummaryWriter, host: Host) -> None:
        self.task.export(self.folder / self.task.export_name)
        torch.manual_seed(self.schedule.seed)
        with self.autocast:
            report = self.task.validate()
        for name, score in report.scores.items():
            log.add_scalar(f"validation/{name}", score, self.step)
        for name, picture in report.pictures.items():
            image = picture.float().clamp(0, 1).cpu()
            log.add_image(name, image, self.step)
            stem = re.sub(r"\W+", "_", name.partition(":")[0])
            save_still(image.permute(1, 2, 0), self.folder / "validation" / f"{stem}.png")
        scores = (f"{format_score(score)} {name}" for name, score in report.scores.items())
        host.notify(f"Step {self.step}: {', '.join(scores)}")
