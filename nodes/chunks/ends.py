"""What Chunk End and Keyframe End have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from comfy_api.latest import io
from comfy_execution.graph import DynamicPrompt
from comfy_execution.graph_utils import GraphBuilder, is_link

from ...video_core.models.chunks import ChunkError
from ..bridge.report import report
from ..inputs import CATEGORY
from .errors import BodyError
from .executor import Executor
from .graph import Body, Graph, Link, refusal
from .key import key_of


@dataclass(frozen=True)
class Captured:
    process: Executor
    key: str
    settings: dict[str, Any]
    """The start node's inputs."""

    @contextmanager
    def blaming_the_end(self) -> Iterator[None]:
        body = self.process.body
        try:
            yield
        except ChunkError as error:
            raise BodyError(str(error), body.end, body.graph[body.end]["class_type"]) from None


class End(io.ComfyNode):
    """It runs twice. First it finds the body, and expands into a copy of itself that is wired to
    all that the body takes from outside, so that ComfyUI loads and caches those as usual. Being
    async and never asking for its images, it runs before any other node."""

    @staticmethod
    def schema_with(**particulars: Any) -> io.Schema:
        images = io.MultiType.Input(
            "images",
            [io.Image, io.Mask],
            lazy=True,
            raw_link=True,
            tooltip="What your nodes made of the start node's images: as many, of any one size.",
        )
        return io.Schema(
            category=CATEGORY,
            inputs=[images],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id, io.Hidden.extra_pnginfo],
            is_input_list=True,
            enable_expand=True,
            accept_all_inputs=True,
            **particulars,
        )

    @classmethod
    def output(cls, captured: Captured) -> Any:
        raise NotImplementedError

    @classmethod
    async def execute(cls, images: list[Link], **outside: list[Any]) -> io.NodeOutput:
        prompt, node = cls.hidden.dynprompt, cls.hidden.unique_id
        graph, parent = graph_of(prompt), prompt.get_parent_node_id(node)
        kind = graph[node]["class_type"]
        is_copy = parent is not None and graph[parent]["class_type"] == kind
        body = Body.ending_at(graph, parent if is_copy else node)
        if not is_copy:
            copy = f"{GraphBuilder.alloc_prefix(node, 0, 0)}copy"
            inputs = {"images": images[0], **{str(link): list(link) for link in body.outside}}
            return io.NodeOutput([copy, 0], expand={copy: {"class_type": kind, "inputs": inputs}})
        values = {link: outside[str(link)] for link in body.outside}
        executor = Executor(body, values, cls.hidden.extra_pnginfo)
        captured = Captured(executor, await key_of(body, values), _settings(body, values))
        with captured.blaming_the_end():
            return io.NodeOutput(cls.output(captured), ui=report().output)


def graph_of(prompt: DynamicPrompt) -> Graph:
    return {node: prompt.get_node(node) for node in sorted(prompt.all_node_ids())}


def _settings(body: Body, values: dict[Link, list[Any]]) -> dict[str, Any]:
    settings = {}
    for name, value in body.graph[body.start]["inputs"].items():
        given = values[value[0], value[1]] if is_link(value) else [value]
        if len(given) != 1:
            raise refusal(body.graph, body.start, f"takes one {name}, not a list of {len(given)}")
        settings[name] = given[0]
    return settings
