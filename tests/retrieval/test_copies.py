"""A copy is never a hit, whoever's it is said to be."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from medkin.retrieval import Block, Embedded, Ranking, fit_blocks, precision_recall_curve, score_queries

RANKINGS = [Ranking("euclidean"), Ranking("euclidean", group_first=True), Ranking(blocks=(Block(12, 1, 0, 99),))]


@pytest.fixture
def copied(items):
    """Pictures with 1, 2, 4, 10 and 69 copies, under any patient and label, and pictures with none."""
    sizes = torch.tensor([2, 2, 3, 5, 11, 70])
    copies = torch.cat([torch.arange(6).repeat_interleave(sizes), torch.full((147,), -1)]).to(items.labels.device)
    items.embeddings[:93] = items.embeddings[copies[:93]]
    return items._replace(copies=copies)


def orders_by_hand(items, group_first=False):
    distances = cdist(items.embeddings.cpu(), items.embeddings.cpu())
    groups, copies = items.groups.tolist(), items.copies.tolist()
    patients = None if items.patients is None else items.patients.tolist()
    for query, own in enumerate(copies):
        rows = [row for row, copy in enumerate(copies) if own < 0 or copy != own]
        rows = [row for row in rows if patients is None or patients[row] != patients[query]]
        yield sorted(rows, key=lambda row: (group_first and groups[row] != groups[query], distances[query, row]))


@pytest.mark.parametrize("ranking", RANKINGS, ids=["measure", "group first", "late fusion"])
@pytest.mark.parametrize("patients", [True, False])
def test_hits_equal_a_brute_force(path, copied, ranking, patients):
    items = copied if patients else copied._replace(patients=None)
    expected = torch.tensor([rows + [-1] * (240 - len(rows)) for rows in orders_by_hand(items, ranking.group_first)])
    every = ranking.scores(items.embeddings, items.embeddings).cpu().gather(1, expected.clamp(min=0))
    for k in (1, 10, 200, 1000):
        scores, rows = ranking.top_k(items, items, k)
        assert torch.equal(rows.cpu(), expected[:, :k])
        torch.testing.assert_close(scores.cpu(), every.masked_fill(expected < 0, -torch.inf)[:, :k])
    assert torch.equal(torch.cat([rows for _, rows in ranking.whole_orders(items, items)]).cpu(), expected)


@pytest.mark.parametrize("patients", [True, False])
def test_scores_count_no_copy_as_eligible_or_relevant(copied, patients):
    items = copied if patients else copied._replace(patients=None)
    scores, labels, curves = score_queries(RANKINGS[0], items, items, (10, 60), True), items.labels.cpu().numpy(), []
    for query, rows in enumerate(orders_by_hand(items)):
        right = labels[rows] == labels[query]
        precisions = right.cumsum() / np.arange(1, len(rows) + 1)
        expected = {"chance": right.mean(), "recall@10": right[:10].sum() / right.sum()}
        expected |= {"ceiling@60": min(right.sum(), 60) / 60, "map": precisions[right].mean()}
        assert {name: scores[name][query].item() for name in expected} == pytest.approx(expected)
        curves.append([precisions[10 * right.cumsum() >= tenth * right.sum()].max() for tenth in range(11)])
    np.testing.assert_allclose(precision_recall_curve(RANKINGS[0], items, items).cpu(), np.mean(curves, 0))


def test_only_queries_with_a_copy_under_another_patient_search_deeper(items, monkeypatch):
    searches, best = [], Ranking._best

    def spy(self, queries, candidates, k):
        searches.append((len(queries.embeddings), k))
        return best(self, queries, candidates, k)

    monkeypatch.setattr(Ranking, "_best", spy)
    own = items._replace(copies=items.patients.clone())
    Ranking().top_k(own, own)
    assert searches == [(240, 10)]
    own.copies[0] = own.copies[int((items.patients != items.patients[0]).nonzero()[0])] = 99
    Ranking().top_k(own, own)
    assert searches[1:] == [(238, 10), (2, 11)]


def test_a_block_earns_no_weight_by_finding_copies():
    # In the second block each picture's nearest other picture is of the other class.
    embeddings = torch.tensor([[0.0, 0], [1, 9], [8, 1], [9, 8]]).repeat(2, 1)
    items = Embedded(embeddings, torch.tensor([0, 0, 1, 1] * 2), copies=torch.arange(8) % 4)
    assert [block.weight for block in fit_blocks(items, [1, 1], k=1)] == [1, 0]
