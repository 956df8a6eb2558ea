"""EAVSR+ x4 or BasicVSR on its tuned path against its makers' formulation, on seeded weights.

    PYTHONPATH=tests python benchmarks/network.py [--device cuda] [--basicvsr]

bfloat16 is timed only where the hardware has it.
"""

import argparse
import time
from collections.abc import Callable

import torch
from footage import psnr, scene
from plain_basicvsr import PlainBasicVsr
from plain_eavsr import PlainEavsr
from seeded import basicvsr_weights, official_weights
from torch import Tensor

from damvsr.eavsr_core.checkpoint import from_state_dict
from damvsr.video_core.runtime.precision import dtype_for

ROUNDS = 2


def tuned(
    weights: dict[str, Tensor], dtype: torch.dtype, device: torch.device
) -> Callable[[Tensor], Tensor]:
    network = from_state_dict(weights).set_precision(dtype).to(device)
    return lambda clip: network(clip[None])[0]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--size", type=int, nargs=3, default=(5, 96, 160), metavar=("T", "H", "W"))
    parser.add_argument("--basicvsr", action="store_true")
    arguments = parser.parse_args()
    device = arguments.device
    clip = scene(*arguments.size).permute(0, 3, 1, 2).contiguous().to(device)
    weights = basicvsr_weights("basicvsr") if arguments.basicvsr else official_weights(4)
    plain = PlainBasicVsr if arguments.basicvsr else PlainEavsr
    methods: dict[str, Callable[[Tensor], Tensor]] = {
        "official formulation": plain({k: v.to(device) for k, v in weights.items()})
    }
    for dtype in (torch.float32, dtype_for("auto", device, torch.bfloat16)):
        methods[f"tuned, {dtype}"] = tuned(weights, dtype, device)
    # One thread's processor time does not depend on what else is running.
    is_single = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_single else time.perf_counter
    results, best = {}, dict.fromkeys(methods, float("inf"))
    for _ in range(ROUNDS):
        for name, method in methods.items():
            began = clock()
            results[name] = method(clip).cpu()
            best[name] = min(best[name], clock() - began)
    print(f"| {torch.get_num_threads()} threads | seconds | speed-up | dB from the first |")
    baseline = next(iter(methods))
    for name, seconds in best.items():
        match = psnr(results[name], results[baseline])
        print(f"| {name} | {seconds:.1f} | {best[baseline] / seconds:.2f} | {match:.0f} |")


if __name__ == "__main__":
    main()
