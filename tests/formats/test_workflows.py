"""Workflows that were saved with 0.4.0 open in a real ComfyUI, and keep their cache keys."""

import json

import pytest
from browser import CHROMIUM, interface, prompt_of
from formats.saved_workflows import (
    WORKFLOW_DATA,
    compute_subgraph_keys,
    get_node_schemas,
    load_workflows,
    run_server,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("comfyui")) as server:
        yield server


def test_nodes_keep_their_inputs_widget_order_options_and_outputs(server):
    schemas = get_node_schemas(server)
    for node_id, stored in json.loads((WORKFLOW_DATA / "schemas.json").read_text()).items():
        actual = schemas[node_id]
        assert stored["types"].items() <= actual["types"].items(), node_id
        assert set(actual["required"]) <= set(stored["required"]), node_id
        for key in ("widgets", "outputs"):
            assert actual[key][: len(stored[key])] == stored[key], node_id
        for name, options in stored["options"].items():
            assert set(options) <= set(actual["options"][name]), (node_id, name)


def test_chunk_and_keyframe_subgraphs_keep_their_keys(server):
    assert compute_subgraph_keys(server) == json.loads((WORKFLOW_DATA / "keys.json").read_text())


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_every_template_opens_with_its_values_and_links(server):
    with interface(server) as page:
        for name, workflow in load_workflows().items():
            page.evaluate("graph => app.loadGraphData(graph)", workflow["ui"])
            actual = prompt_of(page)
            assert actual.keys() == workflow["api"].keys(), name
            for node_id, node in workflow["api"].items():
                assert node["inputs"].items() <= actual[node_id]["inputs"].items(), (name, node_id)
