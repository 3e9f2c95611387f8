import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from medkin.errors import UserError
from medkin.retrieval import MEASURES, Embedded, Ranking, hits, search, similarity, top_k


def brute_force(queries, gallery, measure):
    x, y = queries.double().cpu().numpy(), gallery.double().cpu().numpy()
    a, b = x[:, None], y[None]
    with np.errstate(all="ignore"):
        if measure == "rdbsm":
            s, t = ((a != 0) & (b != 0)).sum(2), ((a != 0) | (b != 0)).sum(2)
            scores = (s / x.shape[1] + t * s / (t * s + 2 * cdist(x, y, "canberra"))) / 2
        elif measure == "tanimoto":
            scores = (a * b).sum(2) / ((a * a).sum(2) + (b * b).sum(2) - (a * b).sum(2))
        elif measure == "jaccard":
            sizes, gaps = abs(a).sum(2) + abs(b).sum(2), cdist(x, y, "cityblock")
            scores = (sizes - gaps) / (sizes + gaps)
        elif measure in ("cosine", "pearson"):
            scores = 1 - cdist(x, y, measure.replace("pearson", "correlation"))
        else:
            scores = -cdist(x, y, measure)
    return torch.from_numpy(np.nan_to_num(scores))


def vectors(kind, count, n=37, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, other = torch.randn(2, count, n, generator=generator)
    common = torch.randn(6, n, generator=torch.Generator().manual_seed(99))
    return {
        "dense": lambda: x.abs(),
        "signed": lambda: x,
        "sparse": lambda: x.relu(),
        "a few zeros": lambda: x * (other < 2.3),
        "zero rows": lambda: x * (other[:, :1] > 0),
        "all zero": lambda: x * 0,
        "repeated": lambda: common[torch.randint(6, (count,), generator=generator)],
        "whole numbers": lambda: x.round(),
        "offset": lambda: x + 1e6 * (torch.arange(n) == 3),
        "crowded": lambda: common[0] * (1 + 3e-7 * x),
        "scaled columns": lambda: x * torch.logspace(-12, 12, n),
        "scaled rows": lambda: x * 10 ** (other[:, :1] * 25).clamp(-42, 37),
        "huge": lambda: (x * 2e38).clamp(-3.4e38, 3.4e38),
        "tiny": lambda: x * 1e-22,
        "subnormal": lambda: x * 1e-42,
    }[kind]()


CLEAR = ["dense", "signed", "sparse", "a few zeros", "zero rows", "all zero", "repeated", "huge", "tiny"]
# Here different rows can score alike to float64's last digit, which then depends on the order of summation.
CLOSE = ["whole numbers", "offset", "crowded", "scaled columns", "scaled rows", "subnormal"]


def assert_exact(queries, gallery, measure, k=10, clear=True):
    scores, rows = top_k(queries, gallery, k, measure)
    expected, every = brute_force(queries, gallery, measure), similarity(queries, gallery, measure)
    is_distance = measure in ("canberra", "chebyshev", "euclidean")
    torch.testing.assert_close(every.cpu(), expected, rtol=1e-13, atol=0 if is_distance else 1e-14)
    assert torch.equal(rows, every.argsort(dim=1, descending=True, stable=True)[:, :k])
    assert torch.equal(scores, every.gather(1, rows))
    if clear:
        assert torch.equal(rows.cpu(), expected.argsort(dim=1, descending=True, stable=True)[:, :k])


def test_rdbsm_gives_the_papers_example(path, device):
    a, b = torch.tensor([[[2.6, 0.75, 0, 1.5, 0, 4.6]], [[1.7, 0, 0, 0, 0, 3.7]]], device=device)
    assert similarity(a, b, "RDBSM").item() == pytest.approx(0.4832, abs=5e-5)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("kind", CLEAR + CLOSE)
def test_top_k_equals_a_float64_brute_force(path, device, measure, kind):
    gallery = vectors(kind, 603).to(device)
    with torch.autocast(device.type):
        for count in (2, 70):
            assert_exact(vectors(kind, count, seed=1).to(device), gallery, measure, clear=kind in CLEAR)


@pytest.mark.parametrize("measure", MEASURES)
def test_rows_that_float32_cannot_tell_apart_from_afar(path, device, measure):
    for count in (8, 70):
        assert_exact(vectors("signed", count).to(device), vectors("crowded", 603).to(device), measure, clear=False)


@pytest.mark.parametrize("n", [1, 2, 16, 31, 32, 33, 1000])
def test_any_length_of_vector(path, device, n):
    for kind in ("signed", "sparse"):
        assert_exact(vectors(kind, 20, n, 1).to(device), vectors(kind, 170, n).to(device), "rdbsm")


@pytest.mark.parametrize("measure", ["cosine", "tanimoto"])
@pytest.mark.parametrize("seed", range(12))
def test_close_unit_vectors_of_any_shape_get_the_same_hits_in_any_batch(path, measure, seed):
    random = np.random.default_rng(seed)
    count, length, n, k = map(int, 2 ** random.uniform([0, 0, 0, 0], [7.5, 12.5, 8, 7]))
    x = random.normal(size=n) + 10 ** random.uniform(-4, 0) * random.normal(size=(count + length, n))
    queries, gallery = torch.nn.functional.normalize(torch.tensor(x).float()).split([count, length])
    assert_exact(queries, gallery, measure, k, clear=False)
    scores, rows = top_k(queries, gallery, k, measure)
    for part in (slice(1), slice(-5, None)):
        alone = top_k(queries[part].numpy(), gallery.numpy(), k, measure)
        assert torch.equal(alone[0], scores[part]) and torch.equal(alone[1], rows[part])


@pytest.mark.parametrize("measure", ["cosine", "tanimoto"])
@pytest.mark.parametrize("count", [1, 5, 40])
def test_long_vectors_whose_rounding_errors_all_lean_one_way(path, measure, count):
    """Each row is nearly constant, so float32 rounds every addition alike."""
    x = (1 + 2e-3 * vectors("signed", 150, 1)) * (0.1 + 1e-6 * vectors("signed", 150, 2300))
    assert_exact(x[:count], x, measure, clear=False)


@pytest.mark.parametrize("count", [1, 5, 70])
@pytest.mark.parametrize("kind", ["signed", "zero rows"])
def test_a_querys_own_patient_does_not_raise_the_bar(path, count, kind):
    gallery, patients = vectors(kind, 2500, 8), torch.arange(2500) % 3
    queries = Embedded(gallery[:count], patients=patients[:count])
    expected = brute_force(queries.embeddings, gallery, "cosine").masked_fill(patients[:count, None] == patients, -2)
    rows = Ranking("cosine").top_k(queries, Embedded(gallery, patients=patients))[1]
    assert torch.equal(rows, expected.argsort(dim=1, descending=True, stable=True)[:, :10])
    gallery[2400, 0] = torch.nan
    with pytest.raises(UserError, match="Row 2400 of the gallery"):
        Ranking("cosine").top_k(queries, Embedded(gallery, patients=patients))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int64])
def test_other_types_and_strides(path, device, dtype):
    x = (vectors("signed", 400, 80) * 1000).to(device, dtype)[::2, ::2]
    assert_exact(x[:30], x, "rdbsm")


@pytest.mark.parametrize("measure", ["rdbsm", "cosine"])
@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_float64_input_keeps_what_float32_would_lose(path, device, measure, scale):
    x = (scale * (1 + 1e-8 * vectors("signed", 200).double())).to(device)
    assert_exact(x[:30], x, measure, clear=False)


@pytest.mark.parametrize("count", [3, 40, 300])
@pytest.mark.parametrize("k", [20, 40])
@pytest.mark.parametrize("measure", ["rdbsm", "cosine"])
def test_threads_and_tiles_change_nothing(path, monkeypatch, count, k, measure):
    from medkin.retrieval.cpu import threads

    monkeypatch.setattr(threads, "_threads", lambda terms: 3)
    monkeypatch.setattr(threads, "TERMS_A_THREAD", 0)
    monkeypatch.setattr(threads, "TERMS", 37 * 250 * count)
    monkeypatch.setattr(threads, "COPIED", 128 * 200)
    monkeypatch.setattr(hits, "TILE", 2**13)
    gallery = torch.cat([vectors("repeated", 300), vectors("sparse", 452)])
    assert_exact(gallery[torch.linspace(0, 751, count).long()], gallery, measure, k)
    gallery[701, 0] = torch.nan
    with pytest.raises(UserError, match="Row 701 of the gallery"):
        top_k(gallery[:count], gallery, k, measure)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_are_refused(path, device, measure, value):
    good = vectors("sparse", 300).to(device)
    bad = good.clone()
    bad[299, 5] = value
    for function in (top_k, similarity):
        for count in (1, 70):
            with pytest.raises(UserError, match="Row 299 of the gallery"):
                function(good[:count], bad, measure=measure)
        with pytest.raises(UserError, match="Row 299 of the queries"):
            function(bad, good, measure=measure)


def test_k_beyond_the_gallery_returns_what_there_is(path, device):
    x = vectors("signed", 5).to(device).requires_grad_()
    scores, rows = top_k(x[:2], x, k=10**9)
    assert rows.sort().values.tolist() == [[0, 1, 2, 3, 4]] * 2
    assert (scores.dtype, rows.dtype, scores.requires_grad) == (torch.float64, torch.int64, False)
    assert top_k(x, x[:0])[1].shape == similarity(x, x[:0]).shape == (5, 0)
    assert top_k(x[:0], x)[1].shape == similarity(x[:0], x).shape == (0, 5)


def test_a_small_search_by_products_takes_and_refuses_what_any_other_does(path):
    x = vectors("signed", 40, 8)
    for gallery in (x, x[:3], x[::2], x.half(), x.clone().requires_grad_()):
        assert_exact(x[:2], gallery.detach(), "cosine")
        assert torch.equal(top_k(x[:2], gallery, 10, "cosine")[1], top_k(x[:2].double(), gallery, 10, "cosine")[1])
    assert top_k(x[:0], x, 10, "cosine")[1].shape == (0, 10)
    for queries in (x[0], x[:, :3].contiguous()):
        with pytest.raises(UserError, match="shape"):
            top_k(queries, x, 10, "cosine")
    with pytest.raises(UserError, match="MaskedArray"):
        top_k(np.ma.array(x.numpy()), x, 10, "cosine")


def test_mistakes_are_named():
    x = vectors("signed", 5)
    with pytest.raises(UserError, match=r"'manhattan'.*rdbsm, tanimoto"):
        top_k(x, x, measure="manhattan")
    with pytest.raises(UserError, match="k is 0"):
        top_k(x, x, k=0)
    for queries in (x[0], x[:, :3]):
        with pytest.raises(UserError, match="shape"):
            similarity(queries, x)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("measure", ["rdbsm", "pearson"])
def test_a_read_only_memory_map_is_searched(path, tmp_path, measure):
    np.save(tmp_path / "embeddings.npy", vectors("signed", 300).numpy())
    gallery = torch.from_numpy(np.load(tmp_path / "embeddings.npy", mmap_mode="r"))
    assert_exact(gallery[:30], gallery, measure)


def run(code, **environment):
    start = "import sys, torch; from medkin.retrieval import search, top_k; x = torch.randn(10_000, 128)\n"
    subprocess.run([sys.executable, "-W", "error", "-c", start + code], env=os.environ | environment, check=True)


def test_a_small_job_does_not_import_numba():
    run("top_k(x[:1], x); top_k(x[:200], x[:200]); assert 'numba' not in sys.modules")


def test_the_kernels_run_with_no_avx_no_compiler_and_nowhere_to_cache():
    code = """
x[:5000].relu_()
queries = x[::500]
expected = {measure: top_k(queries, x, 10, measure)[1] for measure in ("rdbsm", "cosine")}
search.PLAIN_TERMS["cpu"] = 0
from numba.core import caching
caching._CacheLocator.ensure_cache_path = lambda self: open("/", "w")
for measure, rows in expected.items():
    assert torch.equal(top_k(queries, x, 10, measure)[1], rows)
assert not search._failures
"""
    run(code, NUMBA_CPU_NAME="generic", PATH="")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_process_can_search_after_its_parent(path, monkeypatch):
    from medkin.retrieval.cpu import threads

    monkeypatch.setattr(threads, "_threads", lambda terms: 2)
    x, before = vectors("signed", 200), torch.get_num_threads()
    assert_exact(x[:30], x, "rdbsm")
    assert torch.get_num_threads() == before

    def as_a_loader_worker():
        torch.set_num_threads(1)
        assert_exact(x[:30], x, "rdbsm")
        assert not search._failures

    child = multiprocessing.get_context("fork").Process(target=as_a_loader_worker, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
