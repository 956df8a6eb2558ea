"""The longest that Cancel waits while weights of the released sizes are made ready.

    python benchmarks/cancel.py

It writes 9 GB of stand-in weights to the temporary folder.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch

from damvsr import Host, load_controlnet, load_svd
from damvsr.damvsr_core.loading.architectures import RELEASED
from damvsr.damvsr_core.loading.checkpoints import empty


class Listener(Host):
    def pulse(self, ahead: float = 0) -> None:
        self.moments.append(time.perf_counter())

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        self.moments = [time.perf_counter()]
        with self.interruptible():
            yield
        self.pulse()
        longest = max(later - earlier for earlier, later in pairwise(self.moments))
        print(f"| {work} | {self.moments[-1] - self.moments[0]:.1f} | {longest:.2f} |", flush=True)


def publish(folder: Path) -> None:
    """As pickles, which unlike safetensors files are read whole."""
    for name, kind in {**{kind: kind for kind in RELEASED}, "backward": "unet"}.items():
        shapes = empty(kind, RELEASED[kind]).state_dict()
        (folder / name).mkdir()
        weights = {key: torch.ones(value.shape).half() for key, value in shapes.items()}
        torch.save(weights, folder / name / "weights.bin")


def main() -> None:
    host = Listener("cpu")
    with tempfile.TemporaryDirectory() as scratch:
        publish(folder := Path(scratch))
        print("| | Seconds | Longest wait |")
        with host.timing("Loading SVD and the backward UNet"):
            svd = load_svd(folder, folder / "backward")
        with host.timing("Loading a ControlNet"):
            controlnet = load_controlnet(folder / "controlnet")
        with host.timing("Hashing them"):
            assert svd.digests and controlnet.checkpoint.digest
        with host.timing("Making the networks in bf16"):
            for make in (svd.denoiser, svd.appearance, controlnet.network):
                make(torch.bfloat16)


if __name__ == "__main__":
    main()
