import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from medkin.errors import UserError
from medkin.retrieval import Embedded, Ranking, by_class, precision_recall_curve, score_queries, similarity

EUCLIDEAN = Ranking("euclidean")


def on_a_line(places, labels, patients, device):
    embeddings = torch.tensor(places, dtype=torch.float32, device=device)[:, None]
    return Embedded(embeddings, torch.tensor(labels, device=device), torch.tensor(patients, device=device))


def test_scores_worked_out_on_paper(device):
    # Without its own patient, the first query's hits run: right, wrong, right, wrong, right.
    gallery = on_a_line([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, -1, 0], [9, 1, 2, 3, 4, 5], device)
    queries = on_a_line([0, 0, 0], [0, 5, -1], [9, 8, 7], device)
    expected = {"chance": 3 / 5, "map": (1 + 2 / 3 + 3 / 5) / 3, "map@r": (1 + 2 / 3) / 3}
    expected |= {"precision@2": 1 / 2, "recall@2": 1 / 3, "f@2": 2 / 5, "ceiling@2": 1}
    expected |= {"precision@10": 3 / 10, "recall@10": 1, "f@10": 6 / 13, "ceiling@10": 3 / 10}
    scores = score_queries(EUCLIDEAN, queries, gallery, (2, 10), full=True)
    assert {name: values[0].item() for name, values in scores.items()} == pytest.approx(expected)
    assert all(values[1] == 0 and values[2].isnan() and values.dtype == torch.float64 for values in scores.values())
    first = np.array([1] * 4 + [2 / 3] * 3 + [3 / 5] * 4)
    np.testing.assert_allclose(precision_recall_curve(EUCLIDEAN, queries, gallery).cpu(), first / 2)


def test_scores_agree_with_numpy_and_scikit_learn(path, items):
    items = items.take(slice(200))
    every = similarity(items.embeddings, items.embeddings).cpu().numpy()
    labels, patients = items.labels.cpu().numpy(), items.patients.cpu().numpy()
    scores = score_queries(Ranking(), items, items, full=True)
    for query in range(0, 200, 7):
        eligible = patients != patients[query]
        relevant, values = labels[eligible] == labels[query], every[query, eligible]
        assert scores["map"][query].item() == pytest.approx(average_precision_score(relevant, values))
        assert scores["precision@10"][query].item() == pytest.approx(relevant[np.argsort(-values)[:10]].mean())
        assert scores["chance"][query].item() == pytest.approx(relevant.mean())


@pytest.mark.parametrize("group_first", [False, True])
def test_shallow_and_deep_ranks_agree_however_they_are_tiled(path, items, monkeypatch, group_first):
    ranking = Ranking(group_first=group_first)
    shallow = score_queries(ranking, items, items, (1, 10))
    for module in ("ranking", "scores"):
        monkeypatch.setattr(f"medkin.retrieval.{module}.TILE", 1000)
    for full in (False, True):
        tiled = score_queries(ranking, items, items, (1, 10), full)
        assert all(torch.equal(values, tiled[name]) for name, values in shallow.items())


@pytest.mark.parametrize("size", [0, 1])
def test_nothing_to_retrieve_scores_zero(items, size):
    scores = score_queries(Ranking(), items.take(slice(1)), items.take(slice(size)), full=True)
    assert all(values.tolist() == [0] for values in scores.values())


def test_class_means_leave_out_nan_and_the_unlabelled():
    values, labels = torch.tensor([1, 0, torch.nan, 0.25, 1]), torch.tensor([0, 0, 3, 3, -1])
    assert by_class(values, labels) == {0: 0.5, 3: 0.25}


def test_scores_need_labels(items):
    with pytest.raises(UserError, match="without labels"):
        score_queries(Ranking(), items, items._replace(labels=None))
