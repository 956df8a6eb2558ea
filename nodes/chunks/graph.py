"""Finding the body: the nodes of a prompt that lie between a start node and its end node."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from comfy_execution.graph_utils import is_link

from .errors import BodyError

registry = import_module("nodes")  # ComfyUI's, which a linter would take for our folder

Graph = dict[str, dict[str, Any]]
"""A prompt: each node's `class_type` and `inputs`, by its id."""
Link = tuple[str, int]

START_OF = {"DAMVSRChunkEnd": "DAMVSRChunkStart", "DAMVSRKeyframeEnd": "DAMVSRKeyframeStart"}
STARTS, ENDS = set(START_OF.values()), set(START_OF)


@dataclass(frozen=True)
class Body:
    graph: Graph
    start: str
    end: str
    inside: list[str]

    @classmethod
    def ending_at(cls, graph: Graph, end: str) -> "Body":
        """Whatever cannot work is refused."""
        for node in upstream(graph, end):
            if graph[node]["class_type"] in STARTS:
                check_downstream(graph, node)
        reached = upstream(graph, result_of(graph, end)[0], STARTS | ENDS)
        start = _only_start(graph, end, reached)
        inside = [node for node in reached if start in upstream(graph, node)[1:]]
        for node in inside:
            if graph[node]["class_type"] in ENDS:
                raise refusal(graph, node, f"cannot lie before {label(graph, end)} in one pair")
            if getattr(registry.NODE_CLASS_MAPPINGS[graph[node]["class_type"]], "API_NODE", False):
                raise refusal(graph, node, "is a paid service, and cannot run for every chunk")
        return cls(graph, start, end, inside)

    @property
    def result(self) -> Link:
        return result_of(self.graph, self.end)

    @property
    def outside(self) -> list[Link]:
        """What the body and its start node take from the rest of the graph."""
        own = self.start, *self.inside
        return sorted({x for node in own for x in links(self.graph, node) if x[0] not in own})


def result_of(graph: Graph, end: str) -> Link:
    if not (found := [*links(graph, end)]):
        raise refusal(graph, end, "needs its images wired")
    return found[0]


def _only_start(graph: Graph, end: str, reached: list[str]) -> str:
    kind = START_OF[graph[end]["class_type"]]
    starts = [node for node in reached if graph[node]["class_type"] in STARTS]
    if [graph[node]["class_type"] for node in starts] != [kind]:
        found = " and ".join(label(graph, node) for node in starts) or "none"
        wanted = registry.NODE_DISPLAY_NAME_MAPPINGS[kind]
        raise refusal(graph, end, f"must get its images from one {wanted}, not from {found}")
    return starts[0]


def check_downstream(graph: Graph, start: str) -> None:
    """ComfyUI itself runs what hangs off a body, and only on the first chunk."""
    for node, each in graph.items():
        is_saver, is_start = "filename_prefix" in each["inputs"], each["class_type"] in STARTS
        if (is_saver or is_start) and start in upstream(graph, node, ENDS)[1:]:
            problem = (
                "would save only the first chunk: wire it after the end node, or use Preview Image"
                if is_saver
                else "cannot be nested: wire it after the end node"
            )
            raise refusal(graph, node, f"follows {label(graph, start)}, and {problem}")


def links(graph: Graph, node: str) -> Iterator[Link]:
    for _, value in sorted(graph[node]["inputs"].items()):
        if is_link(value) and value[0] in graph:
            yield value[0], int(value[1])


def upstream(graph: Graph, node: str, stops: Collection[str] = ()) -> list[str]:
    """The node and then all that feed it, as far as those kinds. The order ignores their ids."""
    found = [node]
    for each in found:
        if graph[each]["class_type"] not in stops:
            found += dict.fromkeys(x for x, _ in links(graph, each) if x not in found)
    return found


def label(graph: Graph, node: str) -> str:
    kind = graph[node]["class_type"]
    title = graph[node].get("_meta", {}).get("title")
    return f"{title or registry.NODE_DISPLAY_NAME_MAPPINGS.get(kind, kind)} #{node}"


def refusal(graph: Graph, node: str, problem: str) -> BodyError:
    return BodyError(f"{label(graph, node)} {problem}.", node, graph[node]["class_type"])
