"""Another tool's embeddings, and searching by vector."""

import faiss
import numpy as np
import pandas as pd
import pytest

from medkin import UserError
from medkin.commands.compare import compare
from medkin.commands.export import export
from medkin.data.tables import long_table

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
def test_the_hits_are_faisss(measure, imported):
    vectors, queries = (RANDOM.normal(size=(count, 16)).astype("f4") for count in (500, 5))
    hits = imported(vectors, options={"model.measure": measure}).search_vectors(queries, k=8)
    if measure == "cosine":
        faiss.normalize_L2(vectors)
    flat = faiss.IndexFlatIP(16) if measure == "cosine" else faiss.IndexFlatL2(16)
    flat.add(vectors)
    assert hits["id"].tolist() == [f"v{row}" for row in flat.search(queries, 8)[1].ravel()]
    assert hits["query"].unique().tolist() == [f"vector {n}" for n in range(5)]


def test_similarity_runs_from_unrelated_items_to_the_same_one(imported):
    """The six distances between 0, 1, 4 and 9 have the mean 5."""
    index = imported(np.array([[0], [1], [4], [9]]), options={"model.measure": "euclidean"})
    hits = index.search_vectors(np.array([0.0]))
    assert hits["similarity"].tolist() == pytest.approx([100, 80, 20, 0])
    assert hits["is_query"].tolist() == [True, False, False, False]
    assert not hits["far"].any()
    assert index.search_vectors(np.array([20.0]))["far"].all()
    assert not index.search_vectors(np.array([0.5]), where="id = v3")["far"].any()


def test_an_id_a_vector_and_a_like_find_the_same_and_can_leave_out_the_patient(imported):
    vectors = RANDOM.normal(size=(30, 4))
    vectors[29] = vectors[3]
    index = imported(vectors, {"Subject ID": [f"P{n // 3}" for n in range(29)] + ["p9"]})
    by_id, by_vector = index.search("v3", k=30), index.search_vectors(vectors[3], k=30)
    pd.testing.assert_frame_equal(by_id.drop(columns="query"), by_vector.drop(columns="query"))
    assert index.search(like="v3", k=30)["id"].tolist() == [name for name in by_id["id"] if name != "v3"]
    others = [name for name in by_id["id"] if name not in ("v3", "v4", "v5", "v29")]
    assert index.search("v3", k=30, other_patients=True)["id"].tolist() == others
    assert index.search_vectors(vectors[3], k=30, other_patients=True)["id"].tolist() == others
    patients = index.search(["v3", "v4"], k=30, by="patient", other_patients=True, where="patient != P0")["patient"]
    assert sorted(patients) == [f"P{n}" for n in range(2, 10)]


def test_marks_move_the_hits_towards_the_liked_and_are_never_hits(imported):
    kinds = np.arange(200) % 2
    vectors = np.c_[0.4 * (2 * kinds - 1), RANDOM.normal(size=(200, 3)), np.full(200, 2)]
    index = imported(vectors, {"label": kinds, "age": range(200)})
    first = index.search("v0", k=21)[1:]
    right = first["label"] == "0"
    hits = index.search("v0", 11, first["id"][right], first["id"][~right], "age < 190")
    assert not set(hits["id"]) & set(first["id"])
    assert hits["age"].max() < 190
    assert hits["score"].is_monotonic_decreasing
    assert (hits["label"] == "0").mean() > max(0.9, right.mean())
    for words, marks in {"no item": (["v0", "x"], []), "same item": ("v1", "v1"), "nothing to": ([], "v1")}.items():
        with pytest.raises(UserError, match=words):
            index.search(None, 10, *marks)


TABLES = {
    "plain.csv": 'id,label,age,note\na,ill,1.5,x\nb,well,,\'=1\nc,ill,70,"y, z"\n',
    "typed.csv": "\ufeffScans;;;\n\nID;Label;age;note\r\n a ;ill;1,5;x\r\n \r\n;;;\nb;well;NA;'=1\r\nc;ILL;70;y, z\r\n",
}


@pytest.mark.parametrize("name", [*TABLES, "table.parquet"])
@pytest.mark.parametrize("long_bytes", [0, 2**20])
def test_a_table_as_it_is_saved_gives_the_same_rows(name, long_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(long_table, "LONG_BYTES", long_bytes)
    expected = {"id": [*"abc"], "label": ["ill", "well", "ill"], "age": [1.5, None, 70], "note": ["x", "=1", "y, z"]}
    if name in TABLES:
        (tmp_path / name).write_text(TABLES[name], newline="")
    else:
        pd.DataFrame(expected).set_index("id").to_parquet(tmp_path / name)
    np.save(tmp_path / "x.npy", np.eye(3, dtype="f2"))
    index = export(tmp_path / "index", options={"data.table": tmp_path / name}, vectors=tmp_path / "x.npy")
    assert index.columns == ["age", "note"]
    found = index.items[list(expected)].assign(label=index.items["label"].str.lower())
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_dtype=False)
    assert len(index.task.classes) == 2


def test_rows_that_name_no_patient_are_not_one_patient(imported):
    items = imported(np.eye(5), {"patient": ["P1", "p1", "n/a", "n/a", None]}).items
    assert items["patient"].tolist() == ["P1", "P1", "v2", "v3", "v4"]
    assert items["known_patient"].tolist() == [True, True, False, False, False]


def test_what_cannot_be_imported_is_refused_by_name(imported, index, tmp_path):
    eye = np.eye(3)
    for words, (vectors, columns, options) in {
        "2 rows for 3 vectors": (eye, {"id": [*"ab"]}, {}),
        "repeats the id a": (eye, {"id": [*"aab"]}, {}),
        "NaN.* v1": (np.diag([1, np.nan, 1]), {}, {}),
        "beyond float32 for v2": (np.diag([1, 1, 1e300]), {}, {}),
        r"shape \(3,\)": (eye[0], {}, {}),
        "no column x": (eye, {}, {"data.target": "x"}),
        "not a split": (eye, {"split": "later"}, {}),
        "data.size cannot": (eye, {}, {"data.size": 64}),
    }.items():
        with pytest.raises(UserError, match=words):
            imported(vectors, columns, options=options)
    assert not (tmp_path / "index").exists()
    vectors = imported(eye)
    for words, use in {
        "of 3 values": lambda: imported(np.eye(4), append=True),
        "--append true to keep": lambda: imported(eye[:2]),
        "another tool's": lambda: export(tmp_path / "index", options={"data.root": tmp_path}, append=True),
        "no item": lambda: vectors.search(index.items["path"][0]),
        "rows of 3": lambda: vectors.search_vectors(np.ones(4)),
        "NaN": lambda: vectors.search_vectors(np.full(3, np.nan)),
    }.items():
        with pytest.raises(UserError, match=words):
            use()


def test_compare_scores_imported_vectors_as_it_does_the_model_that_made_them(index, imported, tmp_path):
    order = RANDOM.permutation(len(index))
    own = {"model.measure": index.ranking().measure}
    other = imported(index.embeddings.numpy()[order], {"id": index.items["id"][order]}, "theirs", own)
    summary = compare([index.folder, other.folder], tmp_path / "report")["summary"]
    ours, theirs = (rows[["precision@10", "map", "chance"]].to_numpy() for _, rows in summary.groupby("index"))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert "imported vectors" in (tmp_path / "report/report.html").read_text()

    columns = index.items[["id", "label", "patient", "split"]]
    alone = imported(index.embeddings.numpy(), columns, "alone", own | {"data.root": index.items["path"][0] + "/../.."})
    assert compare(alone.folder, tmp_path / "alone_report")["summary"]["map"].tolist() == pytest.approx(ours[:, 1])


def test_a_vector_of_zeros_is_like_nothing_and_codes_stay_text(imported):
    index = imported(np.array([[0, 0], [1, 0], [-1, 0]]), {"ICD-9": ["250.10", "250.1", "1E5"]})
    assert index.search("v0")["similarity"].isna().all()
    assert index.matching("icd9 = 250.10").mask.tolist() == [True, False, False]
