"""medkin in a user's own Lightning code: their Datasets, and a plain Trainer."""

import subprocess
import sys

import lightning as L
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split

from medkin import UserError, load_model
from medkin.commands import scoring
from medkin.commands.fit import fit
from medkin.training import Classifier, DataModule, DenCeptionClassifier

pytestmark = pytest.mark.filterwarnings("ignore")

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
WHOLE = {
    "depths": [1],
    "growth": 4,
    "descriptors": ["LBP", "GLCM"],
    "fusion": {"class_path": "GatedFusion", "init_args": {"select": True}},
    "classifier": "SVM",
    "flip": True,
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trainer(**options):
    return L.Trainer(**QUIET | {"max_epochs": 1} | options)


def tiny(**arguments):
    return DenCeptionClassifier([1], 4, **arguments)


def forest():
    return Classifier(descriptors=["LBP"], fusion="Standardise", classifier="Forest")


def noise(count, channels=1, seed=0):
    return torch.rand(count, channels, 16, 16, generator=torch.Generator().manual_seed(seed))


def fitted(*datasets, module=None, **options):
    module, data = module or tiny(), DataModule.from_datasets(*datasets, size=16, **options)
    trainer(limit_train_batches=2, enable_checkpointing=False).fit(module, data)
    return module.model, data


def stripes(folder, **options):
    return DataModule(root=str(folder), size=16, patient_pattern=r"(p\d+)_", **options)


# Datasets


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_tensors_of_any_channels(channels):
    images, module = noise(24, channels), tiny(descriptors=["LBP"])
    model, data = fitted(TensorDataset(images, torch.arange(24) % 2), module=module)
    assert model.classes == ["0", "1"]
    assert len(data.items("val")) and not len(data.items("test"))
    rows = [int(name.removeprefix("train/")) for name in data.items("val")["id"]]
    batch = data.inputs(model, "val")[np.arange(len(rows))]
    torch.testing.assert_close(batch["images"]["whole"] / 65535, images[rows], atol=1e-4, rtol=0)
    assert model.predict(images).shape == (24, 2)


def test_twelve_classes_keep_the_order_of_their_numbers():
    labels = torch.arange(60) % 12
    images = (labels.view(-1, 1, 1, 1) + noise(60) / 2) / 12
    module = Classifier(descriptors=["ColourMoments"], fusion="Standardise", classifier="Forest")
    model, _ = fitted(TensorDataset(images.expand(-1, 3, -1, -1), labels), module=module)
    assert model.classes == [str(n) for n in range(12)]
    assert (model.predict(images.expand(-1, 3, -1, -1)).argmax(1) == labels).float().mean() > 0.8


def test_an_image_folder_keeps_its_names_through_subsets(folder):
    from torchvision.datasets import ImageFolder

    whole = ImageFolder(folder)
    train, more, val, test = random_split(whole, [30, 10, 16, 16], torch.Generator().manual_seed(0))
    model, data = fitted(ConcatDataset([Subset(train, range(30)), more]), val, test, num_workers=1)
    assert model.classes == ["across", "down", "slant"]
    assert list(data.items("test")["label"]) == [whole.classes[whole.targets[i]] for i in test.indices]
    assert model.predict(whole[0][0]).shape == (1, 3)


def test_image_folders_that_number_their_classes_differently_are_refused(folder, make_folder, tmp_path):
    from torchvision.datasets import ImageFolder

    val = ImageFolder(make_folder(tmp_path / "val", {"across": 2, "slant": 2}, first=50))
    with pytest.raises(UserError, match="and another across, slant"):
        fitted(ImageFolder(folder), val)


def test_monai_dicts_keep_a_patient_in_one_split(monai):
    from monai.data import Dataset, MetaTensor

    samples = [{"image": MetaTensor(x), "label": "ab"[i // 2 % 2], "patient": i // 2} for i, x in enumerate(noise(40))]
    model, data = fitted(Dataset(samples), test_share=0.2)
    assert model.classes == ["a", "b"]
    assert (data.catalogue.items.groupby("patient")["split"].nunique() == 1).all()
    assert data.catalogue.items["patient"].nunique() == 20


def test_leaks_between_the_given_splits_are_left_out_and_told(capsys):
    samples = [{"image": x.numpy(), "label": i % 2, "patient": f"p{i}"} for i, x in enumerate(noise(30))]
    samples[0]["patient"], samples[1]["image"] = "p20", samples[29]["image"]
    _, data = fitted(samples[:20], samples[20:25], samples[25:])
    assert list(data.items("excluded")["id"]) == ["train/0", "train/1"]
    assert (
        "Left out of training, as their picture or patient is also in val or test: 2 items" in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("values", "task"), [(torch.linspace(50, 60, 24)[:, None], {}), (torch.arange(50, 74), {"task": "regression"})]
)
def test_numbers_are_regressed(values, task):
    model, _ = fitted(TensorDataset(noise(24), values), module=tiny(loss="MSELoss"), **task)
    assert (model.predict(noise(3)) - 58).abs().max() < 15


def test_a_loss_that_gives_no_gradient_is_refused():
    with pytest.raises(UserError, match="no gradient"):
        fitted(TensorDataset(noise(24), torch.linspace(50, 60, 24)), module=tiny(loss="CrossEntropyLoss"))


@pytest.mark.parametrize("pos_weight", [[2, 3, 4], 2.5])
def test_several_labels_with_unknowns_under_a_weighted_loss(pos_weight):
    labels = (noise(40, seed=1)[:, 0, 0, :3] > 0.5).float()
    labels[::3, 1] = torch.nan
    dataset = TensorDataset(noise(40), labels)
    dataset.classes = ["oedema", "cyst", "atrophy"]
    module = tiny(loss={"class_path": "BCEWithLogitsLoss", "init_args": {"pos_weight": pos_weight}}, contrastive=0)
    model, data = fitted(dataset, module=module)
    assert model.classes == dataset.classes
    torch.testing.assert_close(model.task.encode(data.catalogue.items), labels, equal_nan=True)
    embeddings = model.embed(noise(40))
    each = F.binary_cross_entropy_with_logits(
        model.logits(embeddings), labels, reduction="none", pos_weight=torch.tensor(pos_weight)
    )
    torch.testing.assert_close(module.loss(embeddings, labels), each.nan_to_num().mean())


def test_one_hot_labels_are_one_class():
    data = DataModule.from_datasets(TensorDataset(noise(12), torch.eye(3).repeat(4, 1)), size=16)
    assert (data.task.kind, data.task.classes) == ("classification", ("0", "1", "2"))


@pytest.mark.parametrize(
    ("dataset", "options", "cause"),
    [
        (TensorDataset(noise(4) - 1, torch.arange(4)), {}, "leave normalising"),
        (TensorDataset(noise(4)), {}, r"must give \(image, label\)"),
        (TensorDataset(noise(4), torch.arange(4) - 1), {}, "the class -1"),
        (TensorDataset(noise(4), torch.full((4, 2), 0.5)), {}, "1, 0, or NaN"),
        (TensorDataset(noise(4), noise(4)), {}, "1, 0, or NaN"),
        (TensorDataset(noise(4), torch.ones(4, 2)), {"task": "regression"}, "cannot be regression"),
        (list(zip(noise(2), ["a", 1], strict=True)), {}, "all numbers"),
        (list(zip(noise(2), "ab", strict=True)), {"task": "regression"}, "cannot be regression"),
        (DataLoader(TensorDataset(noise(4), torch.arange(4))), {}, "is a DataLoader"),
        ([], {}, "empty"),
        ([], {"root": "scans"}, "`root` cannot take effect"),
    ],
)
def test_a_dataset_that_cannot_be_read_is_refused(dataset, options, cause):
    with pytest.raises(UserError, match=cause):
        fitted(dataset, **options)


def test_a_data_loader_gets_a_pointer():
    with pytest.raises(UserError, match="from_datasets"):
        trainer().fit(tiny(), DataLoader(TensorDataset(noise(4), torch.arange(4))))


# A plain Trainer


def test_a_plain_trainer_gives_the_model_that_fit_gives(folder):
    L.seed_everything(0)
    module, plain, data = DenCeptionClassifier(**WHOLE), trainer(), stripes(folder)
    plain.fit(module, data)
    plain.save_checkpoint("saved.ckpt")
    assert module.model.finished and module.model.averages_mirror and len(module.selection) == 4

    options = {f"model.{name}": value for name, value in WHOLE.items()} | {"model": "DenCeptionClassifier"}
    options |= {"data.root": folder, "data.size": 16, "data.patient_pattern": r"(p\d+)_"}
    run = fit(None, options | {"trainer.max_epochs": 1, "trainer.accelerator": "cpu", "trainer.precision": "32-true"})
    expected = module.model.predict(folder / "down")
    for path in (plain.checkpoint_callback.best_model_path, "saved.ckpt", run / "best.ckpt"):
        for model in (load_model(path, device="cpu"), DenCeptionClassifier.load_from_checkpoint(path).model):
            assert model.finished
            torch.testing.assert_close(model.predict(folder / "down"), expected)

    scores = scoring.test(run / "best.ckpt")
    (own,) = plain.test(module, data, verbose=False)
    for name in ("auroc", "precision@10", "map", "auroc_low"):
        assert own[f"test/{name}"] == pytest.approx(scores[name], abs=1e-6)
    (validated,) = plain.validate(module, data, ckpt_path="best", verbose=False)
    assert validated["val/selection"] == pytest.approx(max(module.selection.values()))


class Weights(L.Callback):
    """Keeps the head's weights at the end of each epoch, and logs a score by which the first is the best."""

    def __init__(self):
        self.epochs = []

    def on_train_epoch_end(self, trainer, module):
        self.epochs.append(module.model.head.weight.detach().clone())
        module.log("lateness", float(trainer.current_epoch))


@pytest.mark.parametrize(
    ("savers", "epoch"),
    [
        ([{"monitor": "lateness"}], 0),
        ([{"filename": "latest"}, {"monitor": "lateness"}], 0),
        ([{"every_n_epochs": 2}], 2),
        ([], 2),
    ],
)
def test_the_finished_epoch_is_the_monitored_best_or_else_the_last(savers, epoch, folder):
    module, weights, savers = tiny(classifier="Forest"), Weights(), [ModelCheckpoint(**one) for one in savers]
    options = {"max_epochs": 3, "limit_train_batches": 2, "enable_checkpointing": bool(savers)}
    trainer(callbacks=[weights, *savers], **options).fit(module, stripes(folder))
    assert module.model.finished
    assert module.model.head.weight.equal(weights.epochs[epoch])
    if savers:
        best = load_model(savers[-1].best_model_path, device="cpu")
        assert best.predict(folder / "down").equal(module.model.predict(folder / "down"))


def test_a_model_with_nothing_to_train_is_finished_and_saved(folder):
    module, plain, data = forest(), trainer(), stripes(folder)
    plain.fit(module, data)
    plain.save_checkpoint("saved.ckpt")
    run = fit("vesselness_forest.yaml", {"data.root": folder, "data.size": 16, "model.descriptors": "LBP"})
    for path in (plain.checkpoint_callback.best_model_path, "saved.ckpt"):
        assert load_model(path, device="cpu").predict(folder / "down").equal(module.model.predict(folder / "down"))
    assert scoring.test(plain.checkpoint_callback.best_model_path)["items"] == len(data.items("test"))
    assert Classifier.load_from_checkpoint(run / "best.ckpt").model.finished
    assert trainer().validate(forest(), data, verbose=False)[0]["val/accuracy"] > 0.5


def test_a_fast_dev_run_finishes_and_writes_nothing(folder, tmp_path):
    trainer(fast_dev_run=True).fit(module := tiny(classifier="SVM"), stripes(folder))
    assert module.model.predict(folder / "down").shape == (24, 3)
    assert not list(tmp_path.iterdir())


def test_a_second_fit_goes_on_from_the_first(folder):
    module, data = DenCeptionClassifier(**WHOLE), stripes(folder)
    trainer().fit(module, data)
    first, splits = module.model.embed(folder / "down"), data.catalogue.items["split"].copy()
    (second := trainer(default_root_dir="second")).fit(module, data)
    assert module.model.finished and module.model.averages_mirror
    assert not module.model.embed(folder / "down").equal(first)
    assert data.catalogue.items["split"].equals(splits)
    assert scoring.test(second.checkpoint_callback.best_model_path)["items"] == len(data.items("test"))


@pytest.mark.parametrize("reloaded", [False, True])
def test_what_a_model_has_trained_on_is_not_held_out_of_a_later_fit(reloaded, folder):
    module, first, before, after = (
        tiny(),
        trainer(),
        stripes(folder, val_share=0.3),
        stripes(folder, val_share=0.3, test_share=0.4),
    )
    first.fit(module, before)
    if reloaded:
        module = DenCeptionClassifier.load_from_checkpoint(first.checkpoint_callback.best_model_path)
    trainer().fit(module, after)
    held_out = {*after.items("val")["patient"], *after.items("test")["patient"]}
    assert len(after.items("excluded"))
    assert not held_out & set(before.items("train")["patient"])


def test_resuming_on_another_split_warns(folder, capsys):
    (first := trainer()).fit(tiny(), stripes(folder))
    for seed in (0, 1):
        data, path = stripes(folder, split_seed=seed), first.checkpoint_callback.best_model_path
        trainer(max_epochs=2, enable_checkpointing=False).fit(tiny(), data, ckpt_path=path)
        assert ("trained on another split" in capsys.readouterr().out) == bool(seed)


def test_a_later_fit_on_other_classes_is_refused(folder):
    module = tiny()
    trainer().fit(module, stripes(folder, classes=["across", "down"]))
    with pytest.raises(UserError, match=r"no class slant.*`weights`"):
        trainer().fit(module, stripes(folder))


TWO_PROCESSES = """
import sys, lightning as L, torch
from medkin.training import DataModule, DenCeptionClassifier

module, data = DenCeptionClassifier(**{whole}), DataModule(root=sys.argv[1], size=16)
trainer = L.Trainer(max_epochs=1, devices=2, strategy="ddp", **{quiet})
trainer.fit(module, data)
trainer.save_checkpoint("saved.ckpt")
rows = [row for batch in trainer.train_dataloader.sampler for row in batch.tolist()]
scores = trainer.test(module, data, verbose=False)[0]
torch.save([module.model.predict(sys.argv[1] + "/down"), rows, scores], f"{{trainer.global_rank}}.pt")
"""


def test_two_processes_finish_one_model(folder, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES.format(whole=WHOLE, quiet=QUIET))
    done = subprocess.run([sys.executable, "script.py", folder], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    (first, rows, scores), (second, other_rows, _) = (torch.load(f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second)
    # The processes share out one shuffle, whose last batches are filled up with repeats.
    assert {*rows, *other_rows} == set(range(max(rows + other_rows) + 1))
    (best,) = tmp_path.glob("checkpoints/*.ckpt")
    for path in (best, "saved.ckpt"):
        torch.testing.assert_close(load_model(path, device="cpu").predict(folder / "down"), first)
    assert scores["test/auroc"] == pytest.approx(scoring.test(best)["auroc"], abs=1e-6)
