import ast
from collections import Counter

import torch
from footage import ROOT

SOURCE = [
    path
    for folder in ("cli", "nodes", "jobs", "damvsr_core", "eavsr_core", "video_core")
    for path in (ROOT / folder).rglob("*.py")
]
OF_NAMED_TUPLES = {"_asdict", "_fields", "_replace"}


def test_the_architecture_page_maps_every_folder_and_none_is_crowded():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    for folder, modules in Counter(p.parent for p in SOURCE if p.stem != "__init__").items():
        assert modules <= 15 and f"{folder.name}/" in page, folder


def private_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr
        elif isinstance(node, ast.ImportFrom):
            yield from [*(node.module or "").split("."), *(alias.name for alias in node.names)]


def test_only_these_private_names_of_dependencies_are_used_each_in_one_place():
    used = [
        (name, path.name)
        for path in SOURCE
        for name in private_names(ast.parse(path.read_text("utf-8")))
        if name.startswith("_") and not name.startswith("__") and name not in OF_NAMED_TUPLES
    ]
    assert sorted(used) == [
        ("_convolution_pointwise", "convolution.py"),
        ("_is_avx512_bf16_supported", "precision.py"),
        ("_is_mkldnn_bf16_supported", "convolution.py"),
        # Checkpoints name these two functions of `torch._utils`, so PyTorch cannot drop them.
        ("_rebuild_parameter", "restricted_pickle.py"),
        ("_rebuild_tensor", "restricted_pickle.py"),
        ("_utils", "restricted_pickle.py"),
        ("_utils", "restricted_pickle.py"),
    ]
    assert torch.cpu._is_avx512_bf16_supported() in (True, False)
    if torch.backends.mkldnn.is_available():
        assert torch.ops.mkldnn._convolution_pointwise
        assert torch.ops.mkldnn._is_mkldnn_bf16_supported() in (True, False)
