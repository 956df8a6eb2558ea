"""ComfyUI as a host: its progress bar, cancel button and memory manager."""

import math
import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from comfy import model_management
from comfy.model_patcher import ModelPatcher
from comfy.utils import ProgressBar
from torch import nn

from ...video_core.runtime.host import Host
from .report import report
from .wording import counted, rate_text, time_text

PARTS_PER_FRAME = 10
INTERVAL = 0.5


class Stage:
    """Its progress, as ComfyUI's bar and as a line on the node that began it."""

    def __init__(self, name: str, total: int | None, done: int, unit: str, now: float) -> None:
        self.name, self.total, self.unit, self.report = name, total, unit, report()
        self.bar = ProgressBar(total * PARTS_PER_FRAME) if total else None
        self.first, self.done, self.parts = done, done, done * PARTS_PER_FRAME
        self.began, self.sent, self.rate = now, -math.inf, 0.0

    def show(self, ahead: float, now: float) -> None:
        position = min(self.done + ahead, self.total or self.done)
        if (parts := int(position * PARTS_PER_FRAME)) <= self.parts:
            return
        self.parts = parts
        self.rate = (position - self.first) / max(now - self.began, 1e-3)
        if self.bar:
            self.bar.update_absolute(parts)
        if time.monotonic() - self.sent >= INTERVAL or position == self.total:
            self.sent = time.monotonic()
            self.report.send(self._line(position))

    def _line(self, position: float) -> str:
        if not self.total or not self.rate:
            return f"{self.name}: {counted(int(position), self.unit)}"
        return (
            f"{self.name}: {int(position):,} of {counted(self.total, self.unit)}, "
            f"{rate_text(self.rate, self.unit)}, "
            f"{time_text(math.ceil((self.total - position) / self.rate))} left"
        )


class ComfyHost(Host):
    """One serves all nodes, so a deferred video shows its progress on the node that pulls it."""

    hides_unfinished_jobs = True  # ComfyUI lists every other file under its output as an asset

    def __init__(self) -> None:
        super().__init__(model_management.get_torch_device())
        self.stage: Stage | None = None
        self.unit = "frame"
        self.seconds_saved = 0.0
        """What the frames and pictures that were reused once took to compute."""
        self._adopted_patchers = WeakValueDictionary[int, ModelPatcher]()
        """Keyed by the id of the module, which its patcher keeps alive."""

    def clock(self) -> float:
        """It runs as if nothing were reused, so that a rate holds for the frames to come."""
        return time.perf_counter() + self.seconds_saved

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        self.stage = Stage(stage, total, done, self.unit, self.clock())

    def reach(self, done: int) -> None:
        if self.stage:
            self.stage.done = done
        self.pulse()

    def pulse(self, ahead: float = 0) -> None:
        model_management.throw_exception_if_processing_interrupted()
        if self.stage:
            self.stage.show(ahead, self.clock())

    def notify(self, message: str) -> None:
        super().notify(message)
        if message not in (own := report()).notices:
            own.notices.append(message)
            own.send()

    def load(self, model: nn.Module, working_memory: int) -> None:
        self.load_together([model], working_memory)

    def load_together(self, models: Sequence[nn.Module], working_memory: int) -> None:
        """In one call, since a later one could push the earlier models out."""
        patchers = [self._patcher_of(model) for model in models]
        model_management.load_models_gpu(patchers, working_memory, force_full_load=True)
        for model in models:
            model.to(self.device)  # --novram overrides force_full_load

    def unload(self, model: nn.Module) -> None:
        if self.device != model_management.unet_offload_device():
            model_management.unload_model_and_clones(self._patcher_of(model))

    def adopt(self, upscale_model: Any) -> None:
        """ComfyUI's own models are loaded through the patcher that it knows them by."""
        if hasattr(upscale_model, "patcher"):
            self._adopted_patchers[id(upscale_model.model)] = upscale_model.patcher

    def _patcher_of(self, model: nn.Module) -> ModelPatcher:
        if adopted_patcher := self._adopted_patchers.get(id(model)):
            return adopted_patcher
        # The model holds its patcher, so that ComfyUI lets go of both when the job is dropped.
        if not hasattr(model, "patcher"):
            patcher = ModelPatcher(model, self.device, model_management.unet_offload_device())
            vars(model)["patcher"] = patcher
        return model.patcher


HOST = ComfyHost()
