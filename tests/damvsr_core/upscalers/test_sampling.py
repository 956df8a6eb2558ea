import math
from dataclasses import replace

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.testing import assert_close

from damvsr import DamvsrError, Host
from damvsr.damvsr_core.upscalers import invsr, resshift, sd_turbo

pytestmark = pytest.mark.slow

CPU = Host("cpu")
NAMES = ["invsr", "resshift"]


def test_invsr_generates_what_its_own_pipeline_generates(upscalers, goldens, frame):
    upscaler = replace(upscalers["invsr"], seed=int(goldens["invsr_seed"]))
    picture = upscaler.enhance(0, frame(32, 48), CPU)
    assert_close(picture[:, ::3, ::3], goldens["invsr"], atol=1e-4, rtol=0)


def test_resshift_generates_what_its_own_sampler_generates(upscalers, goldens, frame):
    strips = []

    def note(module, inputs):
        if type(module).__name__ == "VectorQuantizer":
            strips.append(inputs[0][0])

    upscaler = replace(upscalers["resshift"], seed=int(goldens["resshift_seed"]))
    with register_module_forward_pre_hook(note):
        picture = upscaler.enhance(0, frame(50, 100), CPU)
    assert_close(torch.cat(strips, 1)[:, ::3, ::3], goldens["resshift_latents"], atol=1e-4, rtol=0)
    assert_close(picture[:, ::5, ::5], goldens["resshift"], atol=1e-4, rtol=0)


def test_the_prompt_is_as_clips_tokenizer_gives_it(goldens):
    tokens = [sd_turbo.START, *invsr.PROMPT_TOKENS, sd_turbo.END]
    assert goldens["invsr_tokens"].tolist() == tokens + [sd_turbo.PADDING] * (77 - len(tokens))


def test_invsrs_step_is_the_papers_in_its_own_variables(upscalers, frame, inference):
    upscaler, tile = upscalers["invsr"], 2 * frame(16, 16)[None] - 1
    predictor, unet, vae = networks = upscaler.networks(torch.float32)
    sigma = sd_turbo.sigma_at(199)
    assert sigma == pytest.approx(0.569, abs=5e-4)
    signal, noise = 1 / math.hypot(sigma, 1), sigma / math.hypot(sigma, 1)
    large = torch.nn.functional.interpolate(tile, (64, 64), mode="bicubic")
    start = signal * 0.18215 * vae.encode(large).latent_dist.mean
    start += noise * predictor(tile, 199)[:, :4]
    clean = (start - noise * unet(start, 199, upscaler.context).sample) / signal
    generated = upscaler.generate(networks, tile, torch.zeros_like, torch.float32)
    assert_close(generated, vae.decode(clean / 0.18215).sample, atol=1e-3, rtol=0)


def test_resshifts_chain_keeps_the_forward_processs_marginals():
    """With a perfect network, step t holds x0 + eta (y - x0), and noise of variance 4 eta."""
    roots = [0.1, 0.520, 0.761, 0.99]
    assert [eta**0.5 for eta in resshift.ETAS] == pytest.approx(roots, abs=1e-3)
    generator, seen = torch.Generator().manual_seed(0), {}
    sharp, blurred = torch.full([200_000], 0.3), torch.full([200_000], 0.8)

    def perfect(scaled, step):
        seen[step] = scaled * math.sqrt(4 * roots[step] ** 2 + 1)
        return sharp

    result = resshift.sample(perfect, blurred, lambda x: torch.randn(x.shape, generator=generator))
    assert list(seen) == [3, 2, 1, 0] and torch.equal(result, sharp)
    for step, root in enumerate(roots):
        assert seen[step].mean() == pytest.approx(0.3 + 0.5 * root**2, abs=0.02)
        assert seen[step].std() == pytest.approx(2 * root, rel=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_the_frame_and_the_seed_alone_decide_the_picture(upscalers, frame, name):
    upscaler, state = upscalers[name], torch.get_rng_state()
    other = replace(upscaler, seed=-(2**70) + 1)
    first = upscaler.enhance(0, frame(1, 1), CPU)
    assert first.shape == (3, 4, 4) and first.min() >= 0 and first.max() <= 1
    assert torch.equal(upscaler.enhance(13, frame(1, 1), CPU), first)
    assert not torch.equal(other.enhance(0, frame(1, 1), CPU), first)
    assert torch.equal(torch.get_rng_state(), state)
    assert replace(upscaler).cache_key == upscaler.cache_key != other.cache_key


@pytest.mark.parametrize("name", NAMES)
def test_the_cache_key_covers_every_checkpoint(upscalers, name):
    upscaler = upscalers[name]
    checkpoints = {key: each for key, each in vars(upscaler).items() if hasattr(each, "tensors")}
    assert len(checkpoints) == {"invsr": 4, "resshift": 2}[name]
    for key, each in checkpoints.items():
        last = max(each.tensors)
        changed = replace(each, tensors={**each.tensors, last: each.tensors[last] + 1})
        assert replace(upscaler, **{key: changed}).cache_key != upscaler.cache_key


class Cancelled(Exception):
    pass


class Impatient(Host):
    def __init__(self):
        super().__init__("cpu")
        self.on_device, self.pulses = [], 0

    def load(self, model, working_memory):
        self.on_device.append(model)

    def unload(self, model):
        self.on_device.remove(model)

    def pulse(self, ahead=0):
        self.pulses += bool(self.on_device)
        if self.pulses == 20:
            raise Cancelled


@pytest.mark.parametrize("name", NAMES)
def test_it_stops_within_a_tile_and_leaves_nothing_behind(upscalers, frame, name):
    host = Impatient()
    with pytest.raises(Cancelled):
        upscalers[name].enhance(0, frame(8, 8), host)
    assert not host.on_device
    upscalers[name].enhance(0, frame(8, 8), CPU)
    assert host.pulses == 20


@pytest.mark.parametrize("name", NAMES)
def test_no_tensor_is_left_on_the_cpu_or_in_another_precision(upscalers, name, inference):
    networks = [each.to("meta") for each in upscalers[name].networks(torch.float16)]
    tile = torch.zeros(1, 3, 64, 64, device="meta")
    generated = upscalers[name].generate(networks, tile, torch.zeros_like, torch.float16)
    assert (generated.shape, generated.dtype, generated.is_meta) == (
        (1, 3, 256, 256),
        torch.float16,
        True,
    )


def test_half_precision_stays_near_single(upscalers, frame, device):
    single = upscalers["invsr"].enhance(0, frame(16, 16), CPU)
    half = replace(upscalers["invsr"], precision="fp16").enhance(0, frame(16, 16), Host(device))
    assert 0 < (half - single).abs().mean() < 0.01


@pytest.mark.parametrize("name", NAMES)
def test_an_overflow_is_not_passed_off_as_a_picture(upscalers, frame, name):
    unet = upscalers[name].unet
    broken = replace(unet, tensors={key: value * 1e30 for key, value in unet.tensors.items()})
    with pytest.raises(DamvsrError, match="overflowed on frame 7"):
        replace(upscalers[name], unet=broken).enhance(7, frame(2, 2), CPU)
