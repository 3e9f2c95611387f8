"""Appending to an index: corrections, other writers, readers, and files that have been meddled with."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from pictures import save
from PIL import Image

from medkin import Index, UserError
from medkin.commands import export_rows
from medkin.commands.export import export
from medkin.data import membership
from medkin.index import stored

CONFIG = "rdbsm_colour_texture.yaml"


@pytest.fixture
def root(make_folder, tmp_path):
    return make_folder(tmp_path / "data", {"a": 8, "b": 8})


@pytest.fixture
def first_export(root, tmp_path):
    def make(**options):
        own = {"data.root": root, "data.size": 32} | {name.replace("__", "."): value for name, value in options.items()}
        return export(tmp_path / "index", config=CONFIG, options=own).folder

    return make


def test_a_file_moved_to_another_class_keeps_its_one_row(root, first_export, monkeypatch):
    folder = first_export()
    before = np.load(folder / "embeddings.npy")
    moved = (root / "a/p0000_1.png").rename(root / "b/moved.png")
    monkeypatch.setattr(export_rows, "embed_into", None)
    index = export(folder, append=True)
    assert index.items.loc[1, ["id", "label", "path"]].tolist() == ["b/moved.png", "b", str(moved)]
    np.testing.assert_array_equal(index.embeddings, before)


def test_a_file_that_is_moved_and_saved_as_jpeg_is_indexed_once(root, first_export):
    folder = first_export()
    for name, other in (("a/p0000_0.png", "b/moved.jpg"), ("a/p0000_1.png", "a/beside.jpg")):
        save(Image.open(root / name), root / other)
    (root / "a/p0000_0.png").unlink()
    ids = export(folder, append=True).items["id"]
    assert sorted(ids) == sorted(path.relative_to(root).as_posix() for path in root.glob("*/*"))


def test_files_that_swap_classes_and_a_copy_each_get_their_own_row(root, first_export):
    for name in "ab":
        next((root / name).iterdir()).rename(root / name / "x.png")
    folder = first_export()
    for old, new in (("a/x.png", "x.png"), ("b/x.png", "a/x.png"), ("x.png", "b/x.png")):
        (root / old).rename(root / new)
    shutil.copy(root / "a/x.png", root / "a/y.png")
    items = export(folder, append=True).items
    assert sorted(items["id"]) == sorted(path.relative_to(root).as_posix() for path in root.glob("*/*"))
    assert list(items["label"]) == list(items["id"].str[0])
    assert Index.open(folder).search(root / "b/x.png", k=1)["id"].item() == "b/x.png"


def test_a_corrected_table_corrects_labels_and_patients_and_folders_do_not(root, first_export, tmp_path):
    names = sorted(path.name for path in root.glob("*/*"))
    table = pd.DataFrame({"file": names, "label": ["ill", "well"] * 8, "patient": [name[:5] for name in names]})
    table.to_csv(tmp_path / "t.csv", index=False)
    folder = first_export(data__table=tmp_path / "t.csv")
    table.loc[0, "label"], table.loc[1, "label"], table.loc[2, "patient"] = "well", None, "someone"
    table.to_csv(tmp_path / "t.csv", index=False)
    for options in ({}, {"data.root": root.rename(tmp_path / "x").rename(root), "data.table": []}):
        items = export(folder, options=options, append=True).items
        assert (
            items[["label", "patient"]].fillna("").to_numpy().tolist()
            == table.iloc[:, 1:].fillna("").to_numpy().tolist()
        )


def test_a_table_of_a_few_items_leaves_the_others_labels(root, first_export, tmp_path):
    folder = first_export()
    (tmp_path / "t.csv").write_text("file,label\np0000_0.png,b\n")
    items = export(folder, options={"data.table": tmp_path / "t.csv"}, append=True).items
    assert "".join(items["label"]) == "b" + "a" * 7 + "b" * 8


def test_appending_from_a_folder_above_or_below_changes_nothing(root, first_export, make_folder, tmp_path):
    folder = first_export()
    before = Index.open(folder).items
    pd.testing.assert_frame_equal(export(folder, options={"data.root": root / "a"}, append=True).items, before)
    make_folder(tmp_path / "more", {"c": 2}, first=50)
    items = export(folder, options={"data.root": tmp_path}, append=True).items
    pd.testing.assert_frame_equal(items[:16], before)


def test_a_moved_data_folder_moves_the_paths(root, first_export, tmp_path):
    folder = first_export()
    items = export(folder, options={"data.root": root.rename(tmp_path / "moved")}, append=True).items
    assert list(items["path"]) == [str(tmp_path / "moved" / name) for name in items["id"]]


def test_a_volume_that_is_replaced_by_a_shorter_one_leaves_no_old_slices(root, first_export, capsys):
    def write(slices):
        values = np.random.default_rng(slices).uniform(1, 9, (12, 12, slices)).astype("f4")
        nibabel.save(nibabel.Nifti1Image(values, np.diag([-1, -1, 1, 1])), root / "a/volume.nii")

    write(6)
    folder = first_export()
    write(3)
    for _ in range(2):
        assert export(folder, append=True).items["case"].value_counts()["a/volume.nii"] == 3
    assert "cannot tell" not in capsys.readouterr().out


def test_a_corrected_mask_is_embedded_again(root, first_export):
    mask = np.zeros((40, 48), "u1")
    mask[:20] = 1
    for path in list(root.glob("*/*")):
        save(mask, path.with_stem(path.stem + "_mask"))
    folder = first_export(data__mask_pattern="{stem}_mask.png", model__descriptors="RegionShape")
    save(mask * (np.arange(48) < 9).astype("u1"), root / "a/p0000_0_mask.png")
    index = export(folder, append=True)
    assert (len(index), index.items["id"][0]) == (16, "a/p0000_0.png")
    assert (len(np.unique(index.embeddings, axis=0)), len(np.unique(index.embeddings[1:], axis=0))) == (2, 1)


def test_appends_at_once_to_a_new_folder_with_their_own_caches_keep_every_item(make_folder, spawn, finish, tmp_path):
    jobs = []
    for n in range(3):
        root = make_folder(tmp_path / f"data{n}", {"a": 4, "b": 4}, first=10 * n)
        options = {"config": CONFIG, "data.size": 32, "data.root": root, "data.cache_dir": tmp_path / f"cache{n}"}
        jobs.append(spawn("export", "--output", "index", "--append", options=options))
    assert [finish(job).code for job in jobs] == [0] * 3
    assert len(Index.open(tmp_path / "index")) == 24


def test_an_index_opens_whole_whenever_a_writer_moves_its_files(root, first_export, make_folder, monkeypatch):
    """A whole append happens between a reader's opening of one file and the next."""
    folder, load, appended = first_export(), np.load, []

    def interrupted(*arguments, **options):
        if not appended:
            appended.append(make_folder(root, {"a": 3}, first=8))
            export(folder, append=True)
        return load(*arguments, **options)

    monkeypatch.setattr(np, "load", interrupted)
    assert len(Index.open(folder)) == 19


def test_readers_never_fail_during_appends(root, first_export, make_folder):
    folder, sizes = first_export(), set()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [export(folder, append=make_folder(root, {"a": 1}, 8 + n)) for n in range(5)])
        while not writer.done():
            sizes.add(len(Index.open(folder)))
        writer.result()
    assert len(sizes) > 1


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_no_file_is_mapped_when_it_is_renamed(root, make_folder, tmp_path, monkeypatch):
    folder, mapped = tmp_path / "index", []

    def watched(move):
        def patched(path, target):
            if folder in path.parents:
                mapped.append(str(folder) in Path("/proc/self/maps").read_text())
            return move(path, target)

        return patched

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    for append in (False, True, False):
        make_folder(root, {"a": 1}, first=8 + len(mapped))
        export(folder, config=CONFIG, options={"data.root": root, "data.size": 32}, append=append)
    assert len(mapped) > 12
    assert not any(mapped)


@pytest.mark.parametrize("link", [".pending", ".partial", ".lock"])
def test_a_link_in_an_index_is_never_followed(link, root, first_export, make_folder, tmp_path):
    folder, own = first_export(), tmp_path / "own"
    own.mkdir()
    for name in ("thesis.txt", "index.json"):
        (own / name).write_text("mine")
    (folder / link).symlink_to(own / "thesis.txt" if link == ".lock" else own)
    assert len(Index.open(folder)) == 16
    make_folder(root, {"a": 1}, first=8)
    assert len(export(folder, append=True)) == 17
    assert {path.name: path.read_text() for path in own.iterdir()} == {"thesis.txt": "mine", "index.json": "mine"}


@pytest.mark.parametrize("name", ["model.ckpt", "embeddings.npy", "items.parquet"])
def test_a_file_from_another_index_is_refused(name, root, first_export, make_folder, tmp_path):
    folder, options = first_export(), {"data.root": make_folder(tmp_path / "x", {"a": 8, "b": 8}, 30), "data.size": 40}
    shutil.copy(export(tmp_path / "other", config=CONFIG, options=options).folder / name, folder)
    for use in (lambda: Index.open(folder).search(root / "a"), lambda: export(folder, append=True)):
        with pytest.raises(UserError, match=name):
            use()


def test_a_search_and_a_small_append_do_no_work_for_each_indexed_row(root, first_export, make_folder, monkeypatch):
    folder, isin = first_export(data__root=make_folder(root, {"a": 60, "b": 60})), pd.Series.isin
    hashed = []
    monkeypatch.setattr(pd.Series, "isin", lambda self, values: hashed.append(len(values)) or isin(self, values))
    monkeypatch.setattr(stored, "neighbour_scores", None)
    index = export(folder, options={"data.root": make_folder(root.with_name("new"), {"a": 2}, 200)}, append=True)
    assert index.search(root / "a/p0000_0.png")["is_query"][0]
    assert max(hashed) < 20


def test_among_agrees_with_sets_whichever_side_is_longer():
    random = np.random.default_rng(0)
    for sizes in [(0, 5), (5, 0), (5, 50), (50, 5)]:
        one, other = (pd.Series(random.choice([*"abcdefgh", None], size), dtype=object) for size in sizes)
        assert list(membership.among(one, other)) == [text is not None and text in set(other) for text in one]


@pytest.mark.parametrize("later", [[0, 1, 2, 3, 4, 5], [0, 1, 3], [1, 3, 4, 5, 2], [4, 5, 3, 1, 0]], ids=str)
@pytest.mark.parametrize("other_root", [False, True])
def test_a_volume_that_gains_loses_or_shifts_slices_has_just_its_own(later, other_root, root, first_export):
    values = np.random.default_rng(0).integers(256, size=(12, 12, 6), dtype="u1")
    values[:2, :2] = [[[0]], [[255]]]  # Any choice of slices then has the same greys.

    def write(slices):
        nibabel.save(nibabel.Nifti1Image(values[..., slices], np.diag([-1, -1, 1, 1])), root / "a/volume.nii")

    write([0, 1, 3, 4, 5])
    folder = first_export()
    write(later)
    for _ in range(2):
        index = export(folder, options={"data.root": root / "a"} if other_root else {}, append=True)
        own = index.items[index.items["slice"].notna()].sort_values("slice")
        assert own["id"].tolist() == [f"a/volume.nii/{n}" for n in range(len(later))]
        assert own["patient"].nunique() == 1
        np.testing.assert_allclose(
            index.embeddings[own.index], index.checkpoint.model.embed(root / "a/volume.nii"), 1e-4, 1e-5
        )
