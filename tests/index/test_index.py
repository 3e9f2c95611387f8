import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from medkin import Index, UserError
from medkin.commands import export_rows
from medkin.commands.export import export
from medkin.retrieval import Embedded, Ranking, similarity
from medkin.retrieval.by_patient import top_patients

CONFIG = "rdbsm_colour_texture.yaml"


def test_a_moved_index_finds_the_query_and_marks_its_patient(index, folder, tmp_path):
    shutil.copytree(index.folder, tmp_path / "moved")
    hits = Index.open(tmp_path / "moved").search(folder / "down" / "p1003_0.png", k=100)
    assert list(hits.columns[:5]) == ["query", "rank", "id", "label", "score"]
    assert list(hits["rank"]) == list(range(1, 73))
    assert list(hits["id"][hits["is_query"]]) == [hits["id"][0]] == ["down/p1003_0.png"]
    assert set(hits["id"][hits["same_patient"]]) == {"down/p1003_0.png", "down/p1003_1.png"}
    assert hits["score"].is_monotonic_decreasing
    assert hits["standing"].is_monotonic_decreasing
    assert (hits["standing"].iloc[[0, -1]] == [100, 0]).all()


def test_a_query_unlike_anything_indexed_is_flagged(folder, make_folder, tmp_path):
    index = export(tmp_path / "index", config=CONFIG, options={"data.root": folder, "data.size": 32})
    Image.fromarray(np.tile(np.arange(0, 240, 6, dtype="u1"), (40, 1))).save(tmp_path / "ramp.png")
    assert index.search(tmp_path / "ramp.png")["far"].all()
    assert index.search(make_folder(tmp_path / "new", {"a": 20}, first=100))["far"].mean() < 0.2


def test_expansion_searches_with_the_mean_of_the_first_hits(index, folder):
    query = folder / "slant" / "p2001_0.png"
    first = index.search(query, k=3, measure="cosine")
    mean = index.embeddings[[first["row"][0], *first["row"]]].mean(0, keepdim=True)
    expected = similarity(mean, index.embeddings, "cosine")[0].topk(5).values
    np.testing.assert_allclose(index.search(query, k=5, measure="cosine", expand=3)["score"], expected, atol=1e-4)


def test_patients_rank_by_each_query_items_best_match():
    queries = torch.tensor([[0.0], [10.0]])
    gallery = Embedded(torch.tensor([[0.0], [4.0], [2.0], [9.0], [30.0]]), patients=torch.tensor([0, 0, 1, 1, 2]))
    scores, rows = top_patients(Ranking("euclidean"), queries, gallery, 5)
    assert scores.tolist() == [-1.5, -3.0, -25.0]
    assert rows.tolist() == [3, 0, 4]
    barred = torch.tensor([False, False, False, True, True])
    scores, rows = top_patients(Ranking("euclidean"), queries, gallery, 5, barred=barred)
    assert (scores.tolist(), rows.tolist()) == ([-3.0, -5.0], [0, 2])


def test_searching_by_patient_lists_each_once(index, folder):
    hits = index.search(sorted((folder / "down").glob("p1002_*")), k=5, by="patient")
    assert set(hits["query"]) == {"p1002"}
    assert hits["patient"][0] == "p1002"
    assert hits["patient"].is_unique
    assert list(hits["same_patient"]) == [True, False, False, False, False]


@pytest.fixture
def growing(make_folder, tmp_path):
    root = make_folder(tmp_path / "data", {"a": 8, "b": 8})
    export(tmp_path / "index", config=CONFIG, options={"data.root": root, "data.size": 32})
    return root, tmp_path / "index"


def test_appending_embeds_only_what_is_new_or_changed(growing, make_folder, monkeypatch):
    root, folder = growing
    before, counts, embed = np.load(folder / "embeddings.npy"), [], export_rows.embed_into
    monkeypatch.setattr(export_rows, "embed_into", lambda *given: counts.append(len(given[2])) or embed(*given))
    make_folder(root, {"a": 3}, first=8)
    Image.open(root / "b" / "p1003_1.png").rotate(180).point(lambda v: v // 2).save(root / "b" / "p1003_1.png")
    for _ in range(2):
        index = export(folder, config=CONFIG, options={"data.size": 32}, append=True)
    assert counts == [4]
    assert len(index) == 19
    assert index.items["id"].is_unique
    np.testing.assert_array_equal(index.embeddings[:15], before[:15])
    assert index.search(root, k=1)["is_query"].all()


def test_appending_a_folder_of_namesakes_loses_nothing(growing, make_folder, tmp_path):
    other = make_folder(tmp_path / "later", {"b": 2, "a": 2})
    for path in other.glob("*/*"):
        path.rename(path.with_name(path.name.replace("p0", "pX").replace("p1", "p0").replace("pX", "p1")))
    for path in other.glob("*/*"):
        Image.open(path).rotate(180).save(path)
    for _ in range(2):
        index = export(growing[1], options={"data.root": other}, append=True)
    assert len(index) == 20
    assert {"a/p0000_0.png", "later/a/p0000_0.png"} <= set(index.items["id"])


def test_another_models_index_and_a_users_folder_are_refused(growing, run):
    root, folder = growing
    with pytest.raises(UserError, match="another model"):
        export(folder, run / "best.ckpt", append=True)
    with pytest.raises(UserError, match="not an index"):
        export(root, run / "best.ckpt")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moves", range(3))
def test_an_append_that_dies_at_any_move_leaves_a_whole_index(moves, growing, make_folder, monkeypatch):
    root, folder = growing
    make_folder(root, {"a": 3}, first=8)
    left = [moves]

    def dying(move):
        def patched(path, target):
            if folder in path.parents and (left.__setitem__(0, left[0] - 1) or left[0] < 0):
                raise Killed
            return move(path, target)

        return patched

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "rename", dying(Path.rename))
        patch.setattr(Path, "replace", dying(Path.replace))
        export(folder, append=True)
    assert len(Index.open(folder)) == (19 if moves else 16)
    assert Index.open(folder).search(root / "b", k=1)["is_query"].all()
    export(folder, append=True)
    assert len(np.load(folder / "embeddings.npy")) == len(pd.read_parquet(folder / "items.parquet")) == 19
    assert sorted(path.name for path in folder.iterdir()) == [
        "embeddings.npy",
        "index.json",
        "items.parquet",
        "model.ckpt",
    ]


def test_a_later_format_and_a_damaged_index_are_refused(growing):
    folder = growing[1]
    header = json.loads((folder / "index.json").read_text())
    (folder / "embeddings.npy").write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        Index.open(folder)
    (folder / "index.json").write_text(json.dumps(header | {"format": 3}))
    with pytest.raises(UserError, match="Upgrade"):
        Index.open(folder)
