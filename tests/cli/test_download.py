import hashlib
import io
import socket
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import tiny
from footage import EXAMPLE
from hub import DISCONNECT, point_at
from huggingface_hub import constants

from damvsr import load_svd
from damvsr.cli.main import main
from damvsr.cli.terminal import Terminal
from damvsr.damvsr_core import catalogue
from damvsr.video_core.models import backoff


@pytest.fixture
def download(hub, tmp_path, monkeypatch, capsys):
    hub.reset()
    point_at(monkeypatch, hub.address)

    def run(*arguments, answer=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        return main(["download", *arguments, "--models", str(tmp_path)]), capsys.readouterr().err

    return run


@pytest.fixture
def sleeps(monkeypatch):
    """The seconds of each sleep between attempts, which take no real time."""
    recorded = []
    monkeypatch.setattr(backoff, "time", SimpleNamespace(sleep=recorded.append))
    return recorded


def test_size_and_licence_come_first_and_silence_means_no(download, hub, tmp_path):
    status, said = download("svd")
    assert status == 1 and "Nothing was downloaded" in said
    assert "Stable Video Diffusion (45.9MB; Stability AI Community License" in said
    assert not hub.served and not list(tmp_path.iterdir())


def test_a_preset_fetches_just_its_files_once(download, hub, tmp_path):
    assert download("accelerated", answer="y\n")[0] == 0
    weights = {name for name, _ in hub.served if not name.endswith("config.json")}
    assert weights == {
        f"{tiny.SVD}/unet/diffusion_pytorch_model.fp16.safetensors",
        f"{tiny.SVD}/vae/diffusion_pytorch_model.safetensors",
        f"{tiny.SVD}/image_encoder/model.safetensors",
        f"{tiny.DAM_VSR}/controlnet/diffusion_pytorch_model.safetensors",
        tiny.UPSCALER,
    }
    hub.reset()
    assert download("synthetic", "--yes")[0] == 0
    assert {name.split("/")[1] for name, _ in hub.served} == {"unet", "lora"}
    ours = tmp_path / tiny.DAM_VSR
    assert len(load_svd(tmp_path / tiny.SVD, ours / "unet", ours / "lora").backward) == 48


def test_a_stopped_download_goes_on_from_its_last_byte(
    download, hub, models, tmp_path, monkeypatch
):
    def stop(terminal, megabytes):
        if megabytes >= 15:
            raise KeyboardInterrupt

    with monkeypatch.context() as stopping:
        stopping.setattr(Terminal, "reach", stop)
        assert download("backward", "--yes")[0] == 130
    assert download("backward", "--yes")[0] == 0
    name, first_byte = hub.served[-1]
    assert first_byte >= 15e6 and (tmp_path / name).read_bytes() == (models / name).read_bytes()


def test_a_connection_that_keeps_breaking_is_made_again(download, hub, models, tmp_path):
    hub.breaks_after = 8_500_000
    assert download("backward", "--yes")[0] == 0
    name, first_byte = hub.served[-1]
    assert first_byte >= 15e6 and (tmp_path / name).read_bytes() == (models / name).read_bytes()


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_the_listing_and_the_file_are_retried_after_a_transient_status(
    download, hub, models, tmp_path, sleeps, status
):
    hub.failures = [status, status, None, status]
    exit_code, output = download("lora", "--yes")
    name, _ = hub.served[-1]
    assert exit_code == 0 and (tmp_path / name).read_bytes() == (models / name).read_bytes()
    assert sum(sleeps) == pytest.approx(1 + 2 + 1)
    assert f"The server answered {status}: retrying in 2 s." in output


def test_failed_reconnections_are_retried_and_progress_resets_the_backoff(
    download, hub, models, tmp_path, sleeps
):
    assert download("backward", "--yes")[0] == 0
    name, _ = hub.served[-1]
    (tmp_path / name).unlink()
    hub.breaks_after = 8_500_000
    hub.failures = [None, None, *[DISCONNECT] * 3, None, DISCONNECT]
    assert download("backward", "--yes")[0] == 0
    assert sum(sleeps) == pytest.approx(1 + 2 + 4 + 1) and hub.served[-1][1] >= 15e6
    assert (tmp_path / name).read_bytes() == (models / name).read_bytes()


@pytest.mark.parametrize(
    ("retry_after", "expected_seconds", "expected_exit_code"),
    [("45", 45, 0), ("in 90 seconds, as a date", 90, 0), ("soon", 1, 0), ("3600", 0, 1)],
)
def test_retry_after_is_followed_up_to_a_limit(
    download, hub, sleeps, retry_after, expected_seconds, expected_exit_code
):
    if "date" in retry_after:
        retry_after = formatdate(time.time() + expected_seconds + 1, usegmt=True)
    hub.failures, hub.failure_headers = [429], {"Retry-After": retry_after}
    assert download("lora", "--yes")[0] == expected_exit_code
    assert sum(sleeps) == pytest.approx(expected_seconds, rel=0.1)


@pytest.mark.parametrize(("status", "expected_seconds"), [(503, 300), (404, 0)])
def test_a_persistent_error_ends_the_download(download, hub, sleeps, status, expected_seconds):
    hub.failures = [None, *[status] * 20]
    exit_code, output = download("lora", "--yes")
    assert exit_code == 1 and f"its server answered {status}; try later" in output
    assert sum(sleeps) == pytest.approx(expected_seconds)


def test_a_server_without_ranges_that_keeps_disconnecting_ends_the_download(download, hub, sleeps):
    hub.supports_ranges, hub.breaks_after = False, 200_000
    assert download("backward", "--yes")[0] == 1
    assert sum(sleeps) == pytest.approx(300)


def test_a_damaged_download_is_not_kept(download, hub, tmp_path):
    hub.corrupts = True
    status, said = download("lora", "--yes")
    assert status == 1 and "arrived damaged" in said
    assert not list(tmp_path.rglob("*safetensors*"))


def test_a_gated_or_absent_hub_says_which_files_to_put_where(download, hub, tmp_path, monkeypatch):
    folder = tmp_path / "DAM-VSR"
    by_hand = f"copy 'controlnet' from https://huggingface.co/Fucius/DAM-VSR into '{folder}'"
    hub.is_gated = True
    status, said = download("controlnet", "--yes")
    assert status == 1 and "accept its terms" in said and by_hand in said
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        point_at(monkeypatch, f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        monkeypatch.setattr("time.sleep", lambda _: None)
        for is_offline in (False, True):
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
            status, said = download("controlnet", "--yes")
            assert status == 1 and "cannot be reached" in said and by_hand in said


def test_a_hub_that_says_nothing_is_given_up_on(download, hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2)
    hub.answering.clear()
    status, said = download("lora", "--yes")
    hub.answering.set()
    assert status == 1 and "cannot be reached" in said


def test_a_damaged_config_counts_as_missing_and_is_fetched_again(download, models, tmp_path):
    assert download("controlnet", "--yes")[0] == 0
    config = tmp_path / tiny.DAM_VSR / "controlnet" / "config.json"
    config.write_bytes(bytes(config.stat().st_size))
    assert not catalogue.CONTROLNET.find([tmp_path])
    assert download("controlnet", "--yes")[0] == 0
    assert config.read_bytes() == (models / config.relative_to(tmp_path)).read_bytes()


@pytest.mark.parametrize("is_genuine", [True, False])
def test_a_makers_own_file_is_checked_and_gets_no_token(
    download, hub, models, tmp_path, monkeypatch, is_genuine
):
    digest = hashlib.sha256((models / tiny.UPSCALER).read_bytes() * is_genuine).hexdigest()
    url = f"{hub.address}/maker/{tiny.UPSCALER.replace('/', '/resolve/main/')}"
    release = replace(catalogue.REALESR_GENERAL, url=url, sha256=digest)
    monkeypatch.setattr(catalogue, "RELEASES", (release,))
    monkeypatch.setenv("HF_TOKEN", "secret")
    point_at(monkeypatch, f"{hub.address}/elsewhere")
    status, said = download("realesr-general", "--yes")
    assert set(hub.tokens) == {None}
    assert (status, "arrived damaged" in said) == (not is_genuine, not is_genuine)
    job = ["upscale", str(EXAMPLE), str(tmp_path / "out.mp4"), "--duration", "0.08", "--scale", "1"]
    assert main([*job, "--model", "realesr-general", "--models", str(tmp_path)]) == status
