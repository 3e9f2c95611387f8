"""Logistic heads against scikit-learn, and a stack that is no worse than its best branch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from medkin.networks import Stacking
from medkin.networks.calibration import Calibration, Prior
from medkin.networks.links import Sigmoid, Softmax
from medkin.networks.logistic import fit_logistic


def classes(count, width, seed, signal=1.0):
    random, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 3
    features = torch.randn(count, width, generator=random)
    features[:, :3] += signal * F.one_hot(labels)
    return features, labels


@pytest.mark.parametrize("width", [6, 120])
def test_softmax_regression_and_its_folds_are_scikit_learns(width, device):
    features, labels = classes(90, width, 0, 2)
    features, folds = features / width**0.5, torch.arange(90) // 9
    head = fit_logistic(*(x.to(device) for x in (features, F.one_hot(labels).float(), folds)), Softmax())
    weight, bias, held_out, penalty = (x.cpu() for x in head)
    oracle = LogisticRegression(C=1 / penalty[0].item(), tol=1e-8, max_iter=1000)
    expected = oracle.fit(features, labels).predict_proba(features)
    np.testing.assert_allclose((features @ weight + bias).softmax(1), expected, atol=5e-3)
    expected = oracle.fit(features[9:], labels[9:]).predict_proba(features[:9])
    np.testing.assert_allclose(held_out[:9].softmax(1), expected, atol=5e-3)


def test_each_label_learns_from_the_items_that_know_it():
    features, labels = classes(90, 6, 1, 2)
    wanted = F.one_hot(labels).float()
    wanted[::4, 1] = torch.nan
    head, known = fit_logistic(features / 2, wanted, torch.arange(90) % 10, Sigmoid()), wanted[:, 1].isfinite()
    oracle = LogisticRegression(C=1 / head.penalty[0].item(), tol=1e-8).fit(features[known] / 2, wanted[known, 1])
    found = (features / 2 @ head.weight + head.bias).sigmoid()[:, 1]
    np.testing.assert_allclose(found, oracle.predict_proba(features / 2)[:, 1], atol=5e-3)


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_noise_costs_a_stack_next_to_nothing(seed, logistic):
    def loss(names):
        sides = []
        for count in (90, 3000):
            good, labels = classes(count, 5, seed + count, 2.5)
            noise = {f"noise{n}": classes(count, width, 10 * seed + n, 0)[0] for n, width in enumerate((3, 40, 400))}
            sides.append(({"good": good} | noise, labels))
        (training, labels), (test, truth) = sides
        stack = Stacking(
            {name: training[name].shape[1] for name in names}, names, [], {}, Softmax(), 3, logistic=logistic
        )
        stack.fit(training, labels, F.one_hot(labels).float(), torch.arange(90))
        return F.cross_entropy(stack.logits(stack(test)), truth)

    assert loss(["good", "noise0", "noise1", "noise2"]) < loss(["good"]) + 0.03


def test_a_head_that_has_learned_nothing_is_left_out_on_a_dozen_items():
    labels = torch.arange(12) % 3
    wanted, guesses = F.one_hot(labels).float(), 3 * torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    calibration = Calibration(Softmax())
    calibration.fit(torch.stack([guesses, 4 * wanted], 1), wanted, torch.zeros(3), torch.arange(12), Prior())
    assert not calibration.weight[0].any() and calibration.weight[1].all()


def test_a_branch_gets_its_share_of_the_likeness():
    stack = Stacking({"wide": 50, "place": 2}, ["place"], [], {}, Softmax(), 3, likeness={"place": 0.3})
    features = torch.randn(200, 52, generator=torch.Generator().manual_seed(0))
    variances = (features * stack.emphasis(features)).var(0)
    assert variances[50:].sum() / variances.sum() == pytest.approx(0.3)
