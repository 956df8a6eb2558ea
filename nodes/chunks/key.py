"""What determines a body's results, in a form that is the same after a restart."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import folder_paths
from comfy_execution.graph import DynamicPrompt
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from execution import IsChangedCache
from torch import Tensor

from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.files import state_of
from ...video_core.runtime.fingerprint import fingerprint
from ..bridge.deferred import VideoSocket
from ..bridge.host import HOST
from ..bridge.paths import input_path
from .graph import Body, Graph, Link, label, links, upstream

NOT_MODELS = "custom_nodes", "datasets"


async def key_of(body: Body, values: dict[Link, list[Any]]) -> str:
    """It leaves out the video, and the ids, titles and places of nodes."""
    graph: Graph = body.graph | {body.start: {"class_type": "start", "inputs": {}}}
    nodes = upstream(graph, body.result[0])
    changes = IsChangedCache(get_progress_state().prompt_id, DynamicPrompt(graph), None)
    described = []
    for node in nodes:
        change = node != body.start and await changes.get(node)
        if any(x != x for x in (change if isinstance(change, list) else [change])):
            HOST.notify(f"{label(graph, node)} may differ in every run, so this job cannot resume.")
            change = uuid.uuid4()
        inputs = {
            name: (nodes.index(value[0]), value[1]) if is_link(value) else value
            for name, value in graph[node]["inputs"].items()
        }
        described.append((graph[node]["class_type"], inputs, change))
    settings = [text for _, inputs, _ in described for text in _texts(inputs)]
    taken = [x for node in body.inside for link in links(graph, node) for x in values.get(link, ())]
    with HOST.interruptible():
        return fingerprint(
            json.dumps([described, body.result[1]], sort_keys=True, default=repr),
            tuple(_files_named(settings)),
            tuple(map(_content, taken)),
            HOST.device.type,
        )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _files_named(settings: list[str]) -> Iterator[str]:
    """Their states. Loaders do not say what they read, and a prompt may say embedding:name."""
    text = "\n".join(settings)
    for folder in sorted(folder_paths.folder_names_and_paths.keys() - NOT_MODELS):
        for name in folder_paths.get_filename_list(folder):
            forms = name, Path(name).as_posix(), f":{Path(name).with_suffix('')}"
            path = any(form in text for form in forms) and folder_paths.get_full_path(folder, name)
            if path:
                yield from state_of(Path(path))
    for setting in sorted(set(settings) - {""}):
        with suppress(DamvsrError, OSError):
            yield from state_of(input_path(setting))


def _content(value: object) -> object:
    """It covers what a node read from anywhere else. A model is known by its loader alone."""
    if isinstance(value, VideoSocket):
        return value.video.fingerprint()
    return value if isinstance(value, Tensor | str | int | float) else None
