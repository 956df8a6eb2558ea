"""Replay of a training step as one CUDA graph.

On small crops a step is thousands of short kernels, and launching them from Python takes longer
than running them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..runtime.devices import retain_constants
from .task import Batch, Losses


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: Losses


class GraphedStep:
    """Calls `step` eagerly for the first batch of each signature, and replays a graph after that.

    A signature is the shapes of a batch's tensors and the values of its other items. `step` must
    not synchronize with the CPU, and must accumulate into gradients that stay allocated. The graphs
    share one memory pool, so a call's result is valid only until the next call.
    """

    def __init__(self, step: Callable[[Batch], Losses], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device)
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.captures: dict[Hashable, _Capture | None] = {}
        self.constants: dict[Hashable, Tensor] = {}

    def __call__(self, batch: Batch) -> Losses:
        signature = tuple(item.shape if isinstance(item, Tensor) else item for item in batch)
        with torch.cuda.device(self.device), retain_constants(self.constants):
            if signature not in self.captures:
                self.captures[signature] = None
                return self._warm_up(batch)
            capture = self.captures[signature] = self.captures[signature] or self._capture(batch)
            for graph_input, item in zip(capture.inputs, batch, strict=True):
                if isinstance(item, Tensor):
                    graph_input.copy_(item)
            capture.graph.replay()
        return capture.outputs

    def _warm_up(self, batch: Batch) -> Losses:
        """Allocate the gradients, constants and library workspaces, which a capture cannot."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            outputs = self.step(batch)
        torch.cuda.synchronize()
        return outputs

    def _capture(self, batch: Batch) -> _Capture:
        inputs = tuple(item.clone() if isinstance(item, Tensor) else item for item in batch)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory_pool, self.stream):
            outputs = self.step(inputs)
        return _Capture(graph, inputs, outputs)
