"""Cases and patients as the unit: pooling, the item that counted most, and indexes with a row a unit."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from pictures import cloud, save

from medkin import Index, load_model
from medkin.commands import scoring
from medkin.commands.compare import compare
from medkin.commands.crossval import crossval
from medkin.commands.describe import describe
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.predict import predict
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.data.splits import make_folds
from medkin.errors import UserError
from medkin.inference import queries
from medkin.networks.pooling import Attention, pool_statistics
from medkin.tasks import Task

FROZEN = {"model.backbones": [], "model.descriptors": ["Peaks", "GLCM"], "data.size": 32, "trainer.accelerator": "cpu"}
SLICES, PATIENTS = 12, r"(p\d+)_"


def lesion_slice(n):
    return 3 + n // 2 % 6


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Noisy balls. Every second has a bright spot in one slice."""
    root, (x, y, z) = tmp_path_factory.mktemp("heads"), np.mgrid[-1:1:32j, -1:1:32j, -0.97 : 0.97 : SLICES * 1j]
    for n in range(48):
        random = np.random.default_rng(n)
        volume = (x**2 + y**2 + z**2 < 1) * random.uniform(0.2, 0.5, x.shape)
        volume[0, 0, 0], (a, b) = 1, random.integers(10, 17, 2)
        if n % 2:
            volume[a : a + 6, b : b + 6, lesion_slice(n)] = 0.95
        (folder := root / ("healthy", "ill")[n % 2]).mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(volume.astype("f4"), np.diag([-1, -1, 3, 1])), folder / f"{n}.nii")
    return root


@pytest.fixture(scope="module")
def case_run(heads, tmp_path_factory):
    own = {"data.root": heads, "data.unit": "case", "trainer.default_root_dir": tmp_path_factory.mktemp("runs")}
    return fit("instant.yaml", FROZEN | own)


def names_the_lesions(table):
    ill = table[table["label"] == "ill"]
    return (ill["slice"] == ill["id"].str.extract(r"(\d+)")[0].astype(int).map(lesion_slice)).mean()


def test_statistics_on_paper():
    features, weights = torch.tensor([[1.0, 8], [3, 0], [12, 1]]), torch.tensor([1, 1, 0.5])
    assert pool_statistics(features, weights).tolist() == pytest.approx([4, 8, 1, 3.4, 8, 0])


def test_attention_stays_within_each_unit_and_ignores_order():
    torch.manual_seed(0)
    attention, features = Attention(5), torch.randn(7, 5)
    weights = torch.block_diag(torch.tensor([1, 0.5, 0.5]), torch.ones(4))
    torch.testing.assert_close(attention(features, weights), weights / weights.sum(1, keepdim=True))
    attention.score.data.normal_()
    shares, order = attention(features, weights), torch.randperm(7)
    torch.testing.assert_close(shares[1, 3:], attention(features[3:], torch.ones(1, 4))[0])
    torch.testing.assert_close(shares @ features, attention(features[order], weights[:, order]) @ features[order])
    assert not shares[weights == 0].any()


def test_statistics_find_one_slice_and_name_it(case_run):
    scores, table = scoring.test(case_run / "best.ckpt"), predict(case_run / "best.ckpt")
    assert (scores["accuracy"], scores["items"]) == (1, (table["split"] == "test").sum())
    assert len(table) == 48
    assert names_the_lesions(table) == 1
    assert (table["key_item"] == table["id"] + "/" + table["slice"].astype(str)).all()
    assert table["slice"].between(1, SLICES - 2).all()


def test_attention_finds_one_slice_and_names_it(heads, quick, device, tmp_path):
    own = {"data.root": heads, "data.unit": "case", "model.descriptors": [], "trainer.max_epochs": 8}
    own |= {"data.batch_size": 16, "trainer.default_root_dir": tmp_path, "trainer.accelerator": device.type}
    run = fit("denception_oct.yaml", quick | own)
    table = predict(run / "best.ckpt")
    assert scoring.test(run / "best.ckpt")["auroc"] == 1
    assert names_the_lesions(table) >= 0.9
    again = predict(run / "best.ckpt", {"data.batch_size": 5})
    pd.testing.assert_frame_equal(table, again, atol=1e-5)
    np.testing.assert_allclose(load_model(run / "best.ckpt").predict(heads), table.iloc[:, 5:7], atol=1e-5)


def test_two_processes_pool_as_one_does(heads, quick, spawn, finish, tmp_path):
    options = quick | {"config": "denception_oct.yaml", "data.root": heads, "data.unit": "case", "trainer.devices": 2}
    outcome = finish(spawn("fit", options=options | {"trainer.max_epochs": 1}))
    assert (outcome.code, outcome.err) == (0, "")
    run = tmp_path / "checkpoints/denception_oct/version_0"
    reported, alone = json.loads((run / "validation.json").read_text()), scoring.validate(run / "best.ckpt")
    assert (alone["items"], alone["mae"]) == (reported["items"], pytest.approx(reported["mae"], abs=1e-4))
    shared = {"ckpt_path": run / "best.ckpt", "trainer.accelerator": "cpu", "trainer.devices": 2, "data.batch_size": 7}
    assert finish(spawn("export", "--output", "two", options=shared)).code == 0
    one, two = export(tmp_path / "one", run / "best.ckpt"), Index.open(tmp_path / "two")
    np.testing.assert_allclose(one.embeddings, two.embeddings, atol=1e-4)
    assert one.items["key_item"].equals(two.items["key_item"])


def test_an_index_has_a_row_a_case(case_run, heads, cli, tmp_path, monkeypatch):
    index = export(tmp_path / "index", case_run / "best.ckpt")
    assert (len(index), names_the_lesions(index.items)) == (48, 1)
    monkeypatch.setattr(queries, "MOST_BYTES", 100_000)  # So that most are read again.
    monkeypatch.setattr(queries, "ITEMS_AT_ONCE", 50)
    np.testing.assert_allclose(index.checkpoint.model.embed(heads), index.embeddings, atol=1e-5)
    outcome = cli("search", "--index", "index", "--query", heads / "ill/5.nii", "--output", "h.csv", "--sheet", "h.png")
    hits = pd.read_csv("h.csv")
    assert (len(hits), hits["is_query"][0], names_the_lesions(hits)) == (10, True, 1)
    assert f"5.nii/{lesion_slice(5)} counted most" in outcome.out
    assert compare(index.folder, tmp_path / "report")["summary"]["precision@5"].notna().all()
    assert "--data.unit" in cli("test", "--ckpt_path", case_run / "best.ckpt", "--data.unit", "item").refusal()


def test_a_search_by_patient_does_not_name_a_volumes_end(heads, tmp_path):
    index = export(tmp_path / "index", config="instant.yaml", options=FROZEN | {"data.root": heads})
    assert index.search(heads / "healthy/4.nii", k=20, by="patient")["slice"].between(2, SLICES - 3).all()


def test_appending_a_patients_new_picture_pools_them_all_again(folder, cli, tmp_path):
    root = shutil.copytree(folder, tmp_path / "data")
    options = FROZEN | {"data.root": root, "data.unit": "patient", "data.patient_pattern": PATIENTS}
    before = export(tmp_path / "index", config="instant.yaml", options=options).items
    assert len(before) == 36
    assert "Embedded 0 patients" in cli("export", "--output", "index", "--append").out
    save(cloud(0), tmp_path / "new/down/p1003_7.png")
    assert (
        "Give all of the patient's files"
        in cli("export", "--output", "index", "--append", "--data.root", "new").refusal()
    )
    shutil.copy("new/down/p1003_7.png", root / "down")
    assert "Embedded 1 patients" in cli("export", "--output", "index", "--append").out
    index = Index.open("index")
    assert (len(index), len(index.items.set_index("id")["members"]["p1003"])) == (36, 3)
    assert index.items.set_index("id")["split"].sort_index().equals(before.set_index("id")["split"].sort_index())
    embedding = index.checkpoint.model.embed(sorted(root.glob("down/p1003_*")))
    np.testing.assert_allclose(embedding, index.embeddings[index.table.find("id", ["p1003"])], atol=1e-5)
    pd.DataFrame({"path": [f"down/p100{n}_{m}.png" for n in (0, 1) for m in (0, 1)], "patient": "p1000"}).to_csv(
        "m.csv", index=False
    )
    assert "under another id" in cli("export", "--output", "index", "--append", "--data.table", "m.csv").refusal()
    (root / "down/p1003_0.png").unlink()
    assert "this data lacks" in cli("export", "--output", "index", "--config", "instant", options=options).refusal()


def test_a_unit_needs_patients_and_one_label(folder, tmp_path):
    def read(labels, **more):
        paths = [str(path.relative_to(folder)) for path in sorted(folder.glob("*/*"))[:4]]
        pd.DataFrame({"path": paths, "patient": [*"aabb"], "label": labels}).to_csv(tmp_path / "t.csv", index=False)
        options = DataOptions(root=str(folder), table=str(tmp_path / "t.csv"), unit="patient", size=32, **more)
        return read_catalogue(options).items["label"][:4].tolist()

    assert read(["x", None, "y", "y"]) == ["x", "x", "y", "y"]
    assert read(["x", "y", "y", "y|z"], task="multilabel") == ["x|y", "x|y", "y|z", "y|z"]
    with pytest.raises(UserError, match=r"differs within 1 patients \(a\)"):
        read(["x", "y", "y", "y"])
    for n in range(4):
        save(cloud(n), tmp_path / f"data/{'ab'[n % 2]}/{'wxyz'[n]}.png")
    with pytest.raises(UserError, match="needs patients"):
        read_catalogue(DataOptions(root=str(tmp_path / "data"), unit="patient"))


def test_a_sequence_of_keypoints_is_not_pooled(heads, cli):
    outcome = cli("fit", "--config", "deep_rnn_mksift", "--data.root", heads, "--data.unit", "case", "--data.size", 32)
    assert "cannot be pooled" in outcome.refusal()


def test_describe_gives_a_patients_mean(folder):
    options = {"data.root": folder, "data.patient_pattern": PATIENTS}
    each, pooled = describe(["glcm"], options), describe(["glcm"], options | {"data.unit": "patient"})
    expected = each.groupby("patient")["glcm_contrast"].mean()
    np.testing.assert_allclose(pooled["glcm_contrast"], expected[pooled["id"]], rtol=1e-6)
    assert len(pooled) == 36


@pytest.fixture(scope="module")
def organs(tmp_path_factory):
    """A ball of 8 or of 12 mm inside a shell, in voxels of any size, so that only millimetres tell the two apart."""
    root = tmp_path_factory.mktemp("organs")
    for n in range(30):
        random = np.random.default_rng(n)
        step, radius = random.uniform(1, 2.5), (8, 12)[n % 2]
        distance = step * np.linalg.norm(np.mgrid[-16:16, -16:16, -16:16], axis=0)
        labels = (distance < radius).astype("u1") + (distance < 15)
        (folder := root / ("small", "large")[n % 2]).mkdir(exist_ok=True)
        for name, values in ((f"{n}.nii", random.uniform(1, 2, labels.shape)), (f"{n}_seg.nii", labels)):
            nibabel.save(nibabel.Nifti1Image(values.astype("f4"), np.diag([step, step, step, 1])), folder / name)
    return root


def test_radiomics_learns_sizes_in_millimetres(organs, cli, tmp_path):
    options = {"data.root": organs, "data.mask_pattern": "{stem}_seg.nii", "data.size": 16}
    scores = crossval("radiomics.yaml", tmp_path / "folds", options, folds=2)
    assert (scores["items"], scores["accuracy"]) == (30, 1)
    index = export(tmp_path / "index", tmp_path / "folds/model/fold_0/best.ckpt")
    model = index.checkpoint.model
    assert model.recipe.label_maps == {
        "dimensions": 3,
        "shared_map": True,
        "in_mm": True,
        "labels": [1, 2],
        "some_empty": False,
    }
    np.testing.assert_allclose(model.embed(index.items["path"][3]), index.embeddings[3:4], atol=1e-5)
    shutil.copy(organs / "small/0.nii", "q.nii")
    mask = nibabel.load(organs / "small/0_seg.nii")
    nibabel.save(nibabel.Nifti1Image(2 * mask.get_fdata(), mask.affine), "q_seg.nii")
    assert "the label 4" in cli("search", "--index", "index", "--query", "q.nii").refusal()
    nibabel.save(nibabel.Nifti1Image(0 * mask.get_fdata(), mask.affine), "q_seg.nii")
    assert "mask is empty" in cli("search", "--index", "index", "--query", "q.nii").refusal()


def test_the_hearts_are_diagnosed(shared, tmp_path):
    options = {"data.root": shared / "cardiac", "data.table": shared / "cardiac/labels.csv"}
    options |= {"data.modalities": "[ED, ES]", "data.mask_pattern": "{stem}_seg.nii.gz", "data.split_seed": 100}
    assert crossval("radiomics.yaml", tmp_path / "folds", options, ablate=False)["accuracy"] >= 0.93


def test_another_seed_deals_other_folds():
    names = [f"case{n:03}" for n in range(100)]
    items = pd.DataFrame({"group": names, "copy": names, "label": [*"abcde"] * 20})
    task, folds = Task.from_dict({"kind": "classification", "target": "label", "classes": [*"abcde"]}), set()
    for seed in range(6):
        splits = make_folds(items, task, 5, DataOptions(split_seed=seed))
        folds |= {frozenset(items["group"][split == "test"]) for split in splits}
    assert len(folds) == 30
