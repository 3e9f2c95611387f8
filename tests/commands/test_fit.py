import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from medkin.commands import scoring
from medkin.commands.fit import fit
from medkin.commands.predict import predict
from medkin.data.phantoms import write_phantoms

FAST = ("fit", "--config", "rdbsm_colour_texture.yaml", "--data.size", "32")
RUN = "checkpoints/rdbsm_colour_texture/version_0"


def precision_at_10(index, split):
    """RDBSM and precision@10 from the exported files alone."""
    items = pd.read_parquet(index / "items.parquet")
    x, items = np.load(index / "embeddings.npy")[items["split"] == split].astype("f8"), items[items["split"] == split]
    distance = (np.abs(x[:, None] - x) / (np.abs(x[:, None]) + np.abs(x))).sum(2)
    patients, labels = items["patient"].to_numpy(), items["label"].to_numpy()
    distance[patients[:, None] == patients] = np.inf
    hits = distance.argsort(1, kind="stable")[:, :10]
    return ((labels[hits] == labels[:, None]) & np.isfinite(np.take_along_axis(distance, hits, 1))).sum(1).mean() / 10


def test_the_log_holds_every_epochs_scores_the_gates_and_a_sheet(run, index):
    log = EventAccumulator(str(run)).Reload()
    for name in ("rdbsm/precision@10", "tanimoto/precision@10", "cosine/precision@10", "accuracy", "auroc", "f1"):
        assert len(log.Scalars(f"val/{name}")) == 4 + 1
    assert {"gates/texture", "gates/shape", "gates/denception"} <= set(log.Tags()["scalars"])
    assert log.Tags()["images"] == ["val/hits"]
    assert log.Scalars("train/loss")[-1].value < log.Scalars("train/loss")[0].value
    assert log.Scalars("val/rdbsm/precision@10")[-1].value == pytest.approx(precision_at_10(index.folder, "val"))
    assert scoring.test(run / "best.ckpt")["rdbsm/precision@10"] == pytest.approx(precision_at_10(index.folder, "test"))


def test_a_run_is_never_overwritten_and_repeats_from_its_own_files(cli, folder, tmp_path):
    first = cli(*FAST, "--data.root", folder)
    assert all(word in first.out for word in ("Task: label, 3 classes", "chance", "python -m train test --ckpt_path"))
    assert "own patient" in first.out
    assert (
        cli(*FAST, "--config", f"{RUN}/config.yaml", "--data.table", f"{RUN}/split.csv", "--data.split_seed", 5).code
        == 0
    )
    assert cli(*FAST, "--data.root", folder, "--data.split_seed", 5).code == 0
    original, repeated, reseeded = (
        (tmp_path / run / "split.csv").read_text() for run in (RUN, "checkpoints/config/version_0", RUN[:-1] + "1")
    )
    assert original == repeated != reseeded


def test_explicit_options_win_over_the_config_and_the_checkpoint(run, cli, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    options = {"model.lr": "1e-5", "trainer.max_epochs": 5, "trainer.callbacks+": "LearningRateMonitor"}
    assert cli("fit", "--ckpt_path", "run/last.ckpt", options=options).code == 0
    contents = torch.load("run/last.ckpt", weights_only=True)
    assert contents["epoch"] == 4
    assert 0 < contents["optimizer_states"][0]["param_groups"][0]["lr"] < 1e-5
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["data"]["size"] == 32
    assert "backbones" in cli("test", "--ckpt_path", "run/best.ckpt", "--model.growth", 12).refusal()
    assert cli("test", "--ckpt_path", "run/best.ckpt", "--model.measure", "pearson", "--output", "m.json").code == 0
    scores = json.loads((tmp_path / "m.json").read_text())
    assert scores["precision@10"] == scores["pearson/precision@10"]


def test_a_leaked_copy_is_listed_by_check_and_left_out_by_fit(cli, make_folder, tmp_path):
    make_folder(tmp_path / "data/Training", {"a": 12, "b": 12})
    make_folder(tmp_path / "data/test", {"a": 4, "b": 4}, first=50)
    Image.open("data/Training/a/p0001_0.png").convert("RGB").save("data/test/a/copy.tif")
    assert cli("check", "--data.root", "data", "--output", "findings.json").code == 1
    assert json.loads((tmp_path / "findings.json").read_text())["leaked"] == ["test/a/copy.tif"]
    assert "Left out of training" in cli(*FAST, "--data.root", "data").out
    split = pd.read_csv(f"{RUN}/split.csv").set_index("id")["split"]
    assert list(split[["Training/a/p0001_0.png", "test/a/copy.tif"]]) == ["excluded", "test"]
    assert scoring.test(f"{RUN}/best.ckpt")["items"] == 9


def test_a_class_of_one_image_trains_and_is_not_scored(cli, make_folder, tmp_path):
    outcome = cli(*FAST, "--data.root", make_folder(tmp_path / "data", {"a": 12, "b": 12, "lone": 1}))
    assert "The test split has no item of lone" in outcome.out
    scores = scoring.test(f"{RUN}/best.ckpt")
    assert np.isnan(scores["sensitivity/lone"])
    assert scores["chance/balanced_accuracy"] == 0.5


def test_one_patient_is_refused_by_name(cli, folder, tmp_path):
    assert "the one patient png" in cli(*FAST, "--data.root", folder, "--data.patient_pattern", "(png)").refusal()
    assert not list(tmp_path.iterdir())


def test_unreadable_files_stop_the_run_or_are_listed(cli, make_folder, tmp_path):
    root = make_folder(tmp_path / "data", {"a": 8, "b": 8})
    for name in ("a/one.png", "b/two.png"):
        (root / name).write_text("not a picture")
    assert all(name in cli(*FAST, "--data.root", root).refusal() for name in ("one.png", "two.png"))
    assert not (tmp_path / "checkpoints").exists()
    outcome = cli(*FAST, "--data.root", root, "--data.skip_unreadable", "true")
    assert (outcome.code, outcome.out.count("Skipped as unreadable")) == (0, 2)


def test_mistakes_get_one_line_and_leave_nothing(cli, tmp_path):
    main = ("fit", "--config", "denception_brats.yaml", "--data.size", 32)
    cases = write_phantoms(tmp_path / "cases", 3)
    assert "absent" in cli(*main, "--data.root", "absent").refusal()
    assert "Did you mean denception_brats.yaml?" in cli("fit", "--config", "denseption_brats.yaml").refusal()
    flair = cases / "Phantom_001/Phantom_001_flair.nii.gz"
    flair.write_bytes(flair.read_bytes()[:2000])
    assert flair.name in cli(*main, "--data.root", cases).refusal()
    flair.unlink()
    assert all(word in cli(*main, "--data.root", cases).refusal() for word in ("Phantom_001", "FLAIR"))
    assert [path.name for path in tmp_path.iterdir()] == ["cases"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = write_phantoms(tmp_path_factory.mktemp("cases"), 12)
    rows = [(f"Phantom_{n:03}", "HGG" if n % 2 else "LGG", 40 + 3 * n, 100 + 37 * n) for n in range(12)]
    pd.DataFrame(rows, columns=["Case", "Grade", "Age", "Survival_days"]).to_excel(root / "clinic.xlsx", index=False)
    return {"data.root": root, "data.table": root / "clinic.xlsx"}


def test_a_case_level_target_is_scored_per_case_with_a_column_in_the_fusion(cases, quick, tmp_path):
    options = quick | cases | {"data.target": "grade", "data.columns": "age", "trainer.default_root_dir": tmp_path}
    run = fit("denception_brats.yaml", options)
    split = pd.read_csv(run / "split.csv")
    assert scoring.test(run / "best.ckpt")["items"] == split["patient"][split["split"] == "test"].nunique()
    assert list(predict(run / "best.ckpt")["id"]) == [f"Phantom_{n:03}" for n in range(12)]
    assert "gates/columns" in EventAccumulator(str(run)).Reload().Tags()["scalars"]


@pytest.mark.parametrize("config", ["denception_brats.yaml", "vesselness_forest.yaml"])
def test_survival_is_a_regression_in_days(config, cases, quick, tmp_path):
    options = (quick if "brats" in config else {"data.size": 32}) | cases | {"trainer.default_root_dir": tmp_path}
    run = fit(config, options | {"data.target": "survival"})
    scores, table = scoring.test(run / "best.ckpt"), predict(run / "best.ckpt")
    tested = table[table["split"] == "test"]
    assert scores["mae"] == pytest.approx((tested["predicted"] - tested["label"]).abs().mean(), rel=1e-4)
    assert table["predicted"].between(100, 507).all()
    assert not any("precision" in name for name in scores)


def test_masks_reach_the_descriptors_unless_they_tell_the_label(cli, make_folder, tmp_path):
    root = make_folder(tmp_path / "data", {"a": 8, "b": 8})
    left = np.zeros((40, 48), "u1")
    left[:, :24] = 1
    for path in list(root.glob("*/*.png")):
        Image.fromarray(left).save(path.with_stem(path.stem + "_mask"))
    masked = ("--data.root", root, "--data.mask_pattern", "{stem}_mask.png", "--model.descriptors", "RegionShape")
    assert cli("export", *FAST[1:], *masked, "--output", "index").code == 0
    assert len(np.unique(np.load("index/embeddings.npy"), axis=0)) == 1
    network = ("fit", "--config", "denception_oct.yaml", "--model.descriptors", "[]", "--data.size", 32)
    assert "Only descriptors and views read masks" in cli(*network, *masked[:4]).refusal()
    for path in root.glob("a/*_mask.png"):
        Image.fromarray(0 * left).save(path)
    assert "gives the label away" in cli(*FAST, *masked).refusal()


def test_a_nifti_volume_is_sliced_and_stays_in_one_split(cli, tmp_path):
    random = np.random.default_rng(0)
    for n in range(10):
        (tmp_path / "data" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        volume = nibabel.Nifti1Image(random.uniform(1, 9, (12, 12, 4)).astype("f4"), np.diag([-1, -1, 1, 1]))
        nibabel.save(volume, tmp_path / "data" / "ab"[n % 2] / f"{n}.nii")
    assert "scored per case" in cli(*FAST, "--data.root", "data").out
    split = pd.read_csv(f"{RUN}/split.csv")
    assert len(split) == 40
    assert split.groupby(split["id"].str.rpartition("/")[0])["split"].nunique().max() == 1
