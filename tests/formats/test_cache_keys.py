"""Cache keys equal those of 0.4.0. A key that changes orphans users' segments and clips."""

import json
from dataclasses import dataclass

import pytest
from formats.stored_jobs import DATA, compute_cache_keys, get_dataclass_labels

from damvsr.video_core.runtime.fingerprint import key_text


def test_every_kind_of_job_keeps_its_key(tmp_path):
    assert compute_cache_keys(tmp_path) == json.loads((DATA / "cache_keys.json").read_text())


def test_every_dataclass_keeps_its_labels_and_their_order():
    expected, actual = (
        json.loads((DATA / "dataclass_labels.json").read_text()),
        get_dataclass_labels(),
    )
    assert {type_label: actual.get(type_label) for type_label in expected} == expected


def test_renamed_and_reordered_fields_keep_their_labels():
    @dataclass
    class TileLayout:
        KEY = "Tiles side=tile_size overlap"
        overlap: int
        tile_size: int

    assert key_text(TileLayout(overlap=32, tile_size=128)) == "Tiles(side=128, overlap=32)"
    TileLayout.KEY = "Tiles side overlap"
    with pytest.raises(AttributeError, match="side"):
        key_text(TileLayout(32, 128))
