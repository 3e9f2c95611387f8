"""instant.yaml and fusion.yaml for every task, on a network of random weights."""

import faiss
import numpy as np
import pandas as pd
import pytest
import timm
import torch

from medkin import Index, UserError, load_model
from medkin.commands import scoring
from medkin.commands.export import export
from medkin.commands.fit import fit


@pytest.fixture(scope="module")
def options(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("instant")
    torch.manual_seed(0)
    torch.save(timm.create_model("mobilenetv3_large_100").state_dict(), root / "weights.pth")
    files = sorted(folder.glob("*/*"))
    kinds = pd.Series([path.parent.name for path in files])
    table = pd.DataFrame({"file": [path.name for path in files], "patient": [path.name[:5] for path in files]})
    table = table.assign(label=kinds, angle=kinds.map({"across": 0.5, "slant": 45.5, "down": 90.5}))
    table.assign(rises=(kinds != "across") * 1, runs=(kinds != "down") * 1).to_csv(root / "table.csv", index=False)
    data = {"data.root": folder, "data.table": root / "table.csv", "data.size": 32}
    run = {"trainer.default_root_dir": root, "trainer.accelerator": "cpu", "trainer.max_epochs": 1}
    return data | run | {"model.backbones.0.weights": str(root / "weights.pth")}


@pytest.mark.parametrize("config", ["instant.yaml", "fusion.yaml"])
@pytest.mark.parametrize("target", ["label", ["rises", "runs"], "angle"], ids=str)
def test_every_task_is_learned_and_faiss_finds_the_same_kin(config, target, options, tmp_path):
    task = {"data.task": "regression"} if target == "angle" else {}
    best = fit(config, options | {"data.target": target} | task) / "best.ckpt"
    scores = scoring.test(best)
    assert scores["mae"] < scores["chance/mae"] * (0.6 if config == "fusion.yaml" and task else 0.4)
    index = export(tmp_path / "index", best)
    embeddings = np.load(tmp_path / "index/embeddings.npy")
    assert embeddings.shape == (72, 128)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    flat = faiss.IndexFlatIP(128)
    flat.add(embeddings)
    hits = Index.open(tmp_path / "index").search(index.items["path"][7], k=5)
    products, rows = flat.search(embeddings[7:8], 5)
    assert list(hits["row"]) == list(rows[0])
    np.testing.assert_allclose(hits["score"], products[0], atol=1e-4)


def test_a_model_is_calibrated_for_the_true_prevalence_unless_the_classes_are_to_be_equal(options, tmp_path):
    """The labels are noise, so the right answer is the prevalence."""
    table = pd.read_csv(options["data.table"])
    table.assign(label=np.where(np.arange(72) // 2 % 4, "common", "rare")).to_csv(tmp_path / "t.csv", index=False)
    options = options | {"data.table": tmp_path / "t.csv", "model.backbones": [], "model.descriptors": ["Peaks"]}
    del options["model.backbones.0.weights"]
    for more, share in (({}, 0.75), ({"data.balance": True}, 0.5)):
        model = load_model(fit("instant.yaml", options | more) / "best.ckpt")
        assert model.predict(options["data.root"])[:, 0].mean() == pytest.approx(share, abs=0.08)


def test_an_svm_on_the_stack_of_a_few_items_learns(options, capsys):
    best = fit("instant.yaml", options | {"model.classifier": "SVM"}) / "best.ckpt"
    assert "no epochs, so --trainer.max_epochs changes nothing" in capsys.readouterr().out
    assert scoring.test(best)["accuracy"] > 0.9
    with pytest.raises(UserError, match=r"--data\.balance"):
        scoring.test(best, {"data.balance": True})


def test_a_forest_is_calibrated_on_validation(options):
    options = {name: value for name, value in options.items() if "backbones" not in name}
    model = load_model(fit("vesselness_forest.yaml", options | {"model.classifier": "Tree"}) / "best.ckpt")
    surest = model.predict(options["data.root"]).amax(1)
    assert surest.min() > 0.6 and surest.max() < 0.99  # A tree alone says 1.


@pytest.mark.parametrize("more", [{"model.agreement": 1}, {"model.agreement": -0.1}, {"model.late_fusion": True}])
def test_an_agreement_that_cannot_rank_is_refused(more, options):
    with pytest.raises(UserError, match=r"--model\.agreement"):
        fit("instant.yaml", options | more)
