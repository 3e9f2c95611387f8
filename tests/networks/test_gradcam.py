"""Grad-CAM finds a planted patch on every layout of network, or is refused."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import SwinTransformer, VisionTransformer

from medkin import UserError
from medkin.networks.linearised import Linearised
from medkin.reports.gradcam import heat_maps, likeness, own_prediction

SIDE = 128
# The top right quarter and the bottom left, so that a transposed or mirrored map misses.
PLACES = [(slice(16, 48), slice(80, 112)), (slice(80, 112), slice(16, 48))]


def pretrained(name, **arguments):
    return {"class_path": "Pretrained", "init_args": {"name": name, **arguments}}


def planted():
    images = torch.full((len(PLACES), 3, SIDE, SIDE), 0.45)
    for image, (rows, columns) in zip(images, PLACES, strict=True):
        image[:, rows, columns] = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0)).round()
    return images


def heat_of_the_patch(model):
    """The map of the direction in which the patch moves the embedding, and along which a blank picture scores 0."""
    images = planted().to(model.device)
    with torch.no_grad():
        both = torch.cat([images, torch.full_like(images[:1], 0.45)])
        embeddings = model.eval().fusion(model.deep_features(both, model.backbones, bool(model.averages_mirror)))
    blank = F.normalize(embeddings[-1:] / embeddings.abs().max())
    towards = embeddings[:-1] - embeddings[:-1] @ blank.T * blank
    return heat_maps(model, images, {}, likeness(model, towards / towards.abs().max()))


def assert_finds_the_patch(heat):
    quarters = F.adaptive_avg_pool2d(heat, 2).flatten(1)
    assert quarters.argmax(1).tolist() == [1, 2], quarters
    assert quarters[0, 1] > 2 * quarters[0, 2] and quarters[1, 2] > 2 * quarters[1, 1], quarters


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "vit_tiny_patch16_224",
        "deit_tiny_distilled_patch16_224",
        "eva02_tiny_patch14_224",
        "swin_tiny_patch4_window7_224",
        "convnext_atto",
        "mobilenetv3_small_050",
        "DenCeption",
    ],
)
def test_a_planted_patch_is_found(make_model, name, mirror):
    torch.manual_seed(0)
    model = make_model([name if name == "DenCeption" else pretrained(name)], SIDE, mirror=mirror)
    assert_finds_the_patch(heat_of_the_patch(model))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(("name", "last"), [("efficientnet_b0", "bn2"), ("squeezenet1_1", "features")])
def test_under_average_pooling_it_is_the_class_activation_map(make_model, name, last, mirror):
    """Untrained, these two spread a patch over the whole picture, so they are held to the formula."""
    torch.manual_seed(0)
    model, maps = make_model([pretrained(name)], SIDE, mirror=mirror), []
    model.backbones[name].network.get_submodule(last).register_forward_hook(lambda *call: maps.append(call[2].detach()))
    weights = torch.rand(model.widths[name]) - 0.2
    heat = heat_maps(model, planted(), {}, lambda embeddings: embeddings @ weights)
    cam = torch.einsum("c,bchw->bhw", weights, maps[0])[:, None]
    cam = F.interpolate(cam[:2] + cam[2:].flip(3) if mirror else cam, SIDE, mode="bilinear").relu()
    torch.testing.assert_close(heat, cam / cam.amax((2, 3), keepdim=True), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_vit_that_is_sure_of_a_bright_square_points_at_it(make_model, seed):
    torch.manual_seed(seed)
    model = make_model([pretrained("test_vit")], 64)
    optimiser, labels = torch.optim.Adam(model.parameters(), 1e-3), torch.arange(8) % 2
    for _ in range(50):
        images = 0.4 * torch.rand(8, 3, 64, 64)
        for image, (row, column) in zip(images[1::2], torch.randint(48, (4, 2)), strict=True):
            image[:, row : row + 16, column : column + 16] = 1
        optimiser.zero_grad()
        F.cross_entropy(model.logits(model(images, {})), labels).backward()
        optimiser.step()
    images = 0.4 * torch.rand(2, 3, 64, 64)
    images[0, :, :16, 48:] = images[1, :, 32:48, 16:32] = 1
    assert model.eval().predictions(model(images, {}))[:, 1].min() > 0.8
    assert_finds_the_patch(heat_maps(model, images, {}, own_prediction(model)))


def test_linearising_changes_no_value_and_shares_the_output_out():
    torch.manual_seed(0)
    x, norm = torch.randn(2, 5, 8, requires_grad=True), nn.LayerNorm(8, bias=False)

    def network():
        attended = F.scaled_dot_product_attention(x, x, norm(x)) + (x @ x.mT).softmax(2) @ F.rms_norm(x, [8])
        return (norm(attended) @ torch.arange(8.0)).sum()

    with Linearised():
        output = network()
    assert output.equal(network())
    torch.testing.assert_close((torch.autograd.grad(output, x)[0] * x).sum(), output)


def test_a_frozen_vit_beside_a_trained_network(make_model, device):
    torch.manual_seed(0)
    backbones = [pretrained("vit_tiny_patch16_224", frozen=True), pretrained("convnext_atto")]
    assert_finds_the_patch(heat_of_the_patch(make_model(backbones, SIDE, mirror=True).to(device)))


def with_backbone(model, backbone):
    model.backbones["denception"] = backbone
    return model


def test_evidence_that_only_the_mirror_image_shows_is_drawn_where_it_lies(make_model):
    falling_edge = nn.Conv2d(3, 1, 4, 4, bias=False)
    falling_edge.weight.data = torch.tensor([1.0, 1, -1, -1]).expand(1, 3, 4, 4).clone()
    backbone = nn.Sequential(falling_edge, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model, images = with_backbone(make_model(["DenCeption"], mirror=True), backbone), torch.zeros(1, 3, 32, 32)
    images[..., 4:8, 22:24] = 1  # The right half of one cell: a rising edge.
    heat = heat_maps(model, images, {}, lambda embeddings: embeddings[:, 0])[0, 0]
    assert heat[5:7, 21:23].min() == 1
    assert heat[:, :18].max() == heat[10:].max() == 0


def test_a_plug_in_with_attention_pooling_keeps_its_convolutional_map(make_model):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 64, 8, 8), nn.ReLU(), nn.Flatten(2), nn.AdaptiveAvgPool1d(1), nn.Flatten()
    assert_finds_the_patch(heat_of_the_patch(with_backbone(make_model(["DenCeption"], SIDE), nn.Sequential(*layers))))


@pytest.mark.parametrize(
    "backbone",
    [
        lambda: VisionTransformer(SIDE, 16, 2, 2, 8, 8),
        lambda: SwinTransformer([4, 4], 8, [1, 1], [1, 1], [4, 4]),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 2)),
    ],
)
def test_a_plug_in_whose_layout_is_unknown_is_refused(make_model, backbone):
    with pytest.raises(UserError, match="no map of the picture in the backbone denception"):
        heat_of_the_patch(with_backbone(make_model(["DenCeption"], SIDE), backbone()))


@pytest.mark.parametrize("name", ["crossvit_tiny_240", "pit_ti_224"])
def test_a_timm_network_that_gives_no_grid_is_refused(make_model, name):
    with pytest.raises(UserError, match=f"no map of the picture in the backbone {name}"):
        heat_of_the_patch(make_model([pretrained(name, resolution=240)], SIDE))


def test_the_gradient_crosses_an_rnn_on_cuda_as_on_the_cpu(make_model, pretend_cuda):
    torch.manual_seed(0)
    model = make_model(["DenCeption"], SIDE, fusion="DeepRNN")
    expected = heat_of_the_patch(model)
    assert expected.any()
    torch.testing.assert_close(heat_of_the_patch(model.cuda()), expected)
    assert not any(module.training for module in model.modules())
