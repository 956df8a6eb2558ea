"""What a graphics card is asked to do, and on a real one how fast it is. It needs no network.

    PYTHONPATH=tests python benchmarks/card.py

Without a card it counts the default model's work on fake CUDA tensors, and times what stays on the
CPU. With one it also runs every family at full size, on bundled or seeded weights.
"""

import time
from collections import deque
from collections.abc import Callable
from unittest.mock import patch

import av
import numpy as np
import restore
import torch
from fake_card import FakeCard, decoded, trace_to_the_encoder
from families import FULL_SIZE

from damvsr import Host, upscale
from damvsr.jobs.speed import measure_upscale
from damvsr.video_core.media.colour import Colour
from damvsr.video_core.media.pixels import FromTensor, ToTensor
from damvsr.video_core.runtime.devices import device_name
from damvsr.video_core.runtime.threads import LONGEST_QUEUE, Worker

SOURCE, FRAMES = (1280, 720), 76
"""Two windows and their overlap."""


def traced() -> None:
    print("| Card | Result | Launches | Traffic, GB | Blocking copies | Peak, GB | Planned, GB |")
    for gigabytes, height in ((24, 1440), (24, 2160), (12, 1440), (8, 1440)):
        host = FakeCard(gigabytes)
        video = upscale(decoded(FRAMES, *SOURCE), height=height, precision="bf16", host=host)
        trace = trace_to_the_encoder(video)
        print(
            f"| {gigabytes} GB | {height}p | {trace.launches.total() / FRAMES:.0f} |",
            f"{trace.traffic.total() / FRAMES / 1e9:.1f} | {trace.blocking.total()} |",
            f"{trace.peak / 1e9:.1f} | {host.planned / 1e9:.1f} |",
        )


def milliseconds(work: Callable[[], object]) -> str:
    """Results wait in a queue, as in a job, where the allocator comes to reuse their memory."""
    times, waiting = [], deque(maxlen=LONGEST_QUEUE)
    for _ in range(100):
        began = time.process_time()
        waiting.append(work())
        times.append(time.process_time() - began)
    return f"{1000 * np.median(times):.1f} ms"


def on_the_cpu() -> None:
    """All that touches pixels there."""
    stored, to_tensor = av.VideoFrame(*SOURCE, "yuv420p"), ToTensor(False)
    buffer = torch.empty(SOURCE[::-1], dtype=torch.uint16)
    cards_part = {"upload": lambda plane, _: buffer.copy_(plane), "_as_floats": lambda *_: None}
    with patch.multiple("damvsr.video_core.media.pixels", **cards_part):
        took = milliseconds(lambda: to_tensor(stored, SOURCE))
    print("A decoded frame to 16-bit RGB in the upload's buffer:", took)
    for width, height in ((2560, 1440), (3840, 2160)):
        convert = FromTensor("yuv420p", Colour().as_played(width, height))
        downloaded = convert.begin(torch.rand(3, height, width))
        print(f"Planes to a {height}p frame:", milliseconds(downloaded))


def on_a_card(host: Host) -> None:
    print(f"{device_name(host.device)}, {host.total_memory() / 1e9:.0f} GB")
    for name, make in FULL_SIZE.items():
        size = (640, 360) if name in ("EAVSR+", "RealBasicVSR") else SOURCE
        print(f"{name}: {measure_upscale(make(), size, FRAMES, host)}", flush=True)
    _, measured = restore.run("real-world", host, (1920, 1080), frames=14, steps=30)
    print(f"DAM-VSR at 1080p: {measured}", flush=True)


if __name__ == "__main__":
    if torch.cuda.is_available():
        on_a_card(Host("cuda"))
    with Worker[None](0) as worker:  # on one core, as in a job
        worker.submit(on_the_cpu)
    traced()
