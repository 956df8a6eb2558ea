"""Every family at its full size: on a card if there is one, and on fake CUDA tensors always."""

from functools import cache

import pytest
import torch
from fake_card import FakeCard, decoded, trace_to_the_encoder
from families import FULL_SIZE
from footage import EXAMPLE, play, psnr

from damvsr import Host, read_video, upscale, write_video
from damvsr.jobs.speed import measure_upscale

pytestmark = pytest.mark.gpu
FAMILIES = pytest.mark.parametrize("name", list(FULL_SIZE))


@cache
def traced(name, frames, size, gigabytes, **settings):
    host, model = FakeCard(gigabytes), FULL_SIZE[name]()
    result = upscale(decoded(frames, *size), model=model, precision="bf16", host=host, **settings)
    weights = sum(x.numel() * 4 for x in model.state_dict().values())
    return trace_to_the_encoder(result), host.planned + weights


@FAMILIES
def test_nothing_waits_for_the_card(name):
    trace, planned = traced(name, 3, (320, 180), 24, strength=0.5)
    assert not trace.blocking and 0 < trace.peak <= planned


@pytest.mark.parametrize(
    ("gigabytes", "settings"), [(24, {}), (8, {}), (24, {"height": 2160})], ids=str
)
def test_a_whole_window_of_720p_stays_on_the_card_and_within_its_plan(gigabytes, settings):
    trace, planned = traced("default", 40, (1280, 720), gigabytes, **settings)
    assert not trace.blocking and trace.peak <= planned <= 0.8 * gigabytes * 1e9


def test_the_default_model_takes_few_launches():
    trace, _ = traced("default", 40, (1280, 720), 24)
    assert trace.launches.total() / 36 <= 300  # a window's last four frames are made again


def test_a_card_too_small_for_whole_frames_holds_one_tile_within_its_plan():
    trace, planned = traced("default", 3, (1280, 720), 2)
    assert trace.blocking and trace.peak <= planned


if torch.cuda.is_available():

    @FAMILIES
    def test_the_card_gives_the_cpus_file(name, tmp_path):
        played = []
        for host, precision in ((Host("cpu"), "fp32"), (Host("cuda"), "auto")):
            video = read_video(EXAMPLE, duration=0.2, crop="96:50:96:50")
            result = upscale(video, 2, model=FULL_SIZE[name](), precision=precision, host=host)
            write_video(result, path := tmp_path / f"{host.device.type}.mp4", host=host)
            played.append(torch.stack([torch.as_tensor(x) for x in play(path).frames]) / 255)
        assert psnr(*played) > 35

    @FAMILIES
    def test_the_card_holds_no_more_than_was_planned(name):
        speed = measure_upscale(FULL_SIZE[name](), (640, 360), 50, Host("cuda"))
        print(f"{name}: {speed}")
        assert speed.peak <= speed.planned
