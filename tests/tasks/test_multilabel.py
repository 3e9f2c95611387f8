import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch import nn

from medkin.model.vote import NeighbourVote
from medkin.networks import SVM, Forest
from medkin.retrieval import Ranking
from medkin.tasks.multiclass import MultiClass
from medkin.tasks.multilabel import MultiLabel, PerLabel, SigmoidHead, join_labels, split_labels
from medkin.tasks.regression import Regression

NAN = float("nan")
TASK = MultiLabel(classes=tuple("abcd"))


def study(seed, unknown):
    """Probabilities with ties, and labels of which no item has the third."""
    random = np.random.default_rng(seed)
    truth = (random.random((120, 4)) < [0.5, 0.2, 0, 0.1]).astype(float)
    probabilities = (0.3 * truth + 0.7 * random.random(truth.shape)).round(1)
    truth[random.random(truth.shape) < unknown] = NAN
    return torch.tensor(probabilities).float(), torch.tensor(truth).float(), random.integers(1, 4, 120)


def final(task, predictions, targets, weights):
    scores = task.statistics(predictions, targets)(torch.tensor(weights)[None].double())
    return {name: values.nanmean().item() for name, values in scores.items()}


def test_labels_are_coded_as_on_paper():
    items = pd.DataFrame({"label": ["a|d", "b|?a", "(none)", None, "z"]})
    expected = [[1, 0, 0, 1], [NAN, 1, 0, 0], [0, 0, 0, 0], [NAN] * 4, [0, 0, 0, 0]]
    torch.testing.assert_close(TASK.encode(items), torch.tensor(expected), equal_nan=True)
    assert TASK.decode(torch.tensor([[0.9, 0.1, 0.2, 0.6], [0.5, 0.1, 0, 0]])) == ["a|d", "(none)"]
    assert split_labels(join_labels(["d", "b"], ["a"])) == (["b", "d"], ["a"])
    assert TASK.strata(pd.DataFrame({"label": ["a|b", "a", "a|c", "c"]})).tolist() == ["b", "a", "c", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_scikit_learns_on_the_known_labels(seed):
    probabilities, truth, weights = study(seed, unknown=0.2)
    ours, expected = final(TASK, probabilities, truth, weights), {}
    for name, p, y in zip("abd", probabilities.T[[0, 1, 3]].numpy(), truth.T[[0, 1, 3]].numpy(), strict=True):
        known = np.isfinite(y)
        p, y, how = p[known], y[known], {"sample_weight": weights[known]}
        expected[name] = {
            "auroc": metrics.roc_auc_score(y, p, **how),
            "pr_auc": metrics.average_precision_score(y, p, **how),
            "f1": metrics.f1_score(y, p > 0.5, **how),
            "precision": metrics.precision_score(y, p > 0.5, **how),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, p > 0.5, **how),
        }
        assert ours[f"auroc/{name}"] == pytest.approx(expected[name]["auroc"])
    means = pd.DataFrame(expected).mean(axis=1).to_dict()
    assert {name: ours[name] for name in means} == pytest.approx(means)
    assert np.isnan(ours["auroc/c"])


def test_accuracy_asks_for_every_label_to_be_right():
    probabilities, truth, weights = study(0, unknown=0)
    expected = metrics.accuracy_score(truth, probabilities > 0.5, sample_weight=weights)
    assert final(TASK, probabilities, truth, weights)["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", [TASK, MultiClass(classes=TASK.classes), Regression()], ids=lambda task: task.kind)
def test_an_epochs_scores_come_from_torchmetrics_and_equal_the_final_ones(task, seed, monkeypatch):
    predictions, targets, _ = study(seed, unknown=0.2)
    if task.kind == "classification":
        predictions, targets = (
            (4 * predictions).softmax(1),
            targets.nan_to_num().argmax(1) - (targets[:, 2] != 0).long(),
        )
    elif task.kind == "regression":
        predictions, targets = predictions[:, :1], targets[:, 0]
    expected = final(task, predictions, targets, np.ones(120))
    monkeypatch.setattr(type(task), "statistics", None)
    assert task.epoch_scores(predictions, targets) == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("criterion", [None, nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0, 3.0]))])
def test_an_unknown_label_has_no_loss_and_no_gradient(criterion):
    targets, losses = torch.tensor([[1, NAN], [0, 1]]), []
    for guess in (-5.0, 5.0):
        logits = torch.tensor([[0.3, guess], [0.1, -0.2]], requires_grad=True)
        losses.append(SigmoidHead(1, 2).loss(logits, targets, criterion))
        assert torch.autograd.grad(losses[-1], logits)[0].ne(0).tolist() == [[True, False], [True, True]]
    assert losses[0] == losses[1]


@pytest.mark.parametrize("build", [SVM, lambda: Forest(trees=20)])
def test_each_label_gets_its_own_classifier_and_keeps_it(build):
    inputs = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    labels = torch.cat([inputs[:, :2] > 0, torch.zeros(200, 1)], 1).float()
    labels[:100, 0] = NAN
    fitted, loaded = (PerLabel([build() for _ in range(3)]) for _ in range(2))
    fitted.fit(inputs, labels)
    loaded.load_state_dict(fitted.state_dict())
    assert loaded(inputs).equal(fitted(inputs))
    assert ((fitted(inputs) > 0.5)[:, :2] == (inputs[:, :2] > 0)).float().mean() > 0.9
    assert not fitted(inputs)[:, 2].any()


def test_a_neighbour_whose_label_is_unknown_has_no_vote_on_it():
    vote = NeighbourVote()
    vote.fit(torch.tensor([[0.0], [1], [2]]), torch.tensor([[1, NAN], [0, 1], [0, 0]]))
    expected = [[1 / (1 + 1 / 2 + 1 / 3), (1 / 2) / (1 / 2 + 1 / 3)]]
    torch.testing.assert_close(vote(torch.zeros(1, 1), Ranking("euclidean")), torch.tensor(expected))
