"""`--model.weights`: what is copied, and that what the earlier run saw is never held out."""

import json
import shutil
from pathlib import Path

import lightning as L
import pandas as pd
import pytest
import torch

from medkin import UserError, load_model
from medkin.commands import scoring
from medkin.commands.compare import compare, held_out
from medkin.commands.crossval import crossval
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.training import Classifier, DataModule, DenCeptionClassifier

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = Path(__file__).parents[1] / "stored" / "format_1"
PATTERN = r"(p\d+)_"
TINY = {
    **{"model": "DenCeptionClassifier", "model.depths": [1], "model.growth": 4, "model.descriptors": ["LBP"]},
    **{"data.size": 16, "data.patient_pattern": PATTERN, "trainer.max_epochs": 1, "trainer.accelerator": "cpu"},
}
CLASSES = ("across", "down", "slant")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def first(folder, tmp_path_factory):
    """The folder of the earlier run."""
    return fit(None, TINY | {"data.root": folder, "trainer.default_root_dir": tmp_path_factory.mktemp("first")})


@pytest.fixture(scope="module")
def more(make_folder, tmp_path_factory):
    """Half of the earlier run's patients, and as many new ones."""
    return make_folder(tmp_path_factory.mktemp("more"), dict.fromkeys(CLASSES, 24), first=12)


@pytest.fixture(scope="module")
def second(first, more, tmp_path_factory):
    options = {"data.root": more, "data.split_seed": 1, "data.val_share": 0.3, "data.test_share": 0.4}
    place = {"trainer.default_root_dir": tmp_path_factory.mktemp("second")}
    return fit(None, TINY | options | place | {"model.weights": first / "best.ckpt"})


def patients(run, *splits):
    items = pd.read_csv(run / "split.csv")
    return set(items["patient"][items["split"].isin(splits)])


def built(module, root, **options):
    module.build(data := DataModule(root=str(root), **{"size": 16, "patient_pattern": PATTERN} | options))
    return module.model, data


def same(part, other):
    return all(ours.equal(theirs) for ours, theirs in zip(part.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize(
    ("descriptors", "classes", "copied"),
    [
        (["LBP"], None, "denception, the fusion, the head."),
        (["LBP"], CLASSES[:2], "denception, the fusion."),
        ([], None, "denception."),
    ],
)
def test_the_parts_that_fit_are_copied(descriptors, classes, copied, first, folder, capsys):
    earlier = load_model(first / "best.ckpt", device="cpu")
    module = DenCeptionClassifier([1], 4, descriptors=descriptors, weights=first / "best.ckpt")
    model, _ = built(module, folder, classes=classes)
    assert f"best.ckpt: {copied}" in capsys.readouterr().out
    assert same(model.backbones, earlier.backbones)
    assert not descriptors or same(model.fusion, earlier.fusion)
    assert same(model.head, earlier.head) == ("head" in copied)


def test_a_checkpoint_of_which_nothing_fits_is_refused(first, folder):
    with pytest.raises(UserError, match="No trained part"):
        built(DenCeptionClassifier([1], 8, weights=first / "best.ckpt"), folder)


def test_the_same_data_keeps_its_split_and_the_checkpoint_stands_alone(first, folder, tmp_path):
    start = shutil.copy(first / "best.ckpt", tmp_path)
    run = fit(None, TINY | {"data.root": folder, "model.weights": start})
    assert (run / "split.csv").read_text() == (first / "split.csv").read_text()
    Path(start).unlink()
    fit(ckpt_path=run / "last.ckpt", options={"trainer.max_epochs": 2})
    scores = scoring.test(shutil.copy(run / "best.ckpt", "moved.ckpt"), {"data.root": folder})
    assert (scores["items"], scores["training_items_known"]) == (2 * len(patients(first, "test")), True)


def test_the_earlier_runs_patients_are_not_held_out(first, second):
    assert patients(second, "excluded")
    assert not patients(second, "val") & patients(first, "train")
    assert not patients(second, "test") & patients(first, "train", "val")
    assert json.loads((second / "validation.json").read_text())["items"] == 2 * len(patients(second, "val"))
    assert scoring.test(second / "best.ckpt")["items"] == 2 * len(patients(second, "test"))


def test_later_scores_leave_out_what_either_run_saw(first, second, folder, make_folder, tmp_path):
    seen = patients(first, "train", "val") | patients(second, "train", "val")
    # Pictures that neither run has had, of every patient of both.
    later = make_folder(tmp_path / "later", dict.fromkeys(CLASSES, 18), first=100)
    for kind, name in enumerate(CLASSES):
        for number, path in enumerate(sorted((later / name).iterdir())):
            path.rename(path.with_name(f"p{kind}{number:03}_9.png"))

    resumed = shutil.copytree(second, tmp_path / "resumed")
    assert fit(ckpt_path=resumed / "last.ckpt", options={"trainer.max_epochs": 2}) == resumed
    for run in (second, resumed):
        assert scoring.test(run / "best.ckpt", {"data.root": later})["items"] == 54 - len(seen)
        for root in (folder, later):
            index = export(tmp_path / f"{run.name}-{root.name}", run / "best.ckpt", {"data.root": root})
            queries = index.items[held_out(index.items)]
            assert len(queries) and not seen & set(queries["patient"])
    assert compare(index.folder, "report")


def test_a_third_run_inherits_from_both(first, second, folder):
    module = DenCeptionClassifier([1], 4, weights=second / "best.ckpt")
    _, data = built(module, folder, split_seed=2, val_share=0.5, test_share=0.4)
    trained = patients(first, "train") | patients(second, "train")
    assert not trained & {*data.items("val")["patient"], *data.items("test")["patient"]}


def test_away_from_its_record_the_new_checkpoint_warns(second, more):
    scores = scoring.test(shutil.copy(second / "best.ckpt", "moved.ckpt"), {"data.root": more})
    assert not scores["training_items_known"]


def test_away_from_its_record_the_earlier_checkpoint_knows_only_its_own_data(first, folder, more, capsys):
    moved = shutil.copy(first / "best.ckpt", "moved.ckpt")
    _, data = built(DenCeptionClassifier([1], 4, weights=moved), folder, val_share=0.3, test_share=0.25)
    assert not patients(first, "train") & {*data.items("val")["patient"], *data.items("test")["patient"]}
    assert "cannot tell" not in capsys.readouterr().out
    built(DenCeptionClassifier([1], 4, weights=moved), more)
    assert "cannot tell" in capsys.readouterr().out


def test_a_validation_split_that_was_all_trained_on_is_refused(first, folder):
    with pytest.raises(UserError, match="every validation item"):
        built(DenCeptionClassifier([1], 4, weights=first / "best.ckpt"), folder, val_share=0.1, test_share=0.7)


def test_crossval_takes_only_unseen_patients(first, folder, make_folder, tmp_path):
    (tmp_path / "empty.yaml").write_text("data: {}")
    for weights in (first / "best.ckpt", shutil.copy(first / "best.ckpt", "moved.ckpt")):
        with pytest.raises(UserError, match="would flatter"):
            crossval("empty.yaml", "folds", TINY | {"data.root": folder, "model.weights": weights}, folds=2)
    new = make_folder(tmp_path / "new", dict.fromkeys(CLASSES, 12), first=200)
    options = TINY | {"data.root": new, "model.weights": first / "best.ckpt"}
    assert crossval("empty.yaml", "folds", options, folds=2)["items"] == 36


@pytest.mark.parametrize("name", ["last.ckpt", "denception_oct/model.ckpt"])
def test_a_format_1_checkpoint_gives_its_weights_and_its_items(name):
    earlier = load_model(STORED / name, device="cpu")
    module = Classifier(**earlier.recipe.parts, weights=STORED / name)
    model, data = built(module, STORED / "stripes", size=32, patient_pattern=None)
    assert same(model.backbones, earlier.backbones) and same(model.fusion, earlier.fusion)
    assert data.inherited["id"].isin(data.items("train")["id"]).sum() == len(data.items("train"))
    trainer = L.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.fit(module, data)
    assert scoring.test(trainer.checkpoint_callback.best_model_path)["items"] == len(data.items("test"))


@pytest.fixture(scope="module")
def pretrained(folder, tmp_path_factory):
    """The checkpoint of a fine-tuned timm network, whose first weights are gone."""
    import timm

    place = tmp_path_factory.mktemp("pretrained")
    torch.save(timm.create_model("test_resnet").state_dict(), place / "weights.pth")
    backbone = {"class_path": "Pretrained", "init_args": {"name": "test_resnet", "weights": str(place / "weights.pth")}}
    options = {"model": "Classifier", "model.backbones": [backbone], "data.root": folder, "data.size": 32}
    run = fit(None, options | {"trainer.max_epochs": 1, "trainer.default_root_dir": place})
    (place / "weights.pth").unlink()
    return run / "best.ckpt"


def backbone(**arguments):
    return [{"class_path": "Pretrained", "init_args": {"name": "test_resnet", **arguments}}]


def test_a_backbone_from_the_checkpoint_is_not_downloaded(pretrained, folder, monkeypatch):
    monkeypatch.setattr("medkin.networks.Pretrained.load_weights", lambda _: pytest.fail("It would download."))
    model, _ = built(Classifier(backbone(frozen=True), weights=pretrained), folder, size=32, patient_pattern=None)
    assert same(model.backbones, load_model(pretrained, device="cpu").backbones)


def test_a_frozen_backbone_from_the_checkpoint_counts_as_fitted(pretrained, folder):
    module = Classifier(backbone(frozen=True), fusion="Concatenate", weights=pretrained)
    built(module, folder, size=32, patient_pattern=None)
    assert module.checkpoint.has_fitted_embedding()


def test_a_checkpoint_as_a_backbones_own_weights_gets_a_pointer(pretrained, folder):
    with pytest.raises(UserError, match=r"give it as --model\.weights"):
        built(Classifier(backbone(weights=str(pretrained))), folder, size=32)
