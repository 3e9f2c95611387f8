"""Every shipped config, with its real networks, through fit, test, export and search."""

import shutil

import numpy as np
import pytest
import timm
import torch
import yaml
from lightning import Callback
from pictures import cloud, save
from PIL import Image
from torchvision.models import squeezenet1_1

from medkin import Index, load_model
from medkin.commands import scoring
from medkin.commands.config import packaged_configs
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.onnx import onnx
from medkin.commands.run import make_trainer

CONFIGS = sorted(path.name for path in packaged_configs().glob("*.yaml"))
TRAINED = [name for name in CONFIGS if "epochs:" in (packaged_configs() / name).read_text()]
PORTABLE = {
    "fusion.yaml": (["images", "descriptors"], ["embedding", "answers"]),
    "denception_oct.yaml": (["images", "descriptors"], ["embedding", "answers"]),
    "vesselness_forest.yaml": (["descriptors"], ["embedding", "answers"]),
    "rdbsm_resnet_squeezenet.yaml": (["images"], ["embedding"]),
    "deep_rnn_mksift.yaml": (["descriptors"], ["embedding", "answers"]),
}


def local_weights(config, folder):
    """Options that give each pretrained backbone a file of random weights, so that nothing is downloaded."""
    options = {}
    for place, backbone in enumerate(
        yaml.safe_load((packaged_configs() / config).read_text())["model"]["init_args"].get("backbones", [])
    ):
        name = backbone["init_args"]["name"]
        torch.manual_seed(0)
        torch.save(
            (squeezenet1_1() if "squeeze" in name else timm.create_model(name)).state_dict(), folder / f"{place}.pth"
        )
        options[f"model.backbones.{place}.weights"] = str(folder / f"{place}.pth")
    return options


def test_the_documented_configs_are_all_there():
    methods = "denception_brats denception_oct deep_rnn_mksift rdbsm_colour_texture rdbsm_resnet_squeezenet"
    others = "vesselness_forest colour_nmi fusion_resnet_squeezenet instant fusion fusion_large lesion radiomics"
    others += " pretrained"
    assert {f"{name}.yaml" for name in f"{methods} {others}".split()} <= set(CONFIGS)


@pytest.mark.parametrize("config", CONFIGS)
def test_a_config_runs_end_to_end(config, folder, device, tmp_path):
    options = {"data.size": 48, "trainer.max_epochs": 1, "trainer.default_root_dir": tmp_path}
    options |= {"trainer.accelerator": device.type, "trainer.devices": 1} | local_weights(config, tmp_path)
    options |= {} if "brats" in config else {"data.root": folder}
    options |= {"model.keypoints": 12} if "rnn" in config else {}
    if config == "lesion.yaml":
        options |= {"data.root": shutil.copytree(folder, tmp_path / "data"), "data.mask_pattern": "{stem}_mask.png"}
        for n, path in enumerate(sorted(options["data.root"].glob("*/*"))):
            save(
                np.pad(np.full((9, 12), 255, "u1"), ((n % 20, 31 - n % 20), (5, 31))),
                path.with_stem(f"{path.stem}_mask"),
            )
    run = fit(config, options)
    for path in tmp_path.glob("*.pth"):
        path.unlink()
    assert {"best.ckpt", "last.ckpt", "config.yaml", "split.csv"} <= {path.name for path in run.iterdir()}
    assert all("medkin" in torch.load(run / name, weights_only=True) for name in ("best.ckpt", "last.ckpt"))

    scores = scoring.test(run / "best.ckpt")
    assert scores["synthetic"] == ("brats" in config)
    items = export(tmp_path / "index", run / "best.ckpt").items
    assert (items["split"] == "test").sum() == scores["items"]
    tested = items[items["split"] == "test"]
    assert (tested["predicted"] == tested["label"]).mean() == pytest.approx(scores["accuracy"])

    index, query = Index.open(tmp_path / "index"), items["path"][5]
    embeddings = load_model(run / "best.ckpt").embed(query)
    np.testing.assert_allclose(
        embeddings, index.embeddings[np.flatnonzero(items["path"] == query)], atol=2e-3, rtol=2e-3
    )
    assert index.search(query, k=3).groupby("query")["is_query"].any().all()
    if config in PORTABLE and device.type == "cpu":
        described = onnx(run / "best.ckpt", tmp_path / "model.onnx")
        assert (list(described["inputs"]), described["outputs"]) == PORTABLE[config]
        assert described["parity_gap"] < 1e-4
        assert b"model.py" not in (tmp_path / "model.onnx").read_bytes()


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A spot near the top or near the bottom. Texture cannot tell which, so the network has to."""
    root, random, (y, x) = tmp_path_factory.mktemp("spots"), np.random.default_rng(0), np.mgrid[:48, :48]
    for n in range(140):
        distance = np.hypot(x - random.uniform(12, 36), y - (13, 34)[n % 2] - random.uniform(-3, 3))
        picture = np.array(cloud(n, 48)) * 0.3 + 30 + 140 * (distance < 8)
        save(picture.astype("u1"), root / ("top", "bottom")[n % 2] / f"{n}.png")
    return root


@pytest.mark.parametrize("config", TRAINED)
def test_a_config_that_trains_learns(config, spots, make_folder, tmp_path):
    options = {"data.size": 48, "trainer.accelerator": "cpu", "trainer.default_root_dir": tmp_path}
    options["data.root"] = spots
    if "rnn" in config:  # MKSIFT ignores place and direction, so the RNN gets two kinds of texture.
        options |= {"data.root": make_folder(tmp_path / "data", {"stripes": 70}), "model.keypoints": 24}
        for n in range(70):
            save(cloud(n, 48), tmp_path / f"data/clouds/{n}.png")
    options |= {"model.backbones.1.resolution": 48} if "squeezenet" in config else {}
    options |= {"trainer.max_epochs": 12} if "denception" in config else {}
    scores = scoring.test(fit(config, options | local_weights(config, tmp_path)) / "best.ckpt")
    assert scores["chance/balanced_accuracy"] <= 0.5
    assert scores["balanced_accuracy"] >= 0.85
    assert scores.get("network/balanced_accuracy", 1) >= 0.85
    assert (
        scores["precision@10"] - scores["chance/precision@10"]
        >= (scores["ceiling/precision@10"] - scores["chance/precision@10"]) / 2
    )


class Waits(Callback):
    """The waits for the device from the start of each training step to the start of the next."""

    def __init__(self, counts):
        self.counts, self.steps = counts, []

    def on_train_batch_start(self, trainer, module, batch, index):
        if index:
            self.steps.append(self.counts["waits"])
        self.counts.clear()


@pytest.mark.parametrize("config", TRAINED)
def test_a_training_step_never_waits_for_the_device(config, folder, pretend_cuda, tmp_path, monkeypatch):
    waits = Waits(pretend_cuda)
    monkeypatch.setattr(
        "medkin.commands.run.make_trainer",
        lambda options: make_trainer(options | {"callbacks": [*options["callbacks"], waits]}),
    )
    options = {"data.root": folder, "data.size": 32, "trainer.default_root_dir": tmp_path}
    options |= {"trainer.max_epochs": 1, "trainer.limit_train_batches": 3, "trainer.log_every_n_steps": 1}
    options |= {"trainer.enable_progress_bar": True} | ({"model.keypoints": 8} if "rnn" in config else {})
    options |= {"model.backbones.1.resolution": 32} if "squeezenet" in config else {}
    fit(config, options | local_weights(config, tmp_path))
    assert waits.steps == [0, 0]


@pytest.mark.parametrize("config", ["vesselness_forest.yaml", "colour_nmi.yaml", "rdbsm_colour_texture.yaml"])
def test_descriptors_tell_fine_texture_from_coarse(config, tmp_path):
    random = np.random.default_rng(0)
    for name, cells in (("fine", 40), ("coarse", 8)):
        (tmp_path / "data" / name).mkdir(parents=True)
        for n in range(20):
            noise = Image.fromarray(random.integers(256, size=(cells, cells), dtype="u1"))
            noise.resize((40, 40)).save(tmp_path / "data" / name / f"{n}.png")
    run = fit(config, {"data.root": tmp_path / "data", "data.size": 40, "trainer.default_root_dir": tmp_path})
    assert scoring.test(run / "best.ckpt")["accuracy"] == 1


@pytest.mark.parametrize("baseline", [{}, {"model.hog": True}, {"model.window": "gaussian"}])
def test_the_rnns_baselines_need_no_training(baseline, folder, tmp_path):
    options = {"data.root": folder, "data.size": 48, "model.rnn": False} | baseline
    index = export(tmp_path / "index", config="deep_rnn_mksift.yaml", options=options)
    assert index.embeddings.shape == (72, 256 + 324 * ("model.hog" in baseline))
    assert index.header["ranking"] == {"measure": "tanimoto", "blocks": [], "group_first": False}


def test_the_descriptor_only_form_runs_without_labels_and_with_colour(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for n in range(12):
        Image.fromarray(random.integers(256, size=(24, 24, 3), dtype="u1")).save(tmp_path / "data" / f"{n}.png")
    options = {"data.root": tmp_path / "data", "data.size": 24, "data.denoise": 10, "data.bias_correction": True}
    run = fit("denception_descriptors.yaml", options | {"trainer.default_root_dir": tmp_path})
    index = export(tmp_path / "index", run / "best.ckpt")
    assert list(index.checkpoint.model.widths) == ["texture", "shape", "colour"]
    assert index.items["predicted"].isna().all()
    assert index.search(tmp_path / "data", k=1)["is_query"].all()
