"""Removing a patient from an index, its model and the cache."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from medkin import Index, UserError
from medkin.commands.export import export
from medkin.commands.remove import remove
from medkin.data.cache import filling
from medkin.data.cache.forgetting import forget
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.store import Store, read_rows
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.index.tombstones import were_removed
from medkin.user import make_key

CONFIG, PATTERN = "rdbsm_colour_texture.yaml", r"(p\d+)_"


@pytest.fixture
def options(make_folder, tmp_path):
    root = make_folder(tmp_path / "data", {"a": 8, "b": 8})
    names = sorted(path.name for path in root.glob("*/*"))
    pd.DataFrame({"file": names, "name": [f"Person {name[:5]}" for name in names]}).to_csv(tmp_path / "t.csv")
    data = {"root": root, "table": tmp_path / "t.csv", "size": 32, "cache_dir": tmp_path / "cache"}
    return {f"data.{name}": value for name, value in (data | {"patient_pattern": PATTERN}).items()}


def everything_in(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def prepared(options, size, patient):
    data = DataOptions(str(options["data.root"]), size=size, cache_dir=str(options["data.cache_dir"]))
    items = read_catalogue(data).items
    rows = np.flatnonzero(items["id"].str.contains(patient))
    return [picture.numpy().tobytes() for picture in Pictures(items, size, items["channels"][0]).images(rows)]


def test_nothing_of_the_patient_is_left_and_all_of_the_others(options, tmp_path, monkeypatch):
    index, cache = export(tmp_path / "index", config=CONFIG, options=options), options["data.cache_dir"]
    items, before = index.items, index.embeddings.numpy().copy()
    patient = items["patient"][items["split"] == "train"].iloc[0]
    own = (items["patient"] == patient).to_numpy()
    pictures = [*prepared(options, 32, patient), *prepared(options, 24, patient)]
    (thumbnails := cache / "thumbnails" / (digest := items["pixels"][own].iloc[0])[:2]).mkdir(parents=True)
    (thumbnails / f"{digest}-256.jpg").write_bytes(b"thumbnail")
    stores = [b"".join(shard.read_bytes() for shard in store.glob("*.bin")) for store in cache.glob("features-*")]
    features = [row.tobytes() for store in stores for row in np.frombuffer(store, "f4").reshape(len(items), -1)]
    traces = [*pictures, b"thumbnail", *(row.tobytes() for row in before[own])]
    assert all(trace in everything_in(cache, index.folder) for trace in traces)

    left = remove(index.folder, patient.upper())
    stored = everything_in(cache, index.folder)
    assert not any(trace in stored for trace in [*traces, patient.encode()])
    assert not any(digest.encode() in everything_in(cache) for digest in items["pixels"][own])
    assert sum(row not in stored for row in features) == 2 * len(stores) > 0
    assert len(left.checkpoint.model.classifier.embeddings) == (items["split"] == "train").sum() - 2
    pd.testing.assert_frame_equal(left.items, items[~own].reset_index(drop=True))
    np.testing.assert_array_equal(left.embeddings, before[~own])

    for path in items["path"][own]:
        shutil.move(path, tmp_path)
    monkeypatch.setattr(filling, "prepare", None)  # The others' pixels are still cached, and right.
    again = export(tmp_path / "again", left.folder / "model.ckpt", options)
    torch.testing.assert_close(again.embeddings, left.embeddings)


@pytest.mark.parametrize("unit", ["item", "patient"])
def test_a_later_export_of_the_same_folder_does_not_bring_them_back(unit, options, make_folder, tmp_path, capsys):
    options |= {"data.unit": unit}
    folder, per = export(tmp_path / "index", config=CONFIG, options=options).folder, 2 if unit == "item" else 1
    pictures, first_model = prepared(options, 32, "p0001"), shutil.copy(folder / "model.ckpt", tmp_path)
    remove(folder, ["p0001", "p1002"])
    make_folder(options["data.root"], {"a": 2}, first=8)
    for arguments in ({"append": True}, {"append": True, "ckpt_path": first_model}, {"config": CONFIG}):
        index = export(folder, options=options, **arguments)
        assert (len(index), "p0001" in set(index.items["patient"])) == (7 * per, False)
        assert "removed from this index: 4 items" in capsys.readouterr().out
        assert not any(picture in everything_in(options["data.cache_dir"]) for picture in pictures)
    assert len(export(folder, config=CONFIG, options=options, overwrite=True)) == 9 * per


def test_an_unknown_name_removes_nothing_and_the_last_item_leaves_an_empty_index(options, make_folder, tmp_path, cli):
    index = export(tmp_path / "index", config=CONFIG, options=options)
    assert "no patient p9" in cli("remove", "--index", "index", "--patient", "p0000", "p9").refusal()
    assert "--patient or --id" in cli("remove", "--index", "index").refusal()
    assert "not an index" in cli("remove", "--index", "data", "--id", "x").refusal()
    assert "holds 15" in cli("remove", "--index", "index", "--id", "a/p0000_0.png").out
    assert "holds 0" in cli("remove", "--index", "index", "--patient", *index.items["patient"].unique()).out
    assert "holds no item" in cli("search", "--index", "index", "--query", "data/a/p0000_0.png").refusal()
    new = make_folder(tmp_path / "new", {"a": 3}, first=20)
    assert export(index.folder, options={"data.root": new}, append=True).search(new, k=1)["is_query"].all()


def test_a_root_that_is_called_after_the_patient_leaves_the_header(options, make_folder, tmp_path):
    folder = export(tmp_path / "index", config=CONFIG, options=options).folder
    export(folder, options={"data.root": make_folder(tmp_path / "p0050", {"a": 2}, first=100)}, append=True)
    assert b"p0050" in (folder / "index.json").read_bytes()
    remove(folder, "p0050")
    assert b"p0050" not in everything_in(folder, options["data.cache_dir"])


def test_a_command_that_is_reading_an_erased_shard_stops_and_a_damaged_one_stays_damaged(tmp_path):
    def compute(places):
        return ((np.full(4, place, "u1"), {"pixels": [f"digest{place}"]}) for place in places)

    keys = [f"{n:032}" for n in range(4)]
    entries = Store(tmp_path, "images").fill(keys, compute, 4, "")
    forget(tmp_path, ["digest1"])
    with pytest.raises(UserError, match="Run the command again"):
        read_rows([entries[2].shard], [entries[2].offset], (4,), np.uint8)
    first, gone, *others = Store(tmp_path, "images").find(keys)
    assert (gone, np.fromfile(first.shard, "u1").tolist()) == (None, [0] * 4 + [2] * 4 + [3] * 4)
    assert [entry.offset for entry in others] == [4, 8]
    np.zeros(12, "u1").tofile(first.shard)
    forget(tmp_path, ["digest0"])
    assert Store(tmp_path, "images").find(keys) == [None] * 4


def test_a_patient_stays_out_in_any_form_and_only_the_remover_can_tell_who(options, make_folder, tmp_path, monkeypatch):
    root = options["data.root"]
    shutil.copy(root / "a/p0001_0.png", root / "a/p0002_5.png")
    folder = export(tmp_path / "index", config=CONFIG, options=options).folder
    remove(folder, "p0001", id="b/p1000_0.png")
    for name in ("a/p0001_1.png", "b/p1000_0.png"):
        Image.open(root / name).rotate(90).save(root / name)
    Image.open(root / "a/p0001_1.png").rotate(45).save(root / "a/p0001_9.png")
    for arguments in ({"append": True}, {"config": CONFIG, "options": options | {"data.intensity": "minmax"}}):
        ids = set(export(folder, **arguments).items["id"])
        assert (len(ids), {"a/p0002_5.png", "b/p1000_1.png"} <= ids) == (14, True)
    items, header = pd.DataFrame({"patient": ["P0001"], "known_patient": True, "pixels": ""}), Index.open(folder).header
    assert were_removed(items, header).all()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    make_key()
    assert not were_removed(items, header).any()


def test_a_removed_vector_stays_out_when_it_is_computed_again(imported):
    remove(imported(np.eye(3)).folder, id="v1")
    assert imported(np.eye(3) + 0.001, append=True).items["id"].tolist() == ["v0", "v2"]
