"""What a node tells its user: on the page as it happens, and in /history once the node is done."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from comfy_api.latest import io
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from server import PromptServer

EVENT = "damvsr.report"


@dataclass
class Report:
    node: str | None
    summary: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def output(self) -> dict[str, list[str]]:
        return {"summary": list(self.summary), "notices": list(self.notices)}

    def send(self, progress: str = "") -> None:
        if self.node is not None:
            message = {"node": self.node, "output": self.output, "progress": progress}
            PromptServer.instance.send_sync(EVENT, message, PromptServer.instance.client_id)


_open: dict[tuple[str, str], Report] = {}
"""By prompt and node."""


def report() -> Report:
    """That of the node which is running. It need not be ours: any node may pull our frames."""
    if not (context := get_executing_context()):
        return Report(None)
    for key in [key for key in _open if key[0] != context.prompt_id]:
        del _open[key]
    node = get_progress_state().dynprompt.get_display_node_id(context.node_id)
    return _open.setdefault((context.prompt_id, node), Report(node))


def reported(execute: Callable[..., io.NodeOutput]) -> Callable[..., io.NodeOutput]:
    """For a node's `execute`, whose report then joins its `ui`."""

    @wraps(execute)
    def run(*node: Any, **inputs: Any) -> io.NodeOutput:
        own = report()
        own.summary, own.notices = [], []  # a list of inputs runs a node once for each
        own.send()
        result = execute(*node, **inputs)
        result.ui = {**own.output, **(result.ui or {})}
        return result

    return run
