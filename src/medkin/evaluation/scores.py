"""The flat table of scores that `test` writes and training logs."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from medkin.evaluation.classification import classification_scores
from medkin.evaluation.outputs import Outputs, codes, embedded, patient_codes
from medkin.retrieval import Embedded, Ranking, bootstrap, by_class, score_queries

K = 10
LOGGED_MEASURES = ("rdbsm", "tanimoto", "cosine")
# mAP ranks the whole gallery for every query, which past this many pairs takes longer than the rest of a test.
MAX_MAP_PAIRS = 10**8

Scores = dict[str, float]
Statistics = Callable[[Tensor], dict[str, Tensor]]


def widening(patients: int) -> float:
    """Student's correction. A bootstrap of few patients alone gives far too narrow an interval."""
    from scipy.special import ndtri, stdtrit

    return (patients / max(1, patients - 1)) ** 0.5 * float(stdtrit(patients - 1, 0.975) / ndtri(0.975))


def estimate(
    statistics: Statistics, patients: Tensor, intervals: bool, signed: bool = False, bases: dict[str, int] | None = None
) -> Scores:
    """Each statistic with every item counted once and, if asked, its 95% interval as `NAME_low` and `NAME_high`.

    Unless the statistics are `signed` differences, an interval stops at 0 and, but for an error's, at 1.
    `bases` counts the patients behind each statistic that does not rest on them all.
    """
    scores = {name: value.item() for name, value in statistics(torch.ones(1, len(patients)).double()).items()}
    if not intervals:
        return scores
    values = torch.tensor(list(scores.values()), dtype=torch.float64)
    ends = bootstrap(lambda weights: torch.stack(list(statistics(weights).values()), 1), patients)
    count = len(patients.unique())
    low, high = (values + widening(count) * (end - values) for end in ends)
    if not signed:
        top = values.new_tensor([torch.inf if name == "mae" else 1 for name in scores])
        # Every draw of a perfect score is perfect too, so it takes Clopper and Pearson's end for n right of n.
        unbroken = 0.025 ** (1 / values.new_tensor([(bases or {}).get(name, count) for name in scores]))
        low, high = torch.where(low > top - 1e-9, unbroken, low).clamp_min(0), high.minimum(top)
    rows = zip(scores, torch.stack([values, low.minimum(values), high.maximum(values)], 1).tolist(), strict=True)
    return {name + end: value for name, row in rows for end, value in zip(("", "_low", "_high"), row, strict=True)}


def means(values: dict[str, Tensor]) -> Statistics:
    """The weighted mean of each set of per-item values, leaving out NaN."""
    return lambda weights: {
        name: weights @ v.nan_to_num() / (weights @ v.isfinite().double()) for name, v in values.items()
    }


def patients_of(outputs: Outputs) -> Tensor:
    return patient_codes(outputs.items)


def head_statistics(outputs: Outputs, classes: list[str]) -> Statistics:
    """The head's scores as a function of item weights. Items of a class that the model lacks carry no weight."""
    answers = outputs.answers
    if answers is None:
        return lambda _: {}
    if not classes:
        return means({"mae": (answers[:, 0] - torch.tensor(outputs.items["value"].to_numpy(float))).abs()})
    labels = codes(outputs.items["label"], classes)
    return lambda weights: classification_scores(answers, labels.clamp_min(0), weights * (labels >= 0), classes)


def class_bases(outputs: Outputs, classes: list[str]) -> dict[str, int]:
    """The patients behind each class's own scores."""
    labels, patients = outputs.items["label"], outputs.items["patient"]
    sides = {"sensitivity": labels.eq, "specificity": labels.ne}
    return {f"{score}/{name}": patients[side(name)].nunique() for score, side in sides.items() for name in classes}


def head_scores(outputs: Outputs, classes: list[str], intervals: bool = False) -> Scores:
    """Classification or regression scores, beside what a constant answer would get."""
    if outputs.answers is None:
        return {}
    bases = class_bases(outputs, classes) if intervals else None
    scores = estimate(head_statistics(outputs, classes), patients_of(outputs), intervals, bases=bases)
    if not classes:
        values = outputs.items["value"]
        return scores | {"chance/mae": (values - values.median()).abs().mean()}
    if outputs.network is not None:
        own = head_scores(replace(outputs, answers=outputs.network, network=None), classes)
        scores |= {f"network/{name}": own[name] for name in ("accuracy", "balanced_accuracy", "auroc", "f1")}
    shares = outputs.items["label"][outputs.items["label"].isin(classes)].value_counts(normalize=True)
    if shares.empty:
        return scores
    chance = {"accuracy": shares.max(), "balanced_accuracy": 1 / len(shares), "auroc": 0.5, "pr_auc": 1 / len(shares)}
    return scores | {f"chance/{name}": float(value) for name, value in chance.items()}


def rankings_beside(ranking: Ranking, measures: Iterable[str]) -> list[Ranking]:
    """`ranking`, then the same with each other measure in its place."""
    others = [replace(ranking, measure=measure, blocks=()) for measure in measures]
    return list(dict.fromkeys([ranking, *others]))


def retrieval_scores(
    queries: Embedded, gallery: Embedded, rankings: list[Ranking], k: int = K, thorough: bool = False
) -> Scores:
    """Each ranking's scores under its name, the first one's also bare. `thorough` adds mAP and intervals."""
    assert queries.labels is not None
    full = thorough and len(queries.embeddings) * len(gallery.embeddings) <= MAX_MAP_PAIRS
    values: dict[str, Tensor] = {}
    for ranking in rankings:
        found = {name: v.cpu() for name, v in score_queries(ranking, queries, gallery, (k,), full).items()}
        limits = {f"chance/precision@{k}": found.pop("chance"), f"ceiling/precision@{k}": found.pop(f"ceiling@{k}")}
        values |= {f"{ranking.name}/{name}": v for name, v in found.items()}
    own = values[f"{rankings[0].name}/precision@{k}"]
    patients = torch.arange(len(own)) if queries.patients is None else queries.patients.cpu()
    scores = estimate(means({f"precision@{k}": own} | values), patients, thorough)
    balanced = torch.tensor(list(by_class(own, queries.labels).values()), dtype=torch.float64).nanmean().item()
    return scores | {f"balanced_precision@{k}": balanced} | {name: v.nanmean().item() for name, v in limits.items()}


def evaluate(
    outputs: Outputs,
    classes: list[str],
    rankings: list[Ranking],
    thorough: bool = False,
    gallery: Outputs | None = None,
    device: torch.device | str = "cpu",
) -> Scores:
    """Every score of some labelled items. Each queries the rest, or `gallery`. A regression has no retrieval score."""
    scores = {"items": len(outputs.items)} | head_scores(outputs, classes, thorough)
    if outputs.items["label"].notna().any():
        scores |= retrieval_scores(*embedded(outputs, gallery or outputs, device), rankings, K, thorough)
    return scores


def selection_score(scores: Scores) -> float:
    """What model selection maximises. Each part weighs the classes equally, so imbalance cannot fool it."""
    if "chance/mae" in scores:
        return -scores["mae"]
    parts = [scores.get(name, torch.nan) for name in ("auroc", "balanced_accuracy", f"balanced_precision@{K}")]
    return torch.tensor(parts, dtype=torch.float64).nanmean().item()
