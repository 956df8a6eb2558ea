import pytest
import torch
from footage import scene
from torch.nn import functional as F
from torchvision import models
from torchvision.models.optical_flow import raft_small

from damvsr import DamvsrError
from damvsr.video_core.ops.raft import load_flow
from damvsr.video_core.training.adversarial import Discriminator
from damvsr.video_core.training.losses import AppearanceLosses, AppearanceSettings
from damvsr.video_core.training.perceptual import IMAGENET, LearnedDistances, Perceptual

TRUTH = scene(2, 32, 32).permute(0, 3, 1, 2)
BLURRED = F.avg_pool2d(TRUTH, 5, 1, 2, count_include_pad=False)


def test_the_perceptual_loss_is_vgg19s_before_each_relu(tmp_path):
    torch.manual_seed(0)
    layers = models.vgg.make_layers(models.vgg.cfgs["E"])
    torch.save(layers.state_dict(prefix="features."), tmp_path / "vgg19.pth")
    mean, spread = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET)
    expected = sum(
        weight * F.l1_loss(*(layers[: last + 1]((x - mean) / spread) for x in (BLURRED, TRUTH)))
        for last, weight in ((2, 0.1), (7, 0.1), (16, 1), (25, 1), (34, 1))
    )
    result = BLURRED.clone().requires_grad_()
    loss = Perceptual(tmp_path / "vgg19.pth")(result, TRUTH)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4) and result.grad.any()


@pytest.mark.parametrize("load", [Perceptual, load_flow])
def test_other_weights_are_refused(tmp_path, load):
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(DamvsrError, match=r"other\.pth.*lacks"):
        load(tmp_path / "other.pth")


def test_the_discriminator_learns_and_each_loss_trains_one_side():
    torch.manual_seed(0)
    discriminator, result = Discriminator(8), (BLURRED * 0.2).requires_grad_()
    optimiser = torch.optim.Adam(discriminator.parameters(), 0.003)
    for _ in range(80):
        discriminator.own_loss(result, TRUTH).backward()
        optimiser.step()
        optimiser.zero_grad()
    assert result.grad is None
    assert discriminator.generator_loss(result) > discriminator.generator_loss(TRUTH) + 1
    discriminator.generator_loss(result).backward()
    assert result.grad.any() and all(p.grad is None for p in discriminator.parameters())


def test_raft_is_torchvisions_at_any_size(tmp_path, inference):
    torch.manual_seed(0)
    torch.save((network := raft_small().eval()).state_dict(), tmp_path / "raft.pth")
    first, second = scene(2, 128, 128).permute(0, 3, 1, 2).contiguous().split(1)
    flow = load_flow(tmp_path / "raft.pth")
    torch.testing.assert_close(flow(first, second), network(2 * first - 1, 2 * second - 1)[-1])
    assert flow(first[..., :21, :30], second[..., :21, :30]).shape == (1, 2, 21, 30)


@pytest.fixture(scope="module")
def vgg16_path(tmp_path_factory):
    torch.manual_seed(0)
    layers = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(
        layers.state_dict(prefix="features."), path := tmp_path_factory.mktemp("vgg") / "16.pth"
    )
    return path


def test_lpips_and_dists_fall_as_the_result_nears_the_truth(vgg16_path):
    torch.manual_seed(0)
    distances, result = LearnedDistances(vgg16_path), BLURRED.clone().requires_grad_()
    far, zero = (
        distances.compare_features(*distances.extract_features(x, TRUTH)) for x in (result, TRUTH)
    )
    for loss, nothing in zip(far, zero, strict=True):
        (gradient,) = torch.autograd.grad(loss, result, retain_graph=True)
        assert (gradient * (TRUTH - BLURRED)).sum() < 0 and loss > 10 * nothing.abs()


def test_vgg16_sees_the_same_random_shift_and_flip_of_both_images(vgg16_path):
    torch.manual_seed(0)
    distances, image = LearnedDistances(vgg16_path), torch.rand(1, 3, 20, 20)
    corners = set()
    for _ in range(20):
        actual, expected = distances.extract_features(image, image.clone())
        assert torch.equal(actual[0], expected[0])
        corners.add(tuple((image[0, 0] == actual[0][0, 0, 0, 0]).nonzero()[0].tolist()))
    assert len(corners) > 8 and {row < 10 for row, _ in corners} == {True, False}


def make_appearance_losses(vgg16_path, **weights):
    torch.manual_seed(0)
    settings = AppearanceSettings(vgg16=vgg16_path, discriminator_channels=4, **weights)
    return AppearanceLosses(settings, 1e-4, torch.device("cpu"))


def compute_image_gradient(losses):
    torch.manual_seed(1)
    result = BLURRED.clone().requires_grad_()
    sum(next(losses.losses({}, result, TRUTH)).values()).backward()
    return result.grad


@pytest.mark.parametrize("key", ["pixel_gan", "feature_gan"])
@pytest.mark.parametrize("lpips", [1e-4, 1e-3])
def test_adversarial_gradient_norm_is_the_set_fraction_of_the_perceptual_norm(
    vgg16_path, key, lpips
):
    losses = make_appearance_losses(vgg16_path, lpips=lpips, **{key: 0.5})
    reference = compute_image_gradient(make_appearance_losses(vgg16_path, lpips=lpips))
    adversarial = compute_image_gradient(losses) - reference
    assert adversarial.norm() / reference.norm() == pytest.approx(0.5, rel=0.01)
    assert all(parameter.grad is None for parameter in losses.learners[0].model.parameters())


def test_balanced_discriminators_learn_without_a_gradient_to_the_generator(vgg16_path):
    losses = make_appearance_losses(vgg16_path, lpips=1, pixel_gan=1, feature_gan=1)
    optimizer, history = losses.learners[0].optimiser, []
    optimizer.param_groups[0]["lr"] = 0.001
    result = (0.5 + 0.3 * torch.randn_like(TRUTH)).requires_grad_()
    for _ in range(25):
        _, terms = losses.losses({}, result, TRUTH)
        sum(terms.values()).backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(terms)
    assert result.grad is None
    for name in ("pixel_discriminator", "feature_discriminator"):
        assert history[-1][name] < 0.7 * history[0][name]
