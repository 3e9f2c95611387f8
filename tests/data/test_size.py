"""The size that follows the data, and who overrules it."""

import lightning as L
import nibabel
import numpy as np
import pytest
import torch
import yaml
from pictures import cloud, save
from torch.utils.data import TensorDataset

from medkin import UserError, load_model
from medkin.commands.check import check
from medkin.commands.crossval import crossval
from medkin.commands.fit import fit
from medkin.commands.restore import restore
from medkin.data.cache import content, prepare, size
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.training import DataModule, DenCeptionClassifier

pytestmark = pytest.mark.filterwarnings("ignore")

NOTE = "The pictures are small, so the size is 96 pixels, not 224. --data.size chooses another."
TINY = {"model": "DenCeptionClassifier", "model.depths": [1], "model.growth": 4}
TINY |= {"trainer.max_epochs": 1, "trainer.accelerator": "cpu"}


def pictures(root, sides, first=0):
    for n, side in enumerate(sides, first):
        save(cloud(n, side), root / "ab"[n % 2] / f"{n:03}.png")
    return root


def read(root, **options):
    return read_catalogue(DataOptions(root=str(root), **options))


def size_of(run):
    """As the checkpoint and the run's config agree on it."""
    kept = load_model(run / "best.ckpt", device="cpu").recipe.options.size
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["size"] == kept
    return kept


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("small"), [28] * 20)


@pytest.fixture(scope="module")
def smaller(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("smaller"), [16] * 20, first=100)


@pytest.fixture(scope="module")
def first(small, tmp_path_factory):
    return fit(None, TINY | {"data.root": small, "trainer.default_root_dir": tmp_path_factory.mktemp("first")})


def test_the_rule():
    expected = {1: 64, 21: 64, 22: 96, 28: 96, 32: 96, 33: 128, 64: 192, 65: 224, 75: 224, 3000: 224}
    assert {side: size.size_for(side) for side in expected} == expected


def test_only_a_small_size_that_the_data_settles_is_noted(small, tmp_path):
    large = pictures(tmp_path / "large", [80] * 2)
    found = [read(small), read(small, size=96), read(small, size=224), read(large)]
    assert [one.options.size for one in found] == [96, 96, 224, 224]
    assert [[note for note in one.notes if "--data.size" in note] for one in found] == [[NOTE], [], [], []]


def test_the_longer_side_counts_and_a_broken_file_does_not(tmp_path):
    save(cloud(0, 40).crop((0, 0, 10, 40)), tmp_path / "scans" / "tall.png")
    (tmp_path / "scans" / "broken.png").write_bytes(b"\x89PNG and no more")
    assert read(tmp_path / "scans", skip_unreadable=True).options.size == 128


def test_thumbnails_do_not_shrink_a_run(tmp_path):
    assert read(pictures(tmp_path / "scans", [16] * 15 + [80] * 15)).options.size == 224


def test_names_and_order_do_not_choose_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(size, "SAMPLE", 1)
    random, sizes = np.random.default_rng(0), set()
    for turn in range(4):
        for name, side in enumerate(random.permutation([16, 28, 40, 50, 60, 80])):
            save(cloud(0, side), tmp_path / f"scans{turn}" / f"{name}.png")
        sizes.add(read(tmp_path / f"scans{turn}", cache_dir=f"cache{turn}").options.size)
    assert len(sizes) == 1


def test_one_large_picture_ends_the_sample(tmp_path, monkeypatch):
    decoded, decode = [], size.decode
    monkeypatch.setattr(size, "decode", lambda *given: decoded.append(given) or decode(*given))
    read(pictures(tmp_path / "scans", [70] * 6))
    assert len(decoded) == 1


def test_an_archive_and_a_volume_are_measured_by_their_pictures(tmp_path):
    random = np.random.default_rng(0)
    np.savez_compressed("set.npz", train_images=random.integers(256, size=(20, 28, 28), dtype="u1"))
    assert read(tmp_path / "set.npz").options.size == 96
    (tmp_path / "scans").mkdir()
    volume = nibabel.Nifti1Image(random.integers(1, 256, (28, 28, 70), "u1"), np.eye(4))
    nibabel.save(volume, tmp_path / "scans" / "head.nii")
    assert [read(tmp_path / "scans", plane=plane).options.size for plane in ("axial", "coronal")] == [96, 224]


def test_a_dataset_settles_it_too():
    data = DataModule.from_datasets(TensorDataset(torch.rand(140, 1, 12, 28), torch.arange(140) % 2))
    assert NOTE in data.catalogue.notes
    assert data.options.size == 96


def test_after_a_check_nothing_is_decoded_again(small, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(content, "SETTLED_SECONDS", 0)
    options = {"data.root": small, "data.cache_dir": tmp_path / "cache"}
    check(options, sheet="sheet.png")
    for module in (size, prepare):
        monkeypatch.delattr(module, "decode")
    check(options)
    assert size_of(fit(None, TINY | options)) == 96
    assert capsys.readouterr().out.count(NOTE) == 3


@pytest.mark.parametrize("options", [{}, {"data.size": None}])
def test_a_checkpoint_keeps_its_size(first, smaller, options, tmp_path, capsys):
    (config := tmp_path / "open.yaml").write_text("data: {size: null}")
    assert restore(first / "best.ckpt", config, options | {"data.root": smaller}, ()).settings.options.size == 96
    assert not capsys.readouterr().out


def test_a_loaded_module_keeps_its_size_and_the_data_its_splits(first, smaller):
    module = DenCeptionClassifier.load_from_checkpoint(first / "best.ckpt")
    trainer = L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    fresh, already_read = DataModule(root=str(smaller)), DataModule(root=str(smaller))
    splits = already_read.catalogue.items["split"]
    assert already_read.options.size == 64
    assert trainer.test(module, fresh)[0] == pytest.approx(trainer.test(module, already_read)[0], nan_ok=True)
    assert fresh.options.size == already_read.options.size == 96
    assert list(already_read.catalogue.items["split"]) == list(splits)
    with pytest.raises(UserError, match=r"fitted with --data\.size 96"):
        trainer.test(module, DataModule(root=str(smaller), size=64))


@pytest.mark.parametrize(("given", "expected"), [(None, 96), (16, 16)])
def test_a_warm_start_takes_the_earlier_size_unless_one_is_given(first, smaller, given, expected, tmp_path):
    options = {"data.root": smaller, "data.size": given, "data.cache_dir": tmp_path / "cache"}
    assert size_of(fit(None, TINY | options | {"model.weights": first / "best.ckpt"})) == expected
    assert len(list(tmp_path.glob("cache/images-*"))) == 1


@pytest.mark.parametrize(("warm", "expected"), [(False, 64), (True, 96)])
def test_crossval_settles_it_as_fit_does(first, smaller, warm, expected, tmp_path):
    (config := tmp_path / "empty.yaml").write_text("seed_everything: 0")
    options = TINY | {"data.root": smaller, "model.weights": first / "best.ckpt" if warm else None}
    crossval(config, "folds", options, folds=2, ablate=False)
    assert size_of(tmp_path / "folds" / "model" / "fold_1") == expected
