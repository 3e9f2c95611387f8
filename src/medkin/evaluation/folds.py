"""Scores of out-of-fold outputs, and paired differences between models that share the folds."""

import pandas as pd
import torch
from torch import Tensor

from medkin.evaluation.head import head_bases, head_chance, head_statistics
from medkin.evaluation.intervals import Basis, Scores, Statistics, estimate, means, over_classes
from medkin.evaluation.queries import query_bases
from medkin.evaluation.scores import K
from medkin.inference.outputs import Outputs, embedded, patient_codes
from medkin.retrieval import Ranking, score_limits, score_queries

PRECISION = f"precision@{K}"


class OutOfFold:
    """One model's outputs for every item, each from the fold that held it out.

    Answers are pooled over the folds. Embeddings of different folds do not compare, so an item queries its own fold.
    """

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.folds: list[Outputs] = []
        self.precisions: dict[str, list[Tensor]] = {}  # Each fold's queries' own, chance and ceiling, by prefix.

    def add(self, outputs: Outputs, classes: list[str], ranking: Ranking) -> None:
        """`classes` are the fold's own, which lack any that its training split lacked."""
        answers = outputs.answers
        assert answers is not None
        if self.classes:
            sides = embedded(outputs, outputs)
            found = score_queries(ranking, *sides, (K,)), *score_limits(*sides, (K,))
            for prefix, values in zip(("", "chance/", "ceiling/"), found, strict=True):
                self.precisions.setdefault(prefix, []).append(values[PRECISION])
            places = torch.tensor([self.classes.index(name) for name in classes])
            answers = answers.new_zeros(len(answers), len(self.classes)).index_copy_(1, places, answers)
        self.folds.append(Outputs(outputs.items.assign(fold=len(self.folds)), outputs.embeddings[:, :0], answers))

    def pooled(self) -> Outputs:
        items = pd.concat([fold.items for fold in self.folds], ignore_index=True)
        answers = torch.cat([fold.answers for fold in self.folds if fold.answers is not None])
        return Outputs(items, answers[:, :0], answers)

    def statistics(self) -> Statistics:
        head = head_statistics(self.pooled(), self.classes)
        retrieval = means(self._precisions(""))
        return lambda weights: head(weights) | retrieval(weights)

    def bases(self) -> dict[str, Basis]:
        pooled = self.pooled()
        ceilings = {PRECISION: torch.cat(self.precisions["ceiling/"])} if self.classes else {}
        retrieval = query_bases(self._precisions(""), ceilings, patient_codes(pooled.items), mutual=True)
        return head_bases(pooled, self.classes) | retrieval

    def scores(self) -> Scores:
        """The pooled scores with their intervals and `chance/`, and their `fold_mean/` and `fold_std/` over folds."""
        pooled, statistics = self.pooled(), self.statistics()
        patients = patient_codes(pooled.items)
        each = statistics(torch.nn.functional.one_hot(torch.tensor(pooled.items["fold"].to_numpy())).T.double())
        table = pd.DataFrame({name: over_classes(values).numpy() for name, values in each.items()})
        spread = table.mean().add_prefix("fold_mean/").to_dict() | table.std().add_prefix("fold_std/").to_dict()
        limits = head_chance(pooled, self.classes) | estimate(means(self._precisions("chance/", "ceiling/")), patients)
        return estimate(statistics, patients, self.bases()) | limits | spread

    def gain_over(self, other: "OutOfFold") -> Scores:
        """This model's scores less the other's. Each bootstrap draw weighs the patients alike for both."""
        ours, theirs, their_bases = self.statistics(), other.statistics(), other.bases()

        def differences(weights: Tensor) -> dict[str, Tensor]:
            baseline = theirs(weights)
            return {name: values - baseline[name] for name, values in ours(weights).items()}

        bases = {name: basis.less(their_bases[name]) for name, basis in self.bases().items()}
        return estimate(differences, patient_codes(self.pooled().items), bases)

    def _precisions(self, *prefixes: str) -> dict[str, Tensor]:
        return {prefix + PRECISION: torch.cat(self.precisions[prefix]) for prefix in prefixes if self.classes}
