"""Classification scores under item weights (R, N), so that one definition gives a score and its bootstrap."""

import torch
from torch import Tensor

from medkin.evaluation.intervals import over_classes


def tally(weights: Tensor, bins: Tensor, count: int) -> Tensor:
    return weights.new_zeros(len(weights), count).index_add_(1, bins, weights)


def curve(shares: Tensor, positive: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weight of the positives and of the negatives at each distinct score, from the highest down."""
    values, places = (-shares).unique(return_inverse=True)
    return tally(weights * positive, places, len(values)), tally(weights * ~positive, places, len(values))


def areas(shares: Tensor, positive: Tensor, weights: Tensor) -> Tensor:
    """(2, R): the area under the ROC curve, ties counting half, and the average precision."""
    hits, misses = curve(shares, positive, weights)
    found, false = hits.cumsum(1), misses.cumsum(1)
    roc = (misses * (found - hits / 2)).sum(1) / (found[:, -1] * false[:, -1])
    precision = (hits * found / (found + false)).nansum(1) / found[:, -1]
    return torch.stack([roc, precision.masked_fill(roc.isnan(), torch.nan)])


def classification_scores(shares: Tensor, labels: Tensor, weights: Tensor, classes: list[str]) -> dict[str, Tensor]:
    """Each score as (R,), from class shares (N, K). Means over classes are unweighted, and leave absent classes out."""
    return {name: over_classes(values) for name, values in class_scores(shares, labels, weights, classes).items()}


def class_scores(shares: Tensor, labels: Tensor, weights: Tensor, classes: list[str]) -> dict[str, Tensor]:
    """The same, but with each mean over classes still as (R, K), and NaN for an absent class."""
    predicted = shares.argmax(1)
    actual, called = tally(weights, labels, len(classes)), tally(weights, predicted, len(classes))
    right, total = tally(weights * (predicted == labels), labels, len(classes)), actual.sum(1, keepdim=True)
    sensitivity, specificity = right / actual, 1 - (called - right) / (total - actual)
    precision = (right / called).nan_to_num().masked_fill(actual == 0, torch.nan)
    f1 = (2 * right / (actual + called)).masked_fill(actual == 0, torch.nan)
    auroc, pr_auc = torch.stack([areas(shares[:, c], labels == c, weights) for c in range(len(classes))], 2)
    errors = (shares - torch.nn.functional.one_hot(labels, len(classes))).abs().double().mean(1)
    return {
        "accuracy": right.sum(1) / total[:, 0],
        "balanced_accuracy": sensitivity,
        "auroc": auroc,
        "pr_auc": pr_auc,
        "f1": f1,
        "precision": precision,
        "mae": weights @ errors / total[:, 0],
        **{f"sensitivity/{name}": sensitivity[:, c] for c, name in enumerate(classes)},
        **{f"specificity/{name}": specificity[:, c] for c, name in enumerate(classes)},
    }
