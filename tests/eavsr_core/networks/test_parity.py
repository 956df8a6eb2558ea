"""The tuned network against the official code's outputs, and against the plain formulation."""

import json
from dataclasses import replace

import pytest
import torch
from footage import psnr, scene
from plain_eavsr import PlainEavsr
from safetensors.torch import load_file
from seeded import DATA, noise, official_weights
from torch import conv2d

from damvsr.eavsr_core.checkpoint import from_state_dict
from damvsr.eavsr_core.networks.eavsr.architecture import Architecture
from damvsr.eavsr_core.networks.eavsr.network import Network
from damvsr.video_core.ops.warp import warp
from damvsr.video_core.runtime.precision import dtype_for

EAVSR_PLUS = Architecture()
EAVSR = replace(EAVSR_PLUS, blocks=(30, 30), second_order=False)
GOLDEN = load_file(DATA / "goldens.safetensors")
TOLERANCES = json.loads((DATA / "tolerances.json").read_text())
CLIP = GOLDEN["clip"] / 255

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inference")]


def assert_golden(name, result):
    torch.testing.assert_close(
        result.cpu(), GOLDEN[name], rtol=0, atol=TOLERANCES["fp32_max_abs"][name]
    )


@pytest.fixture(scope="module")
def x2():
    return from_state_dict(official_weights(2))


def test_the_official_keys_describe_eavsr_plus(x2):
    assert x2.architecture == replace(EAVSR_PLUS, scale=2)
    for key, buffer in Network(x2.architecture).named_buffers():
        assert torch.equal(buffer, official_weights(2)[key])


def test_spynet(x2):
    assert_golden("spynet.flow", x2.spynet(CLIP[0:1, :, :45, :70], CLIP[1:2, :, :45, :70]))


def test_alignment(x2):
    neighbour, current = (
        [noise(f"input/{name}{level}", (1, 64, 20 >> level, 28 >> level)) for level in range(3)]
        for name in ("nbr", "cur")
    )
    state, flow = noise("input/hidden", (1, 64, 20, 28)), 2 * noise("input/flow", (1, 2, 20, 28))
    align = x2.deform_align["forward_1"]
    refined = align.refine(neighbour, current, flow)
    assert_golden("align.flow", refined)
    logits = align.adastn(warp(neighbour[0], refined), current[0])[:, -72:]
    assert_golden("align.mask", logits.sigmoid()[..., ::3, ::3])
    assert_golden("align.out", align(neighbour, current, state, flow))


def test_x2_and_its_inner_states(x2, monkeypatch):
    seen, reconstruct = [], x2.reconstruct

    def recording(frame, features):
        seen.append(torch.cat(features))
        return reconstruct(frame, features)

    monkeypatch.setattr(x2, "reconstruct", recording)
    assert_golden("x2.out", x2(CLIP[None])[0])
    for name, states in zip(
        ["encoder", *x2.architecture.branches], torch.stack(seen, 1), strict=True
    ):
        assert_golden(f"trace.{name}", states[:, ::8, ::7, ::7])


def test_x4(device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = from_state_dict(official_weights(4)).to(device)(CLIP[None].to(device))[0]
    assert_golden("x4.out_stride3", result[..., ::3, ::3])
    assert_golden("x4.out_mean8", torch.nn.functional.avg_pool2d(result, 8))


@pytest.mark.parametrize(("scale", "name", "step"), [(2, "x2.out", 1), (4, "x4.out_stride3", 3)])
def test_bfloat16(scale, name, step, device, monkeypatch):
    def as_in_hardware(x, weight, bias, **options):
        """bfloat16 in and out, summed in float32. PyTorch's own emulation takes minutes."""
        return conv2d(
            x.float(), weight.float(), bias if bias is None else bias.float(), **options
        ).to(x.dtype)

    if dtype_for("auto", torch.device(device), torch.bfloat16) != torch.bfloat16:
        monkeypatch.setattr(torch.nn.functional, "conv2d", as_in_hardware)
    network = from_state_dict(official_weights(scale)).set_precision(torch.bfloat16).to(device)
    result = network(CLIP[None].to(device))[0, ..., ::step, ::step].cpu()
    assert result.dtype == torch.float32
    assert psnr(result, GOLDEN[name]) >= TOLERANCES["bf16_min_psnr_db"][name]


def test_the_oracle_is_the_official_function():
    assert_golden("x2.out", PlainEavsr(official_weights(2))(CLIP))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("family", [EAVSR, EAVSR_PLUS], ids=["EAVSR", "EAVSR+"])
@pytest.mark.parametrize("scale", [2, 4])
def test_batches_match_the_oracle(family, scale, training):
    shallow = replace(
        family, scale=scale, blocks=(1,) * len(family.blocks), reconstruction_blocks=1
    )
    network = Network(shallow)
    weights = {
        key: official_weights(4)[key.replace("rg.1.", "rg.1.res.0.")][
            tuple(map(slice, value.shape))
        ]
        for key, value in network.state_dict().items()
    }
    network.load_state_dict(weights)
    clips = torch.stack([scene(4, 36, 44, seed, speed=(1, -2)) for seed in (0, 1)]).permute(
        0, 1, 4, 2, 3
    )
    with torch.set_grad_enabled(training):
        result = network(clips)
    expected = torch.stack([PlainEavsr(weights)(clip) for clip in clips])
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)
