"""The files of an index, through any run of changes and any kill."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from medkin import Index, UserError
from medkin.commands.export import export
from medkin.commands.remove import remove
from medkin.index import writing

RANDOM = np.random.default_rng(0)


def contents(index):
    return index.items["id"].tolist(), index.items["age"].tolist(), index.embeddings.tolist()


def plain_contents(folder):
    items = pd.read_parquet(folder / "items.parquet")
    return items["id"].tolist(), items["age"].tolist(), np.load(folder / "embeddings.npy").tolist()


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(2))
def test_any_run_of_changes_gives_what_a_dict_would(seed, imported, small_parts, tmp_path):
    random, truth, earlier, removed = np.random.default_rng(seed), {}, None, []
    for step in range(14):
        if truth and step % 4 == 3:
            gone = random.choice(list(truth), min(len(truth), random.integers(1, 12)), replace=False).tolist()
            index = remove(tmp_path / "index", id=gone)
            truth = {name: row for name, row in truth.items() if name not in gone}
            removed += gone
        else:
            names = [f"v{n}" for n in random.choice(60, random.integers(1, 14), replace=False)]
            for name in names:
                keeps = name in truth and random.random() < 0.5
                truth[name] = int(random.integers(3)), truth[name][1] if keeps else random.random(5, "f4").tolist()
            ages, vectors = zip(*map(truth.get, names), strict=True)
            index = imported(np.array(vectors), {"id": names, "age": ages}, append=True)
            truth = {name: row for name, row in truth.items() if name not in removed}
        expected = list(truth), [age for age, _ in truth.values()], [vector for _, vector in truth.values()]
        assert contents(index) == plain_contents(index.folder) == expected
        rows = random.integers(len(truth), size=9) if truth else []
        assert index.table.take(rows)["id"].tolist() == [expected[0][row] for row in rows]
        if earlier:  # An index that was open meanwhile still has its own rows.
            assert not earlier[0].is_current() or earlier[1] == expected[0]
            assert earlier[0].table.frame(["id"])["id"].tolist() == earlier[1]
        earlier = index, expected[0]
    assert (index.folder / "items.parquet").is_dir()


def snapshots_during(change, folder):
    """The folder as a kill would leave it, before each line that the writing modules run."""
    seen = []

    def trace(frame, event, _):
        if Path(frame.f_code.co_filename).name not in ("files.py", "writing.py", "embeddings.py", "atomic.py"):
            return None
        if not seen or files_in(folder) != seen[-1]:
            seen.append(files_in(folder))
        return trace

    sys.settrace(trace)
    try:
        change()
    finally:
        sys.settrace(None)
    return seen


CHANGES = {
    "append": lambda make, _: make(RANDOM.random((12, 4)), {"id": range(12), "age": 1}, append=True),
    "correct": lambda make, _: make(RANDOM.random((3, 4)), {"id": ["v1", "v4", "new"], "age": 2}, append=True),
    "remove": lambda _, folder: remove(folder, id=["v0", "v4"]),
    "overwrite": lambda make, _: make(RANDOM.random((10, 2)), {"id": range(10), "age": 3}, overwrite=True),
    "shrink": lambda make, _: make(RANDOM.random((2, 2)), {"id": range(2), "age": 3}, overwrite=True),
}


@pytest.mark.parametrize(("change", "count"), [*((name, 26) for name in CHANGES), ("append", 6), ("remove", 6)])
def test_a_kill_at_any_line_leaves_the_old_index_or_the_new(change, count, imported, small_parts, tmp_path):
    old = contents(imported(RANDOM.random((count, 4)), {"age": range(count)}))
    folder, states = tmp_path / "index", []
    snapshots = snapshots_during(lambda: CHANGES[change](imported, folder), folder)
    new = contents(Index.open(folder))
    for files in snapshots:
        shutil.rmtree(folder)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        states.append([old, new].index(found := contents(Index.open(folder))))
        with pytest.raises(UserError, match="no item"):  # Any writer tidies the folder.
            remove(folder, id="nobody")
        assert plain_contents(folder) == found
        assert sorted(path.name for path in folder.iterdir()) == ["embeddings.npy", "index.json", "items.parquet"]
    assert states == sorted(states)
    assert min(states.count(0), states.count(1)) >= 3


def test_an_append_and_a_correction_write_only_what_changed(imported, small_parts, tmp_path):
    vectors, folder = RANDOM.random((45, 4)), tmp_path / "index"
    imported(vectors[:43], {"age": range(43)})

    def inodes():
        return {path.name: path.stat().st_ino for path in folder.rglob("*.*")}

    before = inodes()
    imported(vectors, {"age": [*range(9), 99, *range(10, 45)]}, append=True)
    rewritten = {name for name, inode in inodes().items() if before[name] != inode}
    assert rewritten == {"index.json", "part-000001.parquet", "part-000005.parquet"}


@pytest.mark.parametrize("most_patched", [0, 100])
def test_an_append_leaves_a_backup_of_hard_links_as_it_was(most_patched, imported, small_parts, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_PATCHED", most_patched)
    old = contents(imported(RANDOM.random((12, 4)), {"age": range(12)}))
    shutil.copytree(tmp_path / "index", tmp_path / "backup", copy_function=lambda a, b: Path(b).hardlink_to(a))
    vectors = RANDOM.random((14, 4), "f4")
    assert imported(vectors, {"age": range(14)}, append=True).embeddings.tolist() == vectors.tolist()
    assert plain_contents(tmp_path / "backup") == old


@pytest.mark.parametrize("name", ["embeddings.npy", "items.parquet"])
def test_a_change_never_writes_through_a_link(name, imported, small_parts, tmp_path):
    folder = imported(RANDOM.random((20, 4)), {"age": range(20)}).folder
    (tmp_path / "elsewhere").mkdir()
    (folder / name).symlink_to((folder / name).rename(tmp_path / "elsewhere" / name))
    before = files_in(tmp_path / "elsewhere")
    assert len(imported(RANDOM.random((1, 4)), {"id": ["new"]}, append=True)) == 21
    assert files_in(tmp_path / "elsewhere") == before


def test_a_new_column_or_type_reaches_readers_that_look_at_the_first_part_alone(imported, small_parts):
    vectors = RANDOM.random((23, 4))
    imported(vectors[:20], {"age": range(20), "size": range(20)})
    imported(vectors[20:22], {"id": ["a", "b"], "Age": [">90", "7"], "size": [1.5, None], "site": "X"}, append=True)
    index = imported(vectors[22:], {"id": ["c"], "age": 8, "size": "NA"}, append=True)
    items = pd.read_parquet(index.folder / "items.parquet")
    assert index.columns == ["age", "size", "site"]
    assert items["age"][19:].tolist() == ["19", ">90", "7", "8"]
    assert items["size"][19:].fillna(-1).tolist() == [19, 1.5, -1, -1]
    assert items["site"][19:].fillna("").tolist() == ["", "X", "X", ""]


def test_a_lost_part_is_refused(imported, small_parts):
    folder = imported(RANDOM.random((20, 4))).folder
    (folder / "items.parquet/part-000001.parquet").unlink()
    with pytest.raises(UserError, match="damaged"):
        Index.open(folder)


@pytest.mark.parametrize("stored", sorted(Path(__file__).parents[1].glob("stored/*/colour_nmi")), ids=str)
def test_a_released_index_takes_an_append_and_a_removal(stored, make_folder, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "index")
    items, vectors = pd.read_parquet(folder / "items.parquet"), np.load(folder / "embeddings.npy")
    new = make_folder(tmp_path / "new", {"across": 2}, first=50)
    assert len(export(folder, options={"data.root": new}, append=True)) == len(items) + 2
    index = remove(folder, id=items["id"][0])
    pd.testing.assert_frame_equal(index.items[list(items)][:-2], items[1:].reset_index(drop=True), check_dtype=False)
    np.testing.assert_array_equal(index.embeddings[:-2], vectors[1:])
    assert index.checkpoint.format_1 is None  # Its record had a digest of each patient.
    assert index.search(stored.with_name("stripes") / "down/p10.png", k=1)["id"].item() == "down/p10.png"
