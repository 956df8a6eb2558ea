"""ComfyUI's own interface in a real browser. Run as a script, it writes each template's API form
from the template, which is the only form that is edited by hand."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from comfyui import SERVED, TEMPLATES, WORKFLOWS, running
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
WATCH = """() => {
    window.outcomes = []
    for (const outcome of ['success', 'error', 'interrupted'])
        app.api.addEventListener(`execution_${outcome}`, () => outcomes.push(outcome))
}"""
SET_WIDGETS = """graph => {
    for (const [id, {inputs}] of Object.entries(graph))
        for (const widget of app.graph.getNodeById(id).widgets ?? [])
            if (widget.name in inputs) widget.callback?.(widget.value = inputs[widget.name])
}"""
BRING_INTO_VIEW = """id => {
    const node = app.graph.getNodeById(id)
    app.canvas.ds.scale = 1
    app.canvas.centerOnNode(node)
    app.canvas.bringToFront(node)
    const panel = node.widgets.find(widget => widget.name == 'damvsr-panel')
    if (panel) panel.element.id = `panel-${id}`
    return panel
}"""


@contextmanager
def interface(comfy):
    comfy.post("/api/settings", **{"Comfy.TutorialCompleted": True})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1600, "height": 950})
        page.set_default_timeout(300_000)
        page.route(lambda url: comfy.address not in url, lambda route: route.abort())
        page.goto(f"http://{comfy.address}")
        page.wait_for_function(
            "window.app?.extensionManager && 'EAVSRUpscale' in LiteGraph.registered_node_types"
        )
        page.wait_for_timeout(3000)  # the frontend opens its own default graph last
        page.evaluate(WATCH)
        yield page


def open_template(page, name):
    """Returns its API form."""
    opening = """async ([url, name]) => app.loadGraphData(
        await (await fetch(url)).json(), true, true, name, {openSource: 'template'})"""
    page.evaluate(opening, [f"{SERVED}/{name}.json", name])
    return prompt_of(page)


def open_graph(page, graph):
    """From its API form, with the nodes in a row."""
    page.evaluate(
        """async graph => {
            await app.loadGraphData({nodes: [], links: [], version: 0.4})
            // Otherwise a widget that the graph omits keeps its value from the last graph.
            for (const {class_type, inputs} of Object.values(graph)) {
                const {optional} = LiteGraph.registered_node_types[class_type].nodeData.input
                for (const [name, [, options]] of Object.entries(optional ?? {}))
                    if (options?.default !== undefined) inputs[name] ??= options.default
            }
            await app.loadApiJson(graph, 'graph')
            app.graph.nodes.forEach((node, place) => {
                node.pos = [700 * place, 0]
                node.setSize([640, node.size[1]])
            })
        }""",
        graph,
    )


def set_widgets(page, graph):
    page.evaluate(SET_WIDGETS, graph)


def panel(page, node):
    """What the pack shows under a node's widgets."""
    page.wait_for_function(f"id => !!({BRING_INTO_VIEW})(id)", arg=node, polling=100)
    return page.locator(f"#panel-{node}")


def run(page, button=None):
    """Presses Run, or that button, and returns how the job ended."""
    page.evaluate("outcomes.length = 0")
    (button or page.get_by_test_id("queue-button")).click()
    return page.wait_for_function("outcomes[0]", polling=100).json_value()


def prompt_of(page):
    graph = page.evaluate("async () => (await app.graphToPrompt()).output")
    for each in graph.values():
        del each["_meta"]
        each["inputs"].pop("video-preview", None)
    return graph


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as base,
        running(Path(base)) as comfy,
        interface(comfy) as page,
    ):
        for name in TEMPLATES:
            text = json.dumps(open_template(page, name), indent=2)
            (WORKFLOWS / "api" / f"{name}.json").write_text(f"{text}\n")
