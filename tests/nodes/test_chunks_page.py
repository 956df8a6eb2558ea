"""A body on the page, in a real browser."""

import numpy as np
from browser import open_graph, panel, prompt_of, run
from chunked import through
from comfyui import node
from footage import play

INTO_SUBGRAPH = (
    "ids => { app.graph.convertToSubgraph(new Set(ids.map(id => app.graph.getNodeById(id)))) }"
)
OUTLINED_IN_RED = """() => app.graph.nodes
    .filter(node => node.strokeStyles.executionError.call(node)).map(node => node.type)"""


def numbered(graph):
    """The page wants numbers for ids. The body's nodes are 3 and on."""
    names = sorted(graph, key=lambda name: (name != "load", name))
    ids = {name: str(number) for number, name in enumerate(names, 1)}
    for each in graph.values():
        for value in each["inputs"].values():
            if isinstance(value, list):
                value[0] = ids[value[0]]
    return {ids[name]: each for name, each in graph.items()}


def test_a_body_may_be_a_subgraph_and_chunk_end_shows_its_plan(page, comfy, stand_ins, tmp_path):
    double = node("ImageScaleBy", upscale_method="nearest-exact", scale_by=2)
    graph = through(node("ImageInvert"), double, file=stand_ins.name)
    graph["save"]["inputs"]["filename_prefix"] = "subgraph"
    open_graph(page, numbered(graph))
    page.evaluate(INTO_SUBGRAPH, [3, 4])
    assert sum(":" in name for name in prompt_of(page)) == 2
    assert run(page) == "success"
    panel(page, "5").get_by_text("2 chunks of up to 8 frames").wait_for()
    page.screenshot(path=tmp_path / "chunks.png")
    (saved,) = (comfy.base / "output").glob("subgraph*")
    restored = 255 - np.int16(play(saved).frames)[:, ::2, ::2]
    assert np.abs(restored - play(stand_ins).frames).mean() < 2


def test_the_page_marks_the_node_that_failed_while_save_video_ran(page, stand_ins, tmp_path):
    divide = node("ComfyMathExpression", expression="1 / (8 - a) * (8 - a)")
    divide["inputs"]["values.a"] = ["0", 1]
    graph = through(node("ImageScaleBy", upscale_method="area"), file=stand_ins.name)
    graph["1"]["inputs"]["scale_by"] = ["2", 0]
    open_graph(page, numbered(graph | {"2": divide}))
    assert run(page) == "error"
    page.screenshot(path=tmp_path / "error.png")
    assert page.evaluate(OUTLINED_IN_RED) == ["ComfyMathExpression"]
