"""Directory jobs reuse the results that 0.4.0 recorded in `.damvsr-done.json`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from formats.stored_jobs import (
    BATCH_COMMANDS,
    DATA,
    copy_inputs,
    parse_batch_command,
    run_upscale_command,
)

from damvsr.cli import batch_settings
from damvsr.cli.batch_settings import format_batch_settings

EXPECTED_SETTINGS = json.loads((DATA / "batch_settings.json").read_text())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    copy_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command_line", BATCH_COMMANDS, ids=lambda line: line[:32])
def test_settings_are_serialized_identically(command_line):
    actual = format_batch_settings(parse_batch_command(command_line))
    assert actual.replace("WindowsPath", "PosixPath") == EXPECTED_SETTINGS[command_line]


@pytest.mark.parametrize("command", batch_settings.JOB_ENTRIES)
def test_every_option_has_a_label(command):
    groups = batch_settings.LEADING_ENTRIES, batch_settings.TRAILING_ENTRIES
    entries = " ".join([*groups, batch_settings.JOB_ENTRIES[command]]).split()
    assert {x.rpartition("=")[2] for x in entries} == vars(parse_batch_command(command)).keys()


def test_a_renamed_argparse_destination_keeps_its_label(monkeypatch):
    arguments = parse_batch_command(command_line := BATCH_COMMANDS[2])
    arguments.model_path = vars(arguments).pop("model")
    expected = format_batch_settings(parse_batch_command(command_line))
    entries = re.sub(r"\bmodel\b\S*", "model=model_path", batch_settings.JOB_ENTRIES["upscale"])
    monkeypatch.setitem(batch_settings.JOB_ENTRIES, "upscale", entries)
    assert format_batch_settings(arguments) == expected


def test_a_killed_job_skips_its_finished_video_and_retries_the_running_one_last(capsys):
    record_path = Path(shutil.copytree(DATA / "batch_results", "results"), ".damvsr-done.json")
    stored = json.loads(record_path.read_text())
    assert run_upscale_command("videos", "results") == 0
    headings = re.findall(r"\[\d/3] (.*)", capsys.readouterr().err)
    assert headings == ["a.mp4: done already", "c.mp4", "b.mp4"]
    actual = json.loads(record_path.read_text())
    assert actual["a.mp4"] == stored["a.mp4"]
    assert actual["b.mp4"].keys() == actual["c.mp4"].keys() == stored["a.mp4"].keys()
