import pytest
import timm
import torch
from timm.layers import convert_sync_batchnorm
from torch import nn
from torchvision.models import squeezenet1_1

from medkin import UserError
from medkin.networks import DenCeption, Pretrained
from medkin.networks.denception import DenseBlock
from medkin.networks.inception import Inception

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


@pytest.mark.parametrize("inception", [True, False])
@pytest.mark.parametrize(("channels", "height", "width"), [(1, 33, 47), (4, 64, 64)])
def test_every_weight_of_denception_gets_a_gradient(inception, channels, height, width, device):
    torch.manual_seed(0)
    network = DenCeption(channels, inception=inception).to(device)
    features = network(torch.rand(3, channels, height, width, device=device))
    features.square().sum().backward()
    assert features.shape == (3, network.width)
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())
    assert any(isinstance(module, Inception) for module in network.modules()) == inception


def test_a_hybrid_block_keeps_its_input_and_appends_the_growth():
    block = next(module for module in DenCeption(depths=[3], growth=8).modules() if isinstance(module, DenseBlock))
    x = torch.rand(2, 16, 9, 9)
    y = block(x)
    assert y.shape == (2, 16 + 3 * 8, 9, 9)
    assert y[:, :16].equal(x)
    kernels = [{m.kernel_size for m in layer.modules() if isinstance(m, torch.nn.Conv2d)} for layer in block]
    assert kernels == [{(1, 1), (3, 3)}, {(1, 1), (3, 3)}, {(1, 1), (1, 7), (7, 1)}]


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    torch.manual_seed(0)
    network, path = timm.create_model("resnet18").eval(), tmp_path_factory.mktemp("weights") / "resnet18.pth"
    torch.save(network.state_dict(), path)
    return network, str(path)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_local_file_gives_timms_own_outputs(resnet, channels):
    network, path = resnet
    ours = Pretrained(weights=path, frozen=True, outputs=True, in_channels=channels, size=64)
    ours.load_weights()
    images = torch.rand(2, channels, 64, 64)
    torch.testing.assert_close(ours.train()(images), network((images - MEAN) / STD), atol=1e-4, rtol=1e-4)


def test_squeezenet_is_torchvisions_without_the_last_relu(tmp_path):
    torch.manual_seed(0)
    network = squeezenet1_1().eval()
    torch.save(network.state_dict(), tmp_path / "w.pth")
    ours = Pretrained("squeezenet1_1", str(tmp_path / "w.pth"), frozen=True, outputs=True, size=64)
    ours.load_weights()
    images = torch.rand(2, 3, 64, 64)
    expected = network.classifier[1](network.features((images - MEAN) / STD)).mean((2, 3))
    torch.testing.assert_close(ours(images), expected, atol=1e-5, rtol=1e-4)
    assert ours(images).ne(0).all()

    four = Pretrained("squeezenet1_1", str(tmp_path / "w.pth"), in_channels=4, size=64, resolution=67)
    four.load_weights()
    assert four(torch.rand(2, 4, 64, 64)).shape == (2, 512)


def test_frozen_stages_keep_their_weights_and_statistics(resnet):
    ours = Pretrained(weights=resnet[1], frozen_stages=2, in_channels=4, size=32)
    ours.load_weights()
    before = {name: value.clone() for name, value in ours.network.state_dict().items()}
    ours.train()(torch.rand(4, 4, 32, 32))
    moved = {name.split(".")[0] for name, value in ours.network.state_dict().items() if not value.equal(before[name])}
    learning = {name.split(".")[0] for name, value in ours.network.named_parameters() if value.requires_grad}
    assert moved == learning == {"layer2", "layer3", "layer4"}


@pytest.mark.parametrize(("name", "seen"), [("resnet18", 32), ("vit_tiny_patch16_224", 64)])
def test_small_training_images_stay_small_unless_the_network_takes_one_size(name, seen):
    ours, sides = Pretrained(name, size=64), []
    ours.network.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[-1]))
    for mode in (True, False):
        ours.train(mode)(torch.rand(2, 3, 32, 32))
    assert sides == [seen, 64]


def test_weights_that_cannot_be_had_are_an_error(resnet, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(UserError, match=r"squeezenet1_1.*no network.*local file"):
        Pretrained("squeezenet1_1").load_weights()
    with pytest.raises(UserError, match="resnet34"):
        Pretrained("resnet34", resnet[1]).load_weights()
    with pytest.raises(UserError, match="not a timm model"):
        Pretrained("hf-hub:someone/something")


@pytest.mark.parametrize(
    ("name", "stage", "next_stage"),
    [
        ("vit_tiny_patch16_224", "blocks.1", "blocks.2"),
        ("deit_tiny_distilled_patch16_224", "blocks.1", "blocks.2"),
        ("swin_tiny_patch4_window7_224", "layers.1", "layers.2"),
        ("visformer_tiny", "stage2", "stage3"),
        ("convnext_atto", "stages.1", "stages.2"),
    ],
)
def test_gradients_stop_at_the_frozen_stages(name, stage, next_stage):
    with torch.inference_mode():  # Opening a checkpoint there must work too.
        names = Pretrained(name, frozen_stages=2, size=64).frozen_modules
    ours, outputs = Pretrained(name, frozen_stages=2, size=64), []
    assert ours.frozen_modules == names
    ours.network.get_submodule(stage).register_forward_hook(lambda module, inputs, output: outputs.append(output))
    ours.train()(torch.rand(2, 3, 64, 64)).square().sum().backward()
    assert not outputs[0].requires_grad
    assert not any(module.training for module in ours.network.get_submodule(stage).modules())
    later = ours.network.get_submodule(next_stage)
    assert later.training and all(parameter.grad is not None for parameter in later.parameters())


def test_parts_that_are_registered_early_and_run_late_still_learn():
    network = Pretrained("coat_lite_tiny", frozen_stages=2, size=64).network
    assert [getattr(network, f"cls_token{n}").requires_grad for n in (1, 2, 3, 4)] == [False, False, True, True]
    assert [getattr(network, f"cpe{n}").proj.weight.requires_grad for n in (1, 2, 3, 4)] == [False, False, True, True]


@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv3_small_050"])
@pytest.mark.parametrize("frozen", [{"frozen_stages": 2}, {"frozen": True}])
def test_frozen_layers_stay_in_eval_mode_once_batch_norm_is_synchronised(name, frozen):
    def modes(backbone):
        norms = (nn.BatchNorm2d, nn.SyncBatchNorm)
        return {name: m.training for name, m in backbone.train().named_modules() if isinstance(m, norms)}

    ours = Pretrained(name, size=32, **frozen)
    before = modes(ours)
    convert_sync_batchnorm(ours)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in ours.modules())
    assert modes(ours) == before
    assert not before["network.bn1"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("resnet10t", {"frozen_stages": -1}, "frozen_stages=-1"),
        ("resnet10t", {"frozen_stages": 6}, "has 5 stages"),
        ("resnet10t", {"resolution": -1}, "resolution=-1"),
        ("squeezenet1_1", {"frozen_stages": 1}, "does not name its stages"),
        ("hrnet_w18_small", {"frozen_stages": 2}, "does not name its stages"),
        ("vit_tiny_patch16_224.augreg_in21k", {"frozen_stages": 13}, "has 12 stages"),
        ("vit_small_patch16_224.dino", {"outputs": True}, "no classifier"),
    ],
)
def test_options_that_cannot_take_effect_are_refused_before_a_run(name, options, cause):
    with pytest.raises(UserError, match=cause):
        Pretrained(name, size=32, **options).load_weights()


def test_more_stages_than_there_are_freezes_them_all_so_that_such_a_checkpoint_opens():
    assert not any(parameter.requires_grad for parameter in Pretrained("resnet10t", frozen_stages=9).parameters())
