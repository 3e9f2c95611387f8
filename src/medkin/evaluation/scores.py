"""The flat table of scores that `test` writes and training logs."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from medkin.evaluation.classification import classification_scores
from medkin.evaluation.head import head_bases, head_chance, head_statistics
from medkin.evaluation.intervals import Scores, estimate, means
from medkin.evaluation.queries import query_bases, sample_queries
from medkin.inference.outputs import Outputs, codes, embedded, patient_codes
from medkin.retrieval import Embedded, Ranking, by_class, score_limits, score_queries

K = 10
LOGGED_MEASURES = ("rdbsm", "tanimoto", "cosine")
# mAP ranks the whole gallery for every query, which past this many pairs takes longer than the rest of a test.
MAX_MAP_PAIRS = 10**8


def head_scores(outputs: Outputs, classes: list[str], intervals: bool = False) -> Scores:
    """Classification or regression scores, each beside its chance level."""
    if outputs.answers is None:
        return {}
    bases = head_bases(outputs, classes) if intervals else None
    scores = estimate(head_statistics(outputs, classes), patient_codes(outputs.items), bases)
    if classes and outputs.network is not None:
        labels = codes(outputs.items["label"], classes)
        own = classification_scores(outputs.network, labels.clamp_min(0), (labels >= 0)[None].double(), classes)
        scores |= {f"network/{name}": own[name].item() for name in ("accuracy", "balanced_accuracy", "auroc", "f1")}
    return scores | head_chance(outputs, classes)


def rankings_beside(ranking: Ranking, measures: Iterable[str]) -> list[Ranking]:
    """`ranking`, then the same with each other measure in its place."""
    others = [replace(ranking, measure=measure, blocks=()) for measure in measures]
    return list(dict.fromkeys([ranking, *others]))


def retrieval_scores(
    queries: Embedded, gallery: Embedded, rankings: list[Ranking], k: int = K, thorough: bool = False
) -> Scores:
    """Each ranking's scores under its name, the first one's also bare, then chance and the ceiling.

    `thorough` adds mAP and intervals. Without it a sample of many queries asks, so time grows with the gallery alone.
    """
    assert queries.labels is not None
    labels, weights = queries.labels.cpu(), torch.ones(len(queries.labels), dtype=torch.float64)
    if not thorough:
        rows, weights = sample_queries(labels)
        queries, labels = queries.take(rows.to(queries.labels.device)), labels[rows]
    full = thorough and len(queries.embeddings) * len(gallery.embeddings) <= MAX_MAP_PAIRS
    chance, ceiling = ({name: v.cpu() for name, v in one.items()} for one in score_limits(queries, gallery, (k,), full))
    precision = f"precision@{k}"
    values: dict[str, Tensor] = {}
    for ranking in rankings:
        found = score_queries(ranking, queries, gallery, (k,), full)
        values |= {f"{ranking.name}/{name}": found[name].cpu() for name in chance}
    values = {precision: values[f"{rankings[0].name}/{precision}"]} | values

    patients = torch.arange(len(labels)) if queries.patients is None else queries.patients.cpu()
    bases = None
    if thorough:
        mutual = gallery.patients is None or bool(torch.isin(patients, gallery.patients.cpu()).any())
        bases = query_bases(values, ceiling, patients, mutual)
    scores = estimate(lambda drawn: means(values)(drawn * weights), patients, bases)
    for prefix, limit in (("chance/", chance), ("ceiling/", ceiling)):
        scores |= {prefix + name: mean.item() for name, mean in means(limit)(weights[None]).items()}
    for prefix, source in (("", values), ("chance/", chance), ("ceiling/", ceiling)):
        each = torch.tensor(list(by_class(source[precision], labels).values()), dtype=torch.float64)
        scores[f"{prefix}balanced_{precision}"] = each.nanmean().item()
    return scores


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


def is_regression(scores: Scores) -> bool:
    return "mae" in scores and "accuracy" not in scores


def selection_score(scores: Scores) -> float:
    """What model selection maximises. Each part weighs the classes equally, so imbalance cannot fool it."""
    if is_regression(scores):
        return -scores["mae"]
    parts = [scores.get(name, torch.nan) for name in ("auroc", "balanced_accuracy", f"balanced_precision@{K}")]
    return torch.tensor(parts, dtype=torch.float64).nanmean().item()
