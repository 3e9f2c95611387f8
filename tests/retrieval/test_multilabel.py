"""Several labels an item: a hit is relevant if it shares one, and graded by how many."""

from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, ndcg_score
from torch.nn.functional import one_hot

from medkin.errors import UserError
from medkin.retrieval import (
    Embedded,
    Ranking,
    by_class,
    fit_blocks,
    precision_recall_curve,
    score_limits,
    score_queries,
)

EUCLIDEAN = Ranking("euclidean")


def random_items(rng, count, width, patients, copies):
    return Embedded(
        rng.normal(size=(count, 4)),
        rng.random((count, width)) < 1 / (1 + width**0.5),
        rng.integers(8, size=count) if patients else None,
        copies=rng.integers(-4, 6, size=count) if copies else None,
    )


@pytest.mark.parametrize("seed", range(12))
def test_scores_agree_with_brute_force_and_scikit_learn(device, seed, monkeypatch):
    monkeypatch.setattr("medkin.retrieval.eligible.TILE", 100)
    rng, width = np.random.default_rng(seed), (1, 5, 70)[seed % 3]
    queries, gallery = (random_items(rng, count, width, seed & 1, seed & 2) for count in (20, 60))
    sides, ks = (queries.to(device), gallery.to(device)), (1, 10, 100)
    scores, shallow = (score_queries(EUCLIDEAN, *sides, ks, full) for full in (True, False))
    torch.testing.assert_close(shallow, {name: scores[name] for name in shallow}, equal_nan=True)
    scores, curves = {name: values.tolist() for name, values in scores.items()}, []
    for query, closeness in enumerate(-cdist(queries.embeddings, gallery.embeddings)):
        found = {name: values[query] for name, values in scores.items()}
        if not queries.labels[query].any():
            assert np.isnan(list(found.values())).all()
            continue
        eligible = np.ones(60, bool)
        if queries.patients is not None:
            eligible &= gallery.patients != queries.patients[query]
        if queries.copies is not None and queries.copies[query] >= 0:
            eligible &= gallery.copies != queries.copies[query]
        gains, closeness = (gallery.labels & queries.labels[query]).sum(1)[eligible], closeness[eligible]
        right = gains[np.argsort(-closeness)] > 0
        expected = {"chance": right.mean(), "map": average_precision_score(gains > 0, closeness)}
        for k in ks:
            expected |= {f"precision@{k}": right[:k].sum() / k, f"recall@{k}": right[:k].sum() / right.sum()}
            expected[f"ndcg@{k}"] = ndcg_score([gains], [closeness], k=k)
        assert {name: found[name] for name in expected} == pytest.approx(expected)
        precisions = right.cumsum() / np.arange(1, len(right) + 1)
        curves.append([precisions[10 * right.cumsum() >= tenth * right.sum()].max() for tenth in range(11)])
    np.testing.assert_allclose(precision_recall_curve(EUCLIDEAN, *sides).cpu(), np.mean(curves, 0))


@pytest.mark.parametrize("seed", range(6))
def test_chance_is_the_mean_and_the_ceiling_the_best_of_every_order(device, seed):
    # Each query puts the gallery's unit vectors in another order. The last one is its own patient's.
    orders = np.array([[*order, 9.0] for order in permutations(range(seed))])
    labels = np.random.default_rng(seed).random((seed + 1, 4)) < 0.5
    queries = Embedded(orders, np.tile([True, True, True, False], (len(orders), 1)), np.zeros(len(orders))).to(device)
    gallery = Embedded(np.eye(seed + 1), labels, np.arange(seed + 1)[::-1]).to(device)
    scores = score_queries(Ranking("cosine"), queries, gallery, (2, 10), full=True)
    chance, ceiling = score_limits(queries, gallery, (2, 10), full=True)
    assert set(chance) == set(ceiling) == set(scores) - {"chance", "ceiling@2", "ceiling@10"}
    for name in chance:
        assert chance[name][0].item() == pytest.approx(scores[name].mean().item())
        assert ceiling[name][0].item() == pytest.approx(scores[name].max().item())


def test_one_label_an_item_scores_as_its_code_does(items):
    items = Embedded(*(torch.cat([values] * 3) for values in items[:4]))  # More queries than one batch.
    columns = items._replace(labels=one_hot(items.labels).bool())
    items.labels[:5], columns.labels[:5] = -1, False
    scores, expected = (score_queries(Ranking(), side, side) for side in (columns, items))
    assert scores.pop("ndcg@10")[:5].isnan().all()
    torch.testing.assert_close(scores, expected, equal_nan=True)
    assert by_class(scores["f@10"], columns.labels) == by_class(expected["f@10"], items.labels)
    assert fit_blocks(columns, [4, 8]) == fit_blocks(items, [4, 8])


@pytest.mark.parametrize("size", [0, 2])
def test_nothing_relevant_scores_zero(device, size):
    items = Embedded(torch.eye(3), torch.eye(3).bool()).to(device)
    sides = items.take(slice(2, 3)), items.take(slice(size))
    for scores in (score_queries(Ranking(), *sides, full=True), *score_limits(*sides, full=True)):
        assert all(values.tolist() == [0] for values in scores.values())
    assert score_queries(Ranking(), *reversed(sides))["ndcg@10"].tolist() == [0] * size


def test_an_item_counts_in_the_mean_of_each_of_its_labels():
    labels = np.array([[1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]], bool)
    assert by_class(np.array([1, 0, np.nan, 1]), labels) == {0: 0.5, 2: 1}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (torch.eye(3), "bool column"),
        (torch.eye(3).bool()[:, :0], "bool column"),
        (torch.eye(3).bool()[:2], "each of 3"),
        (torch.eye(3).bool()[:, :2], "same columns"),
        (torch.arange(3), "same columns"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        score_queries(Ranking(), Embedded(torch.eye(3), labels), Embedded(torch.eye(3), torch.eye(3).bool()))
