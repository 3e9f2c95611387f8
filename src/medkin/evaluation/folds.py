"""Scores of out-of-fold outputs, and paired differences between models that share the folds."""

import pandas as pd
import torch
from torch import Tensor

from medkin.evaluation.outputs import Outputs, embedded
from medkin.evaluation.scores import K, Scores, Statistics, class_bases, estimate, head_statistics, means, patients_of
from medkin.retrieval import Ranking, score_queries


class OutOfFold:
    """One model's outputs for every item, each from the fold that held it out.

    Answers are pooled over the folds. Embeddings of different folds do not compare, so an item queries its own fold.
    """

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.folds: list[Outputs] = []
        self.precisions: list[Tensor] = []

    def add(self, outputs: Outputs, classes: list[str], ranking: Ranking) -> None:
        """`classes` are the fold's own, which lack any that its training split lacked."""
        answers = outputs.answers
        assert answers is not None
        if self.classes:
            self.precisions.append(score_queries(ranking, *embedded(outputs, outputs), (K,))[f"precision@{K}"])
            places = torch.tensor([self.classes.index(name) for name in classes])
            answers = answers.new_zeros(len(answers), len(self.classes)).index_copy_(1, places, answers)
        self.folds.append(Outputs(outputs.items.assign(fold=len(self.folds)), outputs.embeddings[:, :0], answers))

    def pooled(self) -> Outputs:
        items = pd.concat([fold.items for fold in self.folds], ignore_index=True)
        answers = torch.cat([fold.answers for fold in self.folds if fold.answers is not None])
        return Outputs(items, answers[:, :0], answers)

    def statistics(self) -> Statistics:
        head = head_statistics(self.pooled(), self.classes)
        retrieval = means({f"precision@{K}": torch.cat(self.precisions)} if self.classes else {})
        return lambda weights: head(weights) | retrieval(weights)

    def scores(self) -> Scores:
        """The pooled scores with their intervals, and under `fold_mean/` and `fold_std/` their spread over folds."""
        pooled, statistics = self.pooled(), self.statistics()
        each = statistics(torch.nn.functional.one_hot(torch.tensor(pooled.items["fold"].to_numpy())).T.double())
        table = pd.DataFrame({name: values.numpy() for name, values in each.items()})
        spread = table.mean().add_prefix("fold_mean/").to_dict() | table.std().add_prefix("fold_std/").to_dict()
        return (
            estimate(statistics, patients_of(pooled), intervals=True, bases=class_bases(pooled, self.classes)) | spread
        )

    def gain_over(self, other: "OutOfFold") -> Scores:
        """This model's scores less the other's. Each bootstrap draw takes the same patients for both."""
        ours, theirs = self.statistics(), other.statistics()

        def differences(weights: Tensor) -> dict[str, Tensor]:
            baseline = theirs(weights)
            return {name: values - baseline[name] for name, values in ours(weights).items()}

        return estimate(differences, patients_of(self.pooled()), intervals=True, signed=True)
