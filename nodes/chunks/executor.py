"""Running a body with ComfyUI's own executor, in a cache that lasts for one chunk.

Expanding the body anew for each chunk would leave every chunk in ComfyUI's cache, and a nested
PromptExecutor would reset the progress and the Cancel button.
"""

import asyncio
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from typing import Any

import execution
import torch
from comfy import model_management
from comfy_execution.caching import NullCache
from comfy_execution.graph import DynamicPrompt, ExecutionList
from comfy_execution.progress import get_progress_state
from server import PromptServer
from torch import Tensor

from ..bridge.host import HOST
from .graph import Body, Link, refusal

KNOWN_PARAMETERS = 11
"""Of `execute`. Newer hosts add services of the server to them, under the same names."""


class _Cache(NullCache):
    def __init__(self, entries: dict[str, Any], keeps: Callable[[str], bool]) -> None:
        self.entries, self.keeps = entries, keeps

    def get_local(self, node_id: str) -> Any:
        return self.entries.get(node_id)

    async def get(self, node_id: str) -> Any:
        return self.entries.get(node_id)

    async def set(self, node_id: str, value: Any) -> None:
        if self.keeps(node_id):
            self.entries[node_id] = value


class Executor:
    """A `Process`. `values` are the lists that the body's links to the outside carry."""

    def __init__(self, body: Body, values: dict[Link, list[Any]], workflow: Any) -> None:
        self.body, self.extra_data = body, {"extra_pnginfo": workflow}
        self.objects = _Cache({}, lambda _: True)  # a node may keep a model in itself
        outputs: dict[str, list[Any]] = defaultdict(list)
        for (node, slot), value in sorted(values.items()):
            outputs[node] += [*[[None]] * (slot - len(outputs[node])), value]
        self.outside = {node: _entry(each) for node, each in outputs.items()}
        server, names = PromptServer.instance, [*inspect.signature(execution.execute).parameters]
        self.services = {name: getattr(server, name, None) for name in names[KNOWN_PARAMETERS:]}

    def __call__(self, images: Tensor, first: int) -> list[Tensor]:
        server, (node, slot) = PromptServer.instance, self.body.result
        entries = self.outside | {self.body.start: _entry([[images], [first]])}
        puller = server.last_node_id, HOST.stage  # nodes in the body change both
        try:
            running = self._run(_Cache(entries, node.__eq__), first)
            _thread_beside(threading.get_ident()).submit(asyncio.run, running).result()
            return entries[node].outputs[slot]
        finally:
            entries.clear()
            server.last_node_id, HOST.stage = puller

    async def _run(self, outputs: _Cache, first: int) -> None:
        server, prompt_id = PromptServer.instance, get_progress_state().prompt_id
        graph, (wanted, _) = DynamicPrompt(self.body.graph), self.body.result
        caches = SimpleNamespace(outputs=outputs, objects=self.objects, all=[])
        waiting = ExecutionList(graph, outputs)
        if wanted != self.body.start:
            waiting.add_node(wanted)
        state: tuple[Any, ...] = self.extra_data, set(), prompt_id, waiting, {}, {}, {}
        while not waiting.is_empty():
            node, details, error = await waiting.stage_node_execution()
            if error is None:
                with torch.inference_mode():
                    outcome, details, error = await execution.execute(
                        server, graph, caches, node, *state, **self.services
                    )
            if error is not None:
                raise self._explained(error, graph.get_real_node_id(details["node_id"]), first)
            if outcome == execution.ExecutionResult.PENDING:
                waiting.unstage_node_execution()
            else:
                waiting.complete_node_execution()

    def _explained(self, error: BaseException, node: str, first: int) -> BaseException:
        if isinstance(error, model_management.InterruptProcessingException):
            return error
        reason = f"failed at frame {first}: {str(error).strip() or type(error).__name__}"
        if model_management.is_oom(error):
            reason = f"ran out of memory at frame {first}: use fewer frames, or a smaller size"
        explained = refusal(self.body.graph, node, reason.rstrip("."))
        return explained.with_traceback(error.__traceback__)


def _entry(outputs: list[list[Any]]) -> Any:
    return execution.CacheEntry(ui=None, outputs=outputs)


@cache
def _thread_beside(caller: int) -> ThreadPoolExecutor:
    """Nodes need an event loop, and the caller's is busy. The thread lasts, since PyTorch keeps
    its kernels' plans per thread."""
    return ThreadPoolExecutor(1, "damvsr-body")
