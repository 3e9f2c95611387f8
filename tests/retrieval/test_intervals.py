import numpy as np
import pytest
import torch
from scipy import stats

from medkin.retrieval import bootstrap


def mean_interval(values, patients, **options):
    return bootstrap(lambda weights: weights @ values / weights.sum(1), patients.to(values.device), **options)


@pytest.fixture
def values(device):
    return torch.randn(60, generator=torch.Generator().manual_seed(0), dtype=torch.float64).exp().to(device)


def test_the_interval_of_a_mean_agrees_with_scipy(values):
    expected = stats.bootstrap([values.cpu().numpy()], np.mean, method="percentile", rng=0).confidence_interval
    interval = mean_interval(values, torch.arange(60), draws=20_000)
    assert list(map(float, interval)) == pytest.approx(list(expected), abs=0.02)


def test_more_slices_of_the_same_patients_add_no_confidence(values):
    patients = torch.arange(60) * 7
    torch.testing.assert_close(mean_interval(values.repeat(20), patients.repeat(20)), mean_interval(values, patients))


def test_weights_count_the_draws_of_each_patient(device, monkeypatch):
    monkeypatch.setattr("medkin.retrieval.intervals.TILE", 40)
    seen = []

    def statistic(weights):
        seen.append(weights)
        return torch.stack([weights[:, 0], weights[:, 2] / weights[:, 2]], 1)

    low, high = bootstrap(statistic, torch.tensor([5, 5, 9, 5], device=device), draws=205)
    weights = torch.cat(seen)
    assert len(weights) == 205 and max(map(len, seen)) == 10
    assert (weights[:, [1, 3]] == weights[:, :1]).all() and (weights[:, 0] + weights[:, 2] == 2).all()
    assert (low.tolist(), high.tolist()) == ([0, 1], [2, 1])


def test_the_seed_alone_decides_the_draws(values):
    before, patients = torch.get_rng_state(), torch.arange(60)
    assert mean_interval(values, patients) == mean_interval(values, patients) != mean_interval(values, patients, seed=1)
    assert torch.equal(torch.get_rng_state(), before)


def test_fewer_than_two_patients_give_no_interval(values):
    assert all(end.isnan() for end in mean_interval(values, torch.zeros(60, dtype=torch.int64)))
