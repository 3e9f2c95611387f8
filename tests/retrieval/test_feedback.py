import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel

from medkin.errors import UserError
from medkin.retrieval import MEASURES, Block, Embedded, Ranking, feedback, refined_top_k

LATE_FUSION = Ranking("euclidean", (Block(4, 0.5, 1.0, 0.5), Block(4, 0.5, 1.0, 0.5)))
RANKINGS = [*map(Ranking, MEASURES), LATE_FUSION, Ranking("cosine", group_first=True)]


def uniform(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def on_a_line(*places):
    return torch.tensor(places, dtype=torch.float32).view(-1, 1)


def test_scores_are_scikit_learns_kernel_ridge():
    gallery, anchors = uniform(44, 1).split([40, 4])
    query, liked, unliked = anchors.split([1, 1, 2])
    scores, rows = refined_top_k(Ranking("euclidean"), Embedded(query), liked, unliked, Embedded(gallery), 99)
    gamma = 1 / (feedback.REACH * (gallery - query).abs().mean().item())
    oracle = KernelRidge(alpha=feedback.PENALTY, kernel="precomputed")
    oracle.fit(laplacian_kernel(anchors, gamma=gamma), [1, 1, 0, 0])
    expected = oracle.predict(laplacian_kernel(gallery, anchors, gamma=gamma))
    assert rows[0].tolist() == np.argsort(-expected).tolist()
    np.testing.assert_allclose(scores[0], np.sort(expected)[::-1], atol=1e-5)


@pytest.mark.parametrize("marks", ["both", "liked", "unliked"])
@pytest.mark.parametrize("ranking", RANKINGS, ids=lambda ranking: f"{ranking.name}-{ranking.group_first}")
def test_marks_tip_a_query_that_lies_between_two_kinds(ranking, marks, device):
    kinds, centres = torch.arange(60) % 2, torch.tensor([[1.0, 2] * 4, [1.0, 2, 2, 1] * 2])
    vectors, patients = centres[kinds] + 0.2 * uniform(60, 8), torch.arange(60) // 4
    gallery = Embedded(vectors, patients=patients, groups=0 * kinds).to(device)
    query = Embedded(centres.mean(0, keepdim=True) + 0.1, patients=torch.tensor([0]), groups=torch.tensor([0]))
    for kind in (0, 1):
        liked, unliked = vectors[:4][kinds[:4] == kind], vectors[:4][kinds[:4] != kind]
        liked, unliked = liked[: 0 if marks == "unliked" else 2], unliked[: 0 if marks == "liked" else 2]
        scores, rows = refined_top_k(ranking, query, liked, unliked, gallery, 100)
        assert scores.device.type == rows.device.type == device.type
        scores, rows = scores.cpu()[0], rows.cpu()[0]
        assert (kinds[rows[:10]] == kind).all()
        assert sorted(rows[:56].tolist()) == list(range(4, 60))
        assert (scores[:56].diff() <= 0).all()
        assert (rows[56:].tolist(), scores[56:].tolist()) == ([-1] * 4, [-np.inf] * 4)


def test_marks_overrule_the_predicted_group():
    ranking, query = Ranking("euclidean", group_first=True), Embedded(on_a_line(0), groups=torch.tensor([0]))
    gallery, none = Embedded(on_a_line(-1, -1.2, 0.9, 1.1), groups=torch.tensor([0, 0, 1, 1])), on_a_line()

    def first(liked, unliked):
        return set(refined_top_k(ranking, query, liked, unliked, gallery, 2)[1][0].tolist())

    assert first(none, none) == first(on_a_line(-1.1), none) == {0, 1}
    assert first(on_a_line(1), none) == first(none, on_a_line(-1.1)) == {2, 3}


def test_beyond_the_pool_the_order_is_the_rankings_and_the_first_hits_do_not_depend_on_k(monkeypatch):
    monkeypatch.setattr(feedback, "POOL", 5)
    arguments = Ranking("euclidean"), Embedded(on_a_line(0)), on_a_line(90), on_a_line(0.5)
    gallery = Embedded(on_a_line(*range(100)))
    scores, rows = refined_top_k(*arguments, gallery, 100)
    assert rows[0, 0] == 90
    assert rows[0, 10:].tolist() == [*range(5, 88), *range(93, 100)]
    assert (scores.diff() <= 0).all()
    for k in (1, 7, 30):
        fewer = refined_top_k(*arguments, gallery, k)
        assert fewer[0].equal(scores[:, :k])
        assert fewer[1].equal(rows[:, :k])


def test_equal_vectors_and_a_gallery_with_nothing_to_give():
    same, query = torch.ones(3, 2), Embedded(torch.ones(1, 2), patients=torch.tensor([7]))
    scores, rows = refined_top_k(Ranking(), query, same, same, Embedded(same), 5)
    assert rows.tolist() == [[0, 1, 2]]
    assert scores.isfinite().all()
    hidden = Embedded(same, patients=torch.full((3,), 7))
    assert refined_top_k(Ranking(), query, same, same, hidden, 2)[1].tolist() == [[-1, -1]]
    assert refined_top_k(Ranking(), query, same, same, Embedded(same[:0]), 2)[1].shape == (1, 0)


@pytest.mark.parametrize(
    ("queries", "liked", "message"),
    [
        (2, torch.ones(1, 2), "one query"),
        (1, torch.ones(1, 3), "a row of 2 values"),
        (1, torch.full((1, 2), torch.nan), "liked items holds NaN"),
    ],
)
def test_what_cannot_be_ranked_is_refused(queries, liked, message):
    with pytest.raises(UserError, match=message):
        refined_top_k(Ranking(), Embedded(torch.ones(queries, 2)), liked, liked[:0], Embedded(torch.ones(3, 2)), 1)
