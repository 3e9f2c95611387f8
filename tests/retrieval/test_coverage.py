import pytest
import torch

from medkin.retrieval import Embedded, Ranking, coverage
from medkin.retrieval.coverage import chance_coverage


def test_coverage_counts_each_hit_once_and_no_empty_place(device):
    # The nearest other item of 0, 1, 3 and 10 is 1, 0, 1 and 3.
    side = Embedded(torch.tensor([[0.0], [1], [3], [10]]), patients=torch.arange(4)).to(device)
    assert coverage(Ranking("euclidean"), side, side, 1) == 0.75
    one_patient = side._replace(patients=side.patients * 0)
    assert coverage(Ranking("euclidean"), one_patient, one_patient, 2) == 0


@pytest.mark.parametrize("asking", [3, 40])
def test_chance_is_the_mean_coverage_of_random_embeddings(asking):
    torch.manual_seed(0)
    patients, found = torch.arange(40) // 15, []
    gallery = Embedded(torch.empty(40, 8), patients * 0, patients)
    for _ in range(200):
        queries = Embedded(torch.randn(asking, 300), patients[:asking] * 0, patients[:asking])
        gallery = gallery._replace(embeddings=torch.randn(40, 300))
        found.append(coverage(Ranking("cosine"), queries, gallery, 2))
    assert chance_coverage(queries, gallery, 2) == pytest.approx(sum(found) / len(found), abs=0.015)
