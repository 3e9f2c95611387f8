"""A head's scores as statistics of weighted items, with their chance levels and what their intervals rest on."""

import torch
from torch import Tensor

from medkin.evaluation.classification import class_scores
from medkin.evaluation.intervals import Basis, Scores, Statistics, effective_count, means
from medkin.inference.outputs import Outputs, codes, group_means, patient_codes


def head_statistics(outputs: Outputs, classes: list[str]) -> Statistics:
    """Items of a class that the model lacks carry no weight."""
    answers = outputs.answers
    assert answers is not None
    if not classes:
        return means({"mae": _errors(outputs)})
    labels = codes(outputs.items["label"], classes)
    return lambda weights: class_scores(answers, labels.clamp_min(0), weights * (labels >= 0), classes)


def head_chance(outputs: Outputs, classes: list[str]) -> Scores:
    """What is had without looking: by the best constant answer, or by guessing each class as often as it occurs."""
    if not classes:
        values = outputs.items["value"]
        return {"chance/mae": float((values - values.median()).abs().mean())}
    shares = outputs.items["label"][outputs.items["label"].isin(classes)].value_counts(normalize=True)
    shares = shares[shares > 0]
    if shares.empty:
        return {}
    chance = {"accuracy": shares.max(), "auroc": 0.5, "mae": 2 * (1 - shares.max()) / len(classes)}
    chance |= dict.fromkeys(("balanced_accuracy", "pr_auc", "f1", "precision"), 1 / len(shares))
    chance |= {f"sensitivity/{name}": shares.get(name, 0) for name in classes}
    chance |= {f"specificity/{name}": 1 - shares.get(name, 0) for name in classes}
    return {f"chance/{name}": float(value) for name, value in chance.items()}


def head_bases(outputs: Outputs, classes: list[str]) -> dict[str, Basis]:
    assert outputs.answers is not None
    patients = patient_codes(outputs.items)
    if not classes:
        return {"mae": _regression_basis(outputs, patients)}
    labels = codes(outputs.items["label"], classes)
    patients, predicted, labels = (column[labels >= 0] for column in (patients, outputs.answers.argmax(1), labels))
    inside, outside, called = (
        torch.stack([effective_count(patients[side(c)]) for c in range(len(classes))])
        for side in (labels.eq, labels.ne, predicted.eq)
    )
    rarer = inside.minimum(outside)
    return {
        "accuracy": Basis(effective_count(patients)),
        "balanced_accuracy": Basis(inside),
        # Two classes' areas are one and the same, so together they have no more patients than either.
        "auroc": Basis(rarer / 2 if inside.count_nonzero() == 2 else rarer),
        # A sample's average precision runs high. It takes more spread and two extra patients: a miss, a false alarm.
        "pr_auc": Basis(inside / 2, reach=1.2),
        "f1": Basis(inside),
        "precision": Basis(called),
        "mae": Basis(effective_count(patients), most=min(1, 2 / len(classes))),
        **{f"sensitivity/{name}": Basis(inside[c]) for c, name in enumerate(classes)},
        **{f"specificity/{name}": Basis(outside[c]) for c, name in enumerate(classes)},
    }


def _errors(outputs: Outputs) -> Tensor:
    assert outputs.answers is not None
    return (outputs.answers[:, 0] - torch.tensor(outputs.items["value"].to_numpy(float))).abs()


def _regression_basis(outputs: Outputs, patients: Tensor) -> Basis:
    """An error has no bound, so the extra patient's is three times the worst one's, and at least the chance level."""
    errors = _errors(outputs)
    errors, patients = errors[errors.isfinite()], patients[errors.isfinite()]
    worst = float(group_means(errors[:, None], patients.unique(return_inverse=True)[1]).max()) if len(errors) else 0.0
    return Basis(effective_count(patients), most=max(3 * worst, head_chance(outputs, [])["chance/mae"]))
