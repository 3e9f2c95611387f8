import json
import shutil

import pandas as pd
import pytest

from medkin.commands import scoring
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.predict import predict


@pytest.fixture(scope="module")
def scores(run):
    return scoring.test(run / "best.ckpt")


def test_the_json_is_flat_and_has_intervals(run, scores, cli, tmp_path):
    assert cli("test", "--ckpt_path", run / "best.ckpt", "--output", "metrics.json").code == 0
    written = json.loads((tmp_path / "metrics.json").read_text())
    assert written == pytest.approx(scores)
    assert written["items"] == (pd.read_csv(run / "split.csv")["split"] == "test").sum()
    assert written["patients_known"] is True
    for name in ("accuracy", "auroc", "f1", "rdbsm/precision@10", "cosine/map"):
        assert written[f"{name}_low"] <= written[name] <= written[f"{name}_high"]


def test_validate_repeats_what_fit_reported(run):
    reported = json.loads((run / "validation.json").read_text())
    again = scoring.validate(run / "best.ckpt")
    assert {name: again[name] for name in ("auroc", "rdbsm/map")} == pytest.approx(
        {name: reported[name] for name in ("auroc", "rdbsm/map")}
    )


def test_scores_do_not_depend_on_the_batch_size_or_a_new_split_seed(run, scores):
    assert scoring.test(run / "best.ckpt", {"data.batch_size": 5, "data.split_seed": 9}) == pytest.approx(
        scores, abs=1e-5
    )


def test_the_runs_own_items_are_found_after_moving_renaming_and_adding(run, scores, folder, make_folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "moved")
    make_folder(root, {"across": 6}, first=200)
    for n, path in enumerate(sorted(root.glob("*/*.png"))):
        path.rename(path.with_name(f"{n:03}.png"))
    assert scoring.test(run / "best.ckpt", {"data.root": root}) == pytest.approx(scores, abs=1e-5)


def test_other_data_loses_what_the_model_saw_and_maps_classes_by_name(run, folder, make_folder, cli, tmp_path):
    root = make_folder(tmp_path / "other", {"across": 0, "down": 6, "slant": 4}, first=200)
    split = pd.read_csv(run / "split.csv")
    trained = split[(split["split"] == "train") & (split["label"] == "down")].iloc[0]
    shutil.copy(folder / trained["id"], root / "down" / "copy.png")
    shutil.move(root / "down/p1100_0.png", root / "down" / f"{trained['patient']}_7.png")
    outcome = cli("test", "--ckpt_path", run / "best.ckpt", "--data.root", root, "--output", "m.json")
    written, table = json.loads((tmp_path / "m.json").read_text()), predict(run / "best.ckpt", {"data.root": root})
    assert "less 2" in outcome.out
    assert "No item is of across" in outcome.out
    assert (written["items"], written["sensitivity/across"]) == (9, None)
    unseen = table[table["split"].isna()]
    assert written["accuracy"] == pytest.approx((unseen["predicted"] == unseen["label"]).mean())


def test_the_training_split_can_be_the_gallery(run, scores):
    against_training = scoring.test(run / "best.ckpt", gallery="train")
    assert scores["ceiling/precision@10"] < against_training["ceiling/precision@10"] == 1


def test_nothing_is_scored_without_weights_or_unseen_items(run, folder, cli, tmp_path):
    assert "--ckpt_path" in cli("test", "--config", "fusion.yaml").refusal()
    split = pd.read_csv(run / "split.csv")
    (tmp_path / "seen/down").mkdir(parents=True)
    for name in split["id"][(split["split"] == "train") & (split["label"] == "down")]:
        shutil.copy(folder / name, tmp_path / "seen" / name)
    assert "leaves nothing" in cli("test", "--ckpt_path", run / "best.ckpt", "--data.root", "seen").refusal()


def test_moved_images_keep_the_labels_and_patients_of_a_table_left_behind(make_folder, tmp_path):
    files = sorted(make_folder(tmp_path / "data", {"batch1": 20, "batch2": 20}).glob("*/*"))
    rows = [(path.name, "ill" if int(path.name[2:5]) % 2 else "well", path.name[:5]) for path in files]
    pd.DataFrame(rows, columns=["file", "label", "patient"]).to_csv(tmp_path / "labels.csv", index=False)
    options = {"data.root": tmp_path / "data", "data.table": tmp_path / "labels.csv", "data.size": 32}
    best = fit("rdbsm_colour_texture.yaml", options | {"trainer.default_root_dir": tmp_path}) / "best.ckpt"
    before = scoring.test(best)
    assert scoring.test(best, {"data.root": (tmp_path / "data").rename(tmp_path / "moved")}) == pytest.approx(before)


def test_a_warm_start_with_no_record_never_claims_to_know_the_training_items(run, make_folder, quick, tmp_path, capsys):
    (tmp_path / "lone.ckpt").write_bytes((run / "best.ckpt").read_bytes())
    other = make_folder(tmp_path / "other", {"across": 12, "down": 12, "slant": 12}, first=100)
    options = {"data.root": other, "model.weights": tmp_path / "lone.ckpt", "trainer.default_root_dir": tmp_path}
    best = fit("denception_oct.yaml", quick | options) / "best.ckpt"
    capsys.readouterr()
    for data in ({}, {"data.root": make_folder(tmp_path / "first", {"across": 12, "down": 12})}):
        assert scoring.validate(best, data)["training_items_known"] is False
        assert "whose record was not at hand" in capsys.readouterr().out
    assert not export(tmp_path / "index", best).header["training_items_known"]
