from itertools import permutations

import pytest
import torch

from medkin.retrieval import Embedded, Ranking, score_limits, score_queries


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 1], [0, 1, 1, -1], [0, 0, 0, 1], [0, 0, 0], [1, 1], [0]], ids=str)
def test_chance_is_the_mean_and_the_ceiling_the_best_of_every_order(device, labels):
    # Each query puts the gallery's unit vectors in another order. The last two, its patient's and its copy, are out.
    count = len(labels)
    orders = torch.tensor([[*order, 9, 9] for order in permutations(range(count))], device=device).float()
    zeros, others = orders.new_zeros(len(orders)).long(), [1] * count
    queries = Embedded(orders, zeros, zeros, copies=zeros)
    held = [*labels, 0, 0], [*others, 0, 1], None, [*others, 1, 0]
    gallery = Embedded(torch.eye(count + 2), *(codes and torch.tensor(codes) for codes in held)).to(device)
    scores = score_queries(Ranking("cosine"), queries, gallery, (2, 10), full=True)
    chance, ceiling = score_limits(queries, gallery, (2, 10), full=True)
    assert set(chance) == set(ceiling) == set(scores) - {"chance", "ceiling@2", "ceiling@10"}
    for name in chance:
        assert chance[name][0].item() == pytest.approx(scores[name].mean().item())
        assert ceiling[name][0].item() == pytest.approx(scores[name].max().item())
        assert chance[name][0] <= ceiling[name][0]


def test_an_unlabelled_query_has_no_limits(items):
    items.labels[0] = -1
    for limit in score_limits(items, items, full=True):
        assert all(values[0].isnan() and values[1:].isfinite().all() for values in limit.values())
