"""Several labels an item, through every command."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import cloud
from PIL import Image
from sklearn import metrics

from medkin import Index, UserError, load_model
from medkin.commands.config import packaged_configs
from medkin.commands.crossval import crossval
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.predict import predict
from medkin.commands.scoring import test as score

pytestmark = pytest.mark.filterwarnings("ignore")
LABELS = ["top", "bright spot", "bottom"]
COLUMNS = [f"p:{name}" for name in LABELS]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each label is a patch. A tenth of the cells are blank, and so unknown."""
    root, random = tmp_path_factory.mktemp("findings"), np.random.default_rng(0)
    truth = random.random((160, 3)) < [0.5, 0.3, 0.2]
    for n, row in enumerate(truth):
        picture = np.asarray(cloud(n, 32)) // 3
        for present, place in zip(row, [np.s_[2:6], np.s_[12:20, 12:20], np.s_[26:30:2]], strict=True):
            picture[place] += np.uint8(150 * present)
        Image.fromarray(picture).save(root / f"scan{n}.png")
    table = pd.DataFrame(truth * 1.0, columns=LABELS).mask(random.random(truth.shape) < 0.1)
    table.assign(id=[f"scan{n}.png" for n in range(160)], patient=np.arange(160) // 2).to_csv(
        root / "t.csv", index=False
    )
    return {"data.root": root, "data.table": root / "t.csv", "data.target": LABELS, "data.size": 32}


@pytest.fixture(scope="module")
def best(data, quick, tmp_path_factory):
    own = {"trainer.default_root_dir": tmp_path_factory.mktemp("runs"), "trainer.max_epochs": 8}
    return fit("denception_oct.yaml", quick | data | own) / "best.ckpt"


def truth_of(data, ids):
    return pd.read_csv(data["data.table"]).set_index("id").loc[ids, LABELS].to_numpy()


def aurocs(truth, probabilities):
    known = np.isfinite(truth)
    return [metrics.roc_auc_score(truth[rows, c], probabilities[rows, c]) for c, rows in enumerate(known.T)]


def test_the_tests_scores_equal_scikit_learns_on_the_exported_predictions(data, best, tmp_path):
    scores, index = score(best), export(tmp_path / "index", best)
    held_out = index.items["split"].eq("test").fillna(False).to_numpy(bool)
    items = index.items[held_out]
    truth = truth_of(data, items["id"])
    expected = aurocs(truth, items[COLUMNS].to_numpy())
    assert [scores[f"auroc/{name}"] for name in LABELS] == pytest.approx(expected)
    assert scores["auroc"] == pytest.approx(np.mean(expected)) and scores["auroc"] > 0.9
    np.testing.assert_allclose(predict(best).set_index("id").loc[items["id"], COLUMNS], items[COLUMNS], atol=1e-5)

    vectors = torch.nn.functional.normalize(index.embeddings[held_out].double())
    similarity, shared = (vectors @ vectors.T).numpy(), (truth == 1) * 1 @ (truth == 1).T
    precisions, gains = [], []
    for query in np.flatnonzero(shared.diagonal()):
        others = (items["patient"] != items["patient"].iloc[query]).to_numpy(bool)
        gain, closeness = shared[query, others], similarity[query, others]
        precisions.append((gain[np.argsort(-closeness)[:10]] > 0).mean())
        gains.append(metrics.ndcg_score([gain], [closeness], k=10))
    assert scores["cosine/precision@10"] == pytest.approx(np.mean(precisions))
    assert scores["cosine/ndcg@10"] == pytest.approx(np.mean(gains))
    assert scores["ndcg@10"] > scores["chance/ndcg@10"]


def test_the_other_commands(data, best, cli, tmp_path):
    query, options = data["data.root"] / "scan1.png", data | {"data.target": json.dumps(LABELS)}
    for words in [
        ("export", "--ckpt_path", best, "--output", "index"),
        ("export", "--output", "index", "--append"),
        ("search", "--index", "index", "--query", query, "--sheet", "hits.png", "--gradcam"),
        ("compare", "--index", "index", "--output", "report"),
        ("validate", "--ckpt_path", best, "--gallery", "train"),
        ("predict", "--ckpt_path", best, "--output", "p.csv", "--gradcam", "maps"),
        ("onnx", "--ckpt_path", best, "--output", "model.onnx"),
    ]:
        assert (outcome := cli(*words)).code == 0, outcome
    assert cli("check", "--output", "check.json", options=options).code == 0
    assert set(json.loads((tmp_path / "check.json").read_text())["class_counts"]["train"]) >= set(LABELS)
    assert cli("describe", "--features", "lbp", "--output", "f.csv", options=options).code == 0
    assert pd.read_csv("f.csv")["label"].str.contains("|", regex=False).any()
    assert (
        set(pd.read_csv("report/roc.csv")["class"]) == set(pd.read_csv("report/by_class.csv")["class"]) == set(LABELS)
    )
    assert pd.read_csv("report/head.csv").set_index("score")["value"]["auroc"] == pytest.approx(score(best)["auroc"])
    assert load_model(best).classes == LABELS
    assert Index.open("index").search(query, k=1)["id"].item() == "scan1.png"


def test_crossval_pools_the_folds(data, tmp_path):
    scores = crossval("vesselness_forest.yaml", tmp_path / "folds", data | {"model.classifier.trees": 20}, folds=3)
    table = pd.read_csv(tmp_path / "folds/predictions.csv")
    assert scores["auroc"] == pytest.approx(np.mean(aurocs(truth_of(data, table["id"]), table[COLUMNS].to_numpy())))
    assert scores["ndcg@10_low"] < scores["ndcg@10"] and scores["auroc"] > 0.7


@pytest.mark.parametrize("config", ["colour_nmi", "rdbsm_colour_texture", "deep_rnn_mksift"])
def test_a_vote_a_late_fusion_and_a_group_first_ranking(data, config, tmp_path):
    own = {"trainer.max_epochs": 1, "trainer.default_root_dir": tmp_path}
    best = fit(packaged_configs() / f"{config}.yaml", data | own) / "best.ckpt"
    table = predict(best).query("split == 'test'")
    expected = aurocs(truth_of(data, table["id"]), table[COLUMNS].to_numpy())
    assert score(best)["auroc"] == pytest.approx(np.mean(expected))
    assert len(export(tmp_path / "index", best).search(data["data.root"] / "scan1.png")) == 10


def test_cells_with_bars_give_the_same_model_as_columns(data, tmp_path):
    own = {"trainer.default_root_dir": tmp_path, "model.classifier.trees": 10}
    first = fit("vesselness_forest.yaml", data | own)
    again = fit("vesselness_forest.yaml", data | own | {"data.table": first / "split.csv", "data.target": None})
    pd.testing.assert_frame_equal(*(predict(run / "best.ckpt")[["label", *COLUMNS]] for run in (first, again)))


@pytest.fixture
def edited(data, tmp_path):
    def write(change):
        change(pd.read_csv(data["data.table"])).to_csv(tmp_path / "edited.csv", index=False)
        return {"data.table": tmp_path / "edited.csv"}

    return write


def test_a_label_that_is_not_read_is_unknown_and_never_absent(best, edited):
    lacking = score(best, edited(lambda table: table.drop(columns="bottom")))
    assert np.isnan(lacking["specificity/bottom"])
    for option in ("data.target", "data.classes"):
        assert score(best, {option: LABELS[:2]}) == pytest.approx(lacking, nan_ok=True)


def test_a_label_with_no_known_negative_is_left_out_of_the_means(data, best, edited, capsys):
    lacking = score(best, edited(lambda table: table.drop(columns="bottom")))
    one_sided = score(best, edited(lambda table: table.replace({"bottom": {0: np.nan}})))
    assert "No item is known to lack bottom" in capsys.readouterr().out
    for name in ("f1", "precision", "auroc", "pr_auc", "balanced_accuracy", "chance/f1"):
        assert one_sided[name] == pytest.approx(lacking[name])
    with pytest.raises(UserError, match="If a blank cell means no"):
        ones = edited(lambda table: table.replace({name: {0: np.nan} for name in LABELS}))
        fit("vesselness_forest.yaml", data | ones)


def test_an_append_keeps_a_label_whose_column_is_missing(best, edited, tmp_path):
    before = export(tmp_path / "index", best).items["label"]
    table = edited(lambda table: table.drop(columns="bottom").assign(top=1))
    after = export(tmp_path / "index", options=table, append=True).items["label"]
    assert after.str.contains(r"(?:^|\|)top").all()
    for sign in (r"(?:^|\|)bottom", r"\?bottom"):
        assert after.str.contains(sign).equals(before.str.contains(sign))
