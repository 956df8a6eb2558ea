"""Marking the node that failed, although another one was pulling the frames."""

from functools import cache, wraps
from typing import Any

from execution import PromptExecutor

from ...video_core.runtime.errors import DamvsrError


class BodyError(DamvsrError):
    def __init__(self, message: str, node: str, kind: str) -> None:
        super().__init__(message)
        self.node, self.kind = node, kind
        _redirect_reports()


@cache
def _redirect_reports() -> None:
    """ComfyUI blames the node that is running, and has no hook to say otherwise. So its report is
    wrapped, once a body has failed; any other error passes through as it is."""
    report = PromptExecutor.handle_execution_error

    @wraps(report)
    def redirected(*arguments: Any, **options: Any) -> Any:
        match arguments:
            case _, _, dict(prompt), _, _, dict(details), BodyError(node=node, kind=kind):
                if prompt.get(node, {}).get("class_type") == kind:  # or it is an earlier prompt's
                    details |= {"node_id": node, "current_inputs": {}}
        return report(*arguments, **options)

    PromptExecutor.handle_execution_error = redirected
