import os
import re
import shutil
from dataclasses import replace

import pytest
import torch
from footage import make, scene
from safetensors.torch import save_file

import damvsr
from damvsr import PRESETS, ClipStore, Control, DamvsrError, Host, Tiling, Video
from damvsr.damvsr_core.loading.checkpoints import empty
from damvsr.damvsr_core.networks import attention
from damvsr.damvsr_core.sampling import engine
from damvsr.jobs.diffusion import measure
from damvsr.video_core.media.colour import PQ, Colour

pytestmark = pytest.mark.slow


def quick(name="synthetic", **changes):
    return PRESETS[name].changed(steps=2, strength=0.5, **changes)


@pytest.fixture
def restore(svd, rgb, upscaler, options):
    def run(images, scale=2, preset=None, **changes):
        video = images if isinstance(images, Video) else Video.from_batch(images)
        given = {"model": svd, "controlnet": rgb, "upscaler": upscaler, **options, **changes}
        return damvsr.restore(video, scale, preset=preset or quick(), **given)

    return run


def test_a_replaced_keyframe_samples_only_its_two_clips_again(restore, sampled):
    images = scene(66, 16, 16)
    before = restore(images).to_batch()
    assert sampled == [(0, 13), (13, 26), (26, 39), (39, 52), (52, 65)]
    after = restore(images, pictures={26: scene(1, 40, 40, seed=5)[0]}).to_batch()
    assert sampled[5:] == [(13, 26), (26, 39)]
    changed = [n for n in range(66) if not torch.equal(before[n], after[n])]
    assert changed == list(range(14, 40))


def test_a_job_stopped_in_its_third_clip_goes_on_from_it(restore, sampled, tmp_path):
    class Stopping(Host):
        def pulse(self, ahead=0):
            if ahead and len(sampled) == 2:
                raise KeyboardInterrupt

    images, no_room = scene(41, 16, 16), ClipStore(tmp_path / "small", limit=0)
    with pytest.raises(KeyboardInterrupt):
        restore(images, host=Stopping(), store=no_room).to_batch()
    restore(scene(2, 16, 16, seed=1), store=no_room).to_batch()  # another job trims the store
    resumed = restore(images, store=no_room).to_batch()
    assert sampled == [(0, 13), (13, 26), (0, 1), (26, 33), (33, 40)]
    assert not list(no_room.folder.iterdir())
    assert torch.equal(resumed, restore(images).to_batch())


@pytest.mark.parametrize("preset", ["synthetic", "accelerated"])
def test_frames_are_the_same_from_any_start(restore, preset):
    result = restore(scene(16, 16, 16), preset=quick(preset))
    whole = list(result.frames())
    assert len(whole) == 16
    for start in (7, 8, 9, 15):
        assert torch.equal(torch.stack(list(result.frames(start))), torch.stack(whole[start:]))


@pytest.mark.parametrize(
    ("count", "height", "width", "scale"), [(1, 1, 1, 1), (2, 37, 19, 1.5), (3, 21, 45, 3)]
)
def test_any_length_shape_and_scale(restore, count, height, width, scale, device):
    images = scene(count, height, width)
    result = restore(images, scale, quick("real-world"), tiling=None, host=Host(device)).to_batch()
    assert result.shape == (count, round(height * scale), round(width * scale), 3)
    assert 0 <= result.min() <= result.max() <= 1
    assert (result.mean((0, 1, 2)) - images.mean((0, 1, 2))).abs().max() < 0.1


def test_a_shot_is_the_same_alone_as_after_a_cut(restore, tmp_path):
    first, second = scene(3, 16, 16), scene(4, 16, 16, seed=3)
    both = replace(Video.from_batch(torch.cat([first, second])), cuts=(3,))
    alone = restore(second, store=ClipStore(tmp_path / "other")).to_batch()
    assert torch.equal(restore(both).to_batch()[3:], alone)


def test_the_seed_alone_decides_the_noise(restore, tmp_path):
    def frames(seed, store):
        torch.manual_seed(store)
        place = ClipStore(tmp_path / str(store))
        tiling = Tiling("official", (128, 64))
        return restore(scene(2, 16, 130), seed=seed, store=place, tiling=tiling).to_batch()

    assert torch.equal(frames(1, 1), frames(1, 2))
    assert not torch.equal(frames(1, 1), frames(2, 1))


def test_alpha_and_monochrome_are_kept(restore):
    images = scene(2, 16, 16)
    grey = torch.cat([images[..., :1].expand(-1, -1, -1, 3), images[..., 1:2]], -1)
    result = restore(grey, 1, quick("real-world")).to_batch()
    assert torch.equal(result[..., 0], result[..., 2]) and torch.equal(result[..., 3], grey[..., 3])


def test_only_synthetic_falls_back_on_the_bundled_model(restore):
    assert len(restore(scene(2, 16, 16), upscaler=None).to_batch()) == 2
    with pytest.raises(DamvsrError, match=r"each of the 3 keyframes and has 1: .* upscaler"):
        one = {0: torch.rand(8, 8, 3)}
        restore(scene(20, 16, 16), preset="real-world", upscaler=None, pictures=one)


def test_no_upscale_is_left_paused_while_synthetic_samples(restore, monkeypatch):
    paused, seen, frames, sample = set(), [], Video.frames, engine.Engine.sample

    def watched(video, *place):
        paused.add(token := (video.width, object()))
        try:
            yield from frames(video, *place)
        finally:
            paused.remove(token)

    def sampling(*arguments):
        seen.append(sum(width == 32 for width, _ in paused))
        return sample(*arguments)

    monkeypatch.setattr(Video, "frames", watched)
    monkeypatch.setattr(engine.Engine, "sample", sampling)
    list(restore(scene(16, 16, 16), upscaler=None).read(0))
    assert seen == [0, 0]


def test_accelerated_follows_a_repainted_last_keyframe_or_says_that_it_cannot(restore, caplog):
    caplog.set_level("INFO", "damvsr")
    images, preset = scene(3, 16, 16), quick("accelerated")
    light, dark = (restore(images, 2, preset, pictures={2: images[2] * x}) for x in (1, 0.3))
    assert not torch.equal(light.to_batch()[2], dark.to_batch()[2]) and not caplog.messages
    restore(images, preset=preset, pictures={0: images[0], 2: images[2]})
    assert "does not use the picture for frame 2" in caplog.text


def test_an_overflow_is_reported_after_the_first_step(restore, monkeypatch):
    calls = []
    monkeypatch.setattr(engine, "predict", lambda _, x, *__: calls.append(1) or x / 0)
    with pytest.raises(DamvsrError, match="overflowed in float32"):
        restore(scene(2, 16, 16), preset=PRESETS["synthetic"].changed(reinjects=False)).to_batch()
    assert len(calls) == 1


def test_attention_in_parts_gives_the_fused_result(restore, monkeypatch, tmp_path):
    images = scene(2, 16, 16)
    fused = restore(images).to_batch()
    monkeypatch.setattr(attention, "is_fused", lambda _: False)
    monkeypatch.setattr(attention, "MOST_SCORES", 3000)
    in_parts = restore(images, store=ClipStore(tmp_path / "other")).to_batch()
    torch.testing.assert_close(in_parts, fused, atol=1e-3, rtol=0)


def test_a_measurement_gives_the_result_its_time_and_its_plan(svd, rgb, upscaler, options):
    video = Video.from_batch(scene(2, 16, 16))
    references = damvsr.make_references(damvsr.plan_keyframes(video), upscaler=upscaler)
    clips = damvsr.sample(svd, references, [Control(rgb, video)], quick(), **options)
    result, found = measure(clips)
    assert torch.equal(result.to_batch(), damvsr.concatenate(clips).to_batch())
    assert re.fullmatch(r"[\d.]+ s a clip, .*0.3 GB planned", str(found)) and found.seconds_a_clip


def test_what_cannot_work_is_refused_before_sampling(restore, svd, depth, sampled):
    images = scene(3, 16, 32)
    hdr = replace(Video.from_batch(images), colour=Colour(transfer=PQ, depth=10))
    for message, changes in {
        "needs an rgb ControlNet: a depth one goes with the edit preset": {"controlnet": depth},
        "rgb ControlNet alone would undo the edit": {"preset": "edit"},
        "backward UNet.* or choose the accelerated": {"model": replace(svd, backward=None)},
        "decoder LoRA": {"model": replace(svd, lora=None)},
        "is 16x16, another shape than the video's 32x16": {"pictures": {0: torch.rand(16, 16, 3)}},
        "no frame 3: the video has 3 frames": {"pictures": {3: images[0]}},
        "HDR.* wash it out": {"images": hdr},
    }.items():
        with pytest.raises(DamvsrError, match=message):
            restore(**{"images": images, **changes})
    assert not sampled


def test_keyframes_further_apart_than_a_clip_are_refused(svd, rgb, upscaler):
    video = Video.from_batch(scene(2, 16, 16))
    references = damvsr.make_references(damvsr.plan_keyframes(video, spacing=14), None, upscaler)
    with pytest.raises(DamvsrError, match="spacing of at most 13, not 14"):
        damvsr.sample(svd, references, [Control(rgb, video)])


def test_running_out_of_memory_takes_smaller_tiles_and_says_so(
    restore, monkeypatch, caplog, sampled
):
    predict = engine.predict

    def cramped(denoiser, latents, *rest):
        if latents[0, 0].numel() > 64:
            raise torch.OutOfMemoryError("Allocation on device")
        return predict(denoiser, latents, *rest)

    monkeypatch.setattr(engine, "predict", cramped)
    caplog.set_level("INFO", "damvsr")
    assert restore(scene(2, 20, 30), tiling=None).to_batch().shape == (2, 40, 60, 3)
    assert caplog.messages == ["Out of memory: going on in tiles of 64x64."]
    restore(scene(2, 20, 30), tiling=None).to_batch()
    assert len(sampled) == 1 and "used tiles of 64x64" in caplog.messages[1]
    with pytest.raises(DamvsrError, match="even with tiles of 192x64"):
        restore(scene(2, 20, 30), tiling=Tiling(size=(192, 64))).to_batch()


def test_an_upscaler_that_runs_out_of_memory_is_named(restore):
    class Greedy:
        cache_key = "greedy"

        def enhance(self, *_):
            raise RuntimeError("Invalid buffer size: 11.9 GB")

    with pytest.raises(DamvsrError, match="image upscaler ran out of memory on frame 0"):
        restore(scene(2, 16, 16), upscaler=Greedy()).to_batch()


def test_the_source_is_read_once_from_start_to_end(restore):
    video, starts = replace(Video.from_batch(scene(28, 16, 16)), cuts=(3, 6)), []
    counted = replace(video, read=lambda start: starts.append(start) or video.frames(start))
    restore(counted, preset=quick("accelerated")).to_batch()
    assert starts == [0]


def test_only_the_unet_stays_on_the_device(restore):
    present, company = set(), set()

    class Watching(Host):
        def load(self, model, working_memory):
            present.add(type(model).__name__)
            company.add(frozenset(present - {"Denoiser"}))

        def unload(self, model):
            present.remove(type(model).__name__)

    restore(scene(2, 16, 16), host=Watching()).to_batch()
    assert present == {"Denoiser"}
    assert len(company - {frozenset()}) == 5 and all(len(models) <= 1 for models in company)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_stays_near_single(restore, svd, precision):
    images = scene(2, 16, 16)
    half = restore(images, model=replace(svd, precision=precision)).to_batch()
    assert 0 < (half - restore(images).to_batch()).abs().mean() < 0.05


def test_a_damaged_or_deleted_clip_is_sampled_again(restore, options, sampled):
    result = restore(scene(2, 16, 16))
    before = result.to_batch()
    (clip,) = options["store"].folder.glob("*.clip")
    clip.write_bytes(clip.read_bytes()[:-9])
    assert torch.equal(result.to_batch(), before)
    shutil.rmtree(options["store"].folder)
    assert torch.equal(result.to_batch(), before) and len(sampled) == 3


def test_a_clip_with_one_wrong_bit_is_sampled_again(restore, options, sampled):
    result = restore(scene(2, 16, 16))
    before = result.to_batch()
    (clip,) = options["store"].folder.glob("*.clip")
    data = bytearray(clip.read_bytes())
    data[len(data) // 8 * 4] ^= 1
    clip.write_bytes(data)
    assert torch.equal(result.to_batch(), before) and len(sampled) == 2


def test_a_clip_that_was_stored_with_no_checksum_is_used(tmp_path):
    store, key = ClipStore(str(tmp_path)), "a" * 64
    for value, is_used in ((1.0, True), (torch.nan, False)):
        save_file({"latents": torch.full((4,), value)}, tmp_path / f"{key}.clip")
        assert bool(store.fetch(key, key)) == is_used


def test_deleting_the_store_while_a_clip_is_sampled_is_safe(restore, options):
    class Deleting(Host):
        def pulse(self, ahead=0):
            if ahead:
                shutil.rmtree(options["store"].folder, ignore_errors=True)

    images = scene(2, 16, 16)
    assert torch.equal(restore(images, host=Deleting()).to_batch(), restore(images).to_batch())


@pytest.mark.parametrize(
    "finish",
    [
        lambda video, _: list(damvsr.upscale(video).frames()),
        lambda video, _: damvsr.upscale(video.between(0, 2)).to_batch(),
        lambda video, path: damvsr.write_video(video.between(0, 2), path),
    ],
    ids=["pulled through another job", "a part as a batch", "a part as a file"],
)
def test_clips_are_released_whoever_finishes_the_job(restore, tmp_path, finish):
    store = ClipStore(tmp_path / "small", limit=0)
    finish(restore(scene(3, 16, 16), store=store), tmp_path / "out.mp4")
    assert not list(store.folder.iterdir())


def test_the_store_keeps_the_latest_clips_and_other_peoples_files(tmp_path):
    store, keys = ClipStore(tmp_path, limit=1e-5), [str(n) * 64 for n in range(5)]
    (tmp_path / "holiday.clip").write_bytes(bytes(20_000))
    for key in keys:
        store.fetch(key, job=key)
        store.keep(key, {"latents": torch.zeros(1000)})
        os.utime(tmp_path / f"{key}.clip", (int(key[0]),) * 2)
    os.utime(tmp_path / f"{keys[1][:16]}.job", (0, 0))  # long abandoned
    for key in keys[2:]:
        store.release(key)
    assert {path.name[0] for path in tmp_path.glob("*.clip")} == {"0", "3", "4", "h"}


def test_a_controlnet_for_another_unet_is_refused(svd, rgb, upscaler):
    video = Video.from_batch(scene(2, 16, 16))
    references = damvsr.make_references(damvsr.plan_keyframes(video), upscaler=upscaler)
    config = {**rgb.checkpoint.config, "block_out_channels": [32, 32, 32, 32]}
    part = replace(rgb.checkpoint, config=config, tensors=empty("controlnet", config).state_dict())
    with pytest.raises(DamvsrError, match="load the ControlNet that was trained for this model"):
        damvsr.sample(svd, references, [Control(replace(rgb, checkpoint=part), video)])


def test_a_result_cannot_replace_its_depth_video(svd, depth, options, tmp_path):
    guide = damvsr.read_video(path := make(tmp_path / "depth.mp4", scene(2, 16, 16)))
    images, controls = scene(2, 16, 16), [Control(depth, guide)]
    result = damvsr.edit(
        Video.from_batch(images), {0: images[0]}, model=svd, controls=controls, **options
    )
    with pytest.raises(DamvsrError, match="would change the input"):
        damvsr.write_video(result, path, overwrite=True)
