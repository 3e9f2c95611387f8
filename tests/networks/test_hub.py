"""Backbones with arguments of their own, from timm's registry, a mock hub or a folder."""

import json

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked

from medkin import UserError, load_model
from medkin.commands.fit import fit
from medkin.model.parts import complete
from medkin.networks import Pretrained

NAME = "hf-hub:lab/scans"
VIT = {"depth": 2, "embed_dim": 24, "num_heads": 2, "patch_size": 14, "init_values": 0.5, "img_size": 28}
SWIN = {"depths": [1, 1], "embed_dim": 8, "num_heads": [1, 2]}


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """Makes a folder the hub, and lists what is asked of it."""
    asked = []

    def download(repo_id, filename, **options):
        asked.append(filename)
        if not (tmp_path / repo_id / filename).is_file():
            raise OSError("401 Client Error.\n\nAccess to this repository is restricted.")
        return str(tmp_path / repo_id / filename)

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    return asked


@pytest.fixture
def publish(tmp_path):
    """Writes the repository lab/scans, and returns its network."""

    def write(architecture="vit_tiny_patch16_224", model_args=VIT, channels=3, pooling=None, **arguments):
        torch.manual_seed(0)
        network = timm.create_model(
            architecture, num_classes=5, in_chans=channels, global_pool=pooling, **model_args, **arguments
        )
        metadata = {"input_size": [channels, 28, 28], "mean": [0.3] * channels, "std": [0.2] * channels}
        metadata |= {key: network.pretrained_cfg[key] for key in ("first_conv", "classifier")}
        config = {"architecture": architecture, "num_classes": 5, "global_pool": pooling, "model_args": model_args}
        folder = tmp_path / "lab" / "scans"
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": metadata}))
        save_file(network.state_dict(), folder / "model.safetensors")
        return network.eval()

    return write


def completed(name=NAME, **init_args):
    return complete({"class_path": "Pretrained", "init_args": {"name": name, **init_args}})["init_args"]


def loaded(init_args, **context):
    backbone = Pretrained(**init_args, **context)
    backbone.load_weights()
    return backbone.eval()


@pytest.mark.parametrize("source", [NAME, "hf_hub:lab/scans", "local-dir:{}/lab/scans/", "file"])
@pytest.mark.parametrize(("channels", "pooling"), [(3, None), (1, "avg")])
def test_a_repository_gives_its_networks_own_outputs(publish, tmp_path, source, channels, pooling):
    network, images = publish(channels=channels, pooling=pooling), torch.rand(2, 1, 28, 28)
    normalised = ((images - 0.3) / 0.2).expand(-1, channels, -1, -1)
    init_args = completed(NAME if source == "file" else source.format(tmp_path))
    if source == "file":
        init_args["weights"] = str((tmp_path / "lab/scans/model.safetensors").rename(tmp_path / "w.safetensors"))
    features = network.forward_head(network.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(loaded(init_args, in_channels=1, size=28)(images), features)
    outputs = loaded(init_args | {"outputs": True}, in_channels=1, size=28)(images)
    torch.testing.assert_close(outputs, network(normalised))


def test_completed_arguments_build_with_no_download(publish, downloads):
    publish()
    init_args = completed()
    downloads.clear()
    assert completed(**init_args) == init_args
    Pretrained(**init_args)
    for name in ("resnet10t", "hf-hub:timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k", "squeezenet1_1"):
        assert set(completed(name)) == {"name", "weights", "frozen", "frozen_stages", "outputs", "resolution"}
        Pretrained(name)
    with pytest.raises(UserError, match="complete_arguments"):
        Pretrained(NAME)
    assert not downloads


def test_layers_are_given_by_name(publish):
    network, images = publish(mlp_layer=SwiGLUPacked, act_layer=torch.nn.SiLU), torch.rand(2, 3, 28, 28)
    init_args = completed(outputs=True, arguments={"mlp_layer": "SwiGLUPacked", "act_layer": "silu"})
    torch.testing.assert_close(loaded(init_args, size=28)(images), network((images - 0.3) / 0.2))


def test_an_argument_may_not_add_weights_that_stay_random(publish):
    publish()
    with pytest.raises(UserError, match=r"lacks attn_pool.*`arguments`"):
        loaded(completed(arguments={"global_pool": "map"}), size=28)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "restricted.*gated"),
        ("{", "Cannot read"),
        ('{"architectures": ["ViTModel"], "model_type": "vit"}', "not a timm model"),
        ("[]", "not a timm model"),
        ('{"architecture": "vit_of_tomorrow"}', "Upgrade timm"),
    ],
)
def test_a_repository_that_cannot_serve_gets_one_line(tmp_path, config, message):
    if config:
        (tmp_path / "lab/scans").mkdir(parents=True)
        (tmp_path / "lab/scans/config.json").write_text(config)
    with pytest.raises(UserError, match=message) as refusal:
        completed()
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "key", ["checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir", "in_chans"]
)
def test_no_stored_argument_makes_timm_read_a_file(tmp_path, key):
    stored = {key: str(tmp_path / "w.pth")}
    for init_args in ({"arguments": stored}, {"hub_config": {"architecture": "resnet10t", "model_args": stored}}):
        with pytest.raises(UserError, match=f"{key}, which is medkin's to set"):
            Pretrained("resnet10t", **init_args)


def test_a_stored_architecture_cannot_name_a_repository(publish, downloads, tmp_path):
    publish()
    for architecture in (NAME, f"local-dir:{tmp_path}/lab/scans"):
        with pytest.raises(UserError, match="not a timm model"):
            Pretrained(NAME, hub_config={"architecture": architecture})
    assert not downloads


@pytest.mark.parametrize(
    ("name", "init_args", "message"),
    [
        ("resnet10t", {"arguments": {"patch_size": 8}}, "patch_size"),
        ("resnet10t", {"arguments": ["drop_rate"]}, "names with values"),
        ("test_vit", {"arguments": {"global_pool": "median"}}, "median"),
        ("test_vit", {"arguments": {"img_size": [32, 64]}}, "one side"),
        ("test_vit", {"arguments": {"img_size": 32}, "resolution": 64}, "one side"),
        ("squeezenet1_1", {"arguments": {"dropout": 0}}, "no `arguments`"),
    ],
)
def test_arguments_that_the_network_cannot_take_get_one_line(name, init_args, message):
    with pytest.raises(UserError, match=message) as refusal:
        Pretrained(name, **init_args)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("channels", [1, 4, 5])
@pytest.mark.parametrize(
    ("arguments", "sides", "note"),
    [({}, [64, 64], "resolution: 56"), ({"img_size": 42}, [42, 42], ""), ({"dynamic_img_size": True}, [28, 56], "")],
)
def test_patches_that_do_not_divide_the_image(publish, capsys, device, channels, arguments, sides, note):
    publish()
    init_args, seen = completed(frozen_stages=1, arguments=arguments), []
    backbone = loaded(init_args, in_channels=channels, size=64).to(device)
    printed = capsys.readouterr().out
    assert note in printed and bool(printed) == bool(note)
    backbone.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[-1]))
    for training in (True, False):
        assert backbone.train(training)(torch.rand(2, channels, 32, 32, device=device)).shape == (2, 24)
    assert seen == sides


@pytest.mark.parametrize(
    ("architecture", "model_args", "init_args", "width"),
    [
        ("vit_small_patch14_dinov2", VIT, {"frozen": True}, 24),
        ("vit_small_patch14_dinov2", VIT, {"frozen_stages": 1, "arguments": {"dynamic_img_size": True}}, 24),
        ("swin_tiny_patch4_window7_224", SWIN, {"frozen_stages": 1, "arguments": {"drop_path_rate": 0.2}}, 16),
    ],
)
def test_a_transformer_is_fitted_and_opens_with_no_hub(
    publish, downloads, folder, tmp_path, architecture, model_args, init_args, width
):
    publish(architecture, model_args)
    options = {"data.root": folder, "data.size": 64, "trainer.max_epochs": 2, "trainer.default_root_dir": tmp_path}
    options["model.backbones"] = [{"class_path": "Pretrained", "init_args": {"name": NAME, **init_args}}]
    run = fit("fusion.yaml", options | {"model.start_size": 0.5, "trainer.accelerator": "cpu"})
    downloads.clear()
    model = load_model(run / "best.ckpt")
    assert model.widths["scans"] == width
    assert model.embed(sorted(folder.glob("down/*"))[:2]).isfinite().all()
    assert not downloads
