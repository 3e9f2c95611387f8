"""The pretend GPU raises at the faulty kernel, so each backward pass here shows that it is not reached."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import avg_pool2d as imported_pool
from torch.overrides import _get_current_function_mode_stack
from torch.utils.checkpoint import checkpoint

from medkin.networks import DenCeption, Pretrained
from medkin.networks.padded_pools import PoolCalls


def assert_trains_as_on_the_cpu(network, side, call=lambda network, images: network(images)):
    """In float64, so that only a wrong gradient differs. The second pass is the one that is no longer watched."""
    images = torch.rand(2, 3, side, side, dtype=torch.float64)
    gradients = []
    for device in ("cpu", "cuda"):
        twin = copy.deepcopy(network).double().to(device, memory_format=torch.channels_last)
        torch.manual_seed(0)
        for _ in range(2):
            call(twin, images.to(device)).square().sum().backward()
        gradients.append([p.grad.cpu() for p in twin.parameters() if p.grad is not None])
    assert any(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("side", [8, 40])
def test_denception(pretend_cuda, side):
    assert_trains_as_on_the_cpu(DenCeption(depths=[3, 1], growth=4), side)


def test_denception_pools_in_channels_last_on_the_cpu(monkeypatch):
    layouts = []
    monkeypatch.setattr(F, "avg_pool2d", lambda x, *rest: layouts.append(x.stride(1)) or imported_pool(x, *rest))
    DenCeption(depths=[3], growth=8)(torch.rand(2, 3, 32, 32))
    assert layouts == [1, 1, 1]


@pytest.mark.parametrize(("name", "side"), [("inception_v3", 75), ("resnest50d_1s4x24d", 32), ("poolformer_s12", 32)])
def test_timms_networks(pretend_cuda, name, side):
    backbone = Pretrained(name, size=side).to("cuda", memory_format=torch.channels_last)
    images = torch.rand(2, 3, side, side, device="cuda")
    with pytest.raises(RuntimeError, match="average pool"):
        backbone.network(images).sum().backward()
    for _ in range(2):
        backbone(images).sum().backward()


class PlugIn(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 4, 3), pool

    def forward(self, images):
        return self.pool(self.stem(images)).square().flatten(2).mean(2)


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(3, 2, 1, count_include_pad=False)

    def forward(self, x):
        return checkpoint(self.pool, x, use_reentrant=False, determinism_check="none")


class Later(nn.Module):
    passes = 0

    def forward(self, x):
        self.passes += 1
        return F.avg_pool2d(x, 3, 1, 1) if self.passes > 1 else x


POOLS = {
    "module": nn.AvgPool2d(3, 1, (0, 1)),
    "function": lambda x: imported_pool(x, 3, 2, 1, True),
    "keywords": lambda x: F.avg_pool2d(input=x, kernel_size=3, padding=[1, 1]),
    "one axis": lambda x: F.avg_pool1d(x.flatten(2), 3, 1, 1),
    "checkpointed": Checkpointed(),
    "on a later pass": Later(),
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_plug_in_backbone(pretend_cuda, make_model, pool):
    model = make_model(["DenCeption"])
    assert_trains_as_on_the_cpu(
        PlugIn(POOLS[pool]), 9, lambda network, images: model.deep_features(images, {"own": network}, False)["own"]
    )


@pytest.mark.parametrize("name", ["resnet10t", "poolformer_s12"])
def test_a_network_with_no_pooling_function_is_watched_only_once(pretend_cuda, make_model, name):
    model, watched = make_model([{"class_path": "Pretrained", "init_args": {"name": name}}]).cuda(), []
    model.backbones[name].network.register_forward_pre_hook(
        lambda *_: watched.append(any(isinstance(mode, PoolCalls) for mode in _get_current_function_mode_stack()))
    )
    for _ in range(3):
        model(torch.rand(2, 3, 32, 32, device="cuda"), {}).sum().backward()
    assert watched == [True, False, False]
