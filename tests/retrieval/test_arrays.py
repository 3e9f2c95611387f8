import gc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist

from medkin.errors import UserError
from medkin.retrieval import (
    MEASURES,
    Embedded,
    Ranking,
    bootstrap,
    by_class,
    fit_blocks,
    precision_recall_curve,
    score_queries,
    similarity,
    top_k,
)
from medkin.retrieval.arrays import as_tensor

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(0, 50, (200, 9))


@pytest.fixture(autouse=True)
def warn_every_time():
    """torch otherwise warns of a read-only array once a process."""
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_read_only_map_is_searched_where_it_lies(path, tmp_path, dtype):
    np.save(tmp_path / "x.npy", X.astype(dtype))
    mapped, own = np.load(tmp_path / "x.npy", mmap_mode="r"), torch.tensor(X.astype(dtype))
    for measure in MEASURES:
        assert all(
            map(torch.equal, top_k(mapped[:3], mapped, 5, measure), top_k(own[:3], own, 5, measure), strict=True)
        )
    tensor = as_tensor(mapped, "gallery")
    assert tensor.data_ptr() == mapped.ctypes.data and not mapped.flags.writeable
    del mapped
    gc.collect()
    assert torch.equal(tensor, own)


def in_records(x):
    records = np.zeros(len(x), [("flag", "u1"), ("vector", "f8", x.shape[1])])
    records["vector"] = x
    return records["vector"]


LAYOUTS = {
    "reversed": X[::-1, ::-1],
    "columns first": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "half": X.astype(np.float16),
    "unsigned": abs(X).astype(np.uint16),
    "bits": X > 0,
    "records": in_records(X),
    "broadcast": np.broadcast_to(X[0], X.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_real_numbers_gives_scipys_distances(path, layout):
    x = LAYOUTS[layout]
    expected = cdist(x[:3].astype(float), x.astype(float))
    np.testing.assert_allclose(-similarity(x[:3], x, "euclidean").numpy(), expected)
    np.testing.assert_array_equal(top_k(x[:3], x, 5, "euclidean")[1].numpy(), expected.argsort(1, kind="stable")[:, :5])


def test_rankings_and_scores_take_arrays():
    arrays = Embedded(X, np.arange(200) % 3, np.arange(200, dtype=np.int32) // 4)
    tensors = Embedded(*map(torch.tensor, arrays[:3]))

    def results(items):
        precision = score_queries(Ranking(), items, items)["precision@10"]
        return [
            Ranking().top_k(items, items)[1].tolist(),
            precision_recall_curve(Ranking(), items, items).tolist(),
            fit_blocks(items, [4, 5]),
            by_class(precision.numpy(), items.labels),
            bootstrap(lambda weights: weights @ precision, items.patients),
        ]

    assert results(arrays) == results(tensors)


@pytest.mark.parametrize(
    "bad",
    [X.tolist(), None, "x.npy", pd.DataFrame(X), X.astype(str), X + 1j, np.ma.array(X), torch.tensor(X).to_sparse()],
    ids=lambda bad: type(bad).__name__,
)
def test_anything_else_is_refused(bad):
    for search in (top_k, similarity):
        with pytest.raises(UserError, match="The queries cannot be"):
            search(bad, X)
        with pytest.raises(UserError, match="The gallery cannot be"):
            search(X, bad)


def test_a_ranking_names_what_it_cannot_take():
    with pytest.raises(UserError, match="give Embedded"):
        Ranking().top_k(X, X)
    with pytest.raises(UserError, match="patients of the gallery cannot be"):
        Ranking().top_k(Embedded(X), Embedded(X, patients=np.array(["p"] * 200)))
