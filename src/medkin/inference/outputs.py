"""What a model makes of some items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.retrieval import Embedded


def codes(names: pd.Series | Sequence[object], known: Sequence[object]) -> Tensor:
    """Each name's place in `known`, or -1."""
    return torch.tensor(pd.Index(known, dtype=object).get_indexer(pd.Index(names, dtype=object)), dtype=torch.int64)


def distinct(*columns: pd.Series) -> list[object]:
    return list(pd.concat([column.astype(object) for column in columns]).dropna().unique())


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """(N, D) → (G, D), for groups numbered from 0."""
    sizes = groups.bincount()
    sums = values.new_zeros(len(sizes), values.shape[1], dtype=torch.float64).index_add_(0, groups, values.double())
    return (sums / sizes[:, None]).float()


@dataclass
class Outputs:
    """Row for row with `items`, which has at least `id`, `case`, `label`, `value` and `patient`.

    It may add `copy`, which copies of one picture share, and `group`, which the patients that copies tie share.

    Attributes:
        embeddings: (N, D).
        answers: The final head's class shares (N, K), or its number (N, 1) in a regression. None with no head.
        network: The network's own head's answers, where another head is the final one.
    """

    items: pd.DataFrame
    embeddings: Tensor
    answers: Tensor | None = None
    network: Tensor | None = None

    def take(self, chosen: pd.Series | np.ndarray) -> "Outputs":
        rows = torch.from_numpy(np.flatnonzero(chosen))
        answers, network = (None if part is None else part[rows] for part in (self.answers, self.network))
        return Outputs(self.items.iloc[rows.numpy()].reset_index(drop=True), self.embeddings[rows], answers, network)

    def by_case(self) -> "Outputs":
        """One row a volume, with the mean of its slices' embeddings and answers."""
        cases = self.items.drop_duplicates("case").reset_index(drop=True)
        groups = codes(self.items["case"], list(cases["case"]))
        answers, network = (
            None if part is None else group_means(part, groups) for part in (self.answers, self.network)
        )
        if "copy" in cases:
            cases["copy"] = cases["case"].map(_case_copies(self.items))
        return replace(
            self,
            items=cases.assign(id=cases["case"]),
            embeddings=group_means(self.embeddings, groups),
            answers=answers,
            network=network,
        )

    def predicted(self, classes: list[str]) -> list[str] | list[None]:
        if self.answers is None or not classes:
            return [None] * len(self.items)
        return [classes[i] for i in self.answers.argmax(1).tolist()]


def _case_copies(items: pd.DataFrame) -> pd.Series:
    """A case is a copy of another only if they hold the same pictures: a shared blank slice does not tie them."""
    whole = items[~items["case"].isin(items["case"][items["copy"].isna()])]
    return whole["copy"].astype(str).groupby(whole["case"]).agg(lambda names: "|".join(sorted(set(names))))


def _numbered(name: str, tables: Sequence[pd.DataFrame]) -> Tensor:
    """A column's codes down the tables in turn, from 0 in the order met, and -1 where it is missing."""
    columns = [table[name].to_numpy(object) if name in table else np.full(len(table), None) for table in tables]
    return torch.tensor(pd.factorize(np.concatenate(columns))[0], dtype=torch.int64)


def patient_codes(*tables: pd.DataFrame) -> Tensor:
    """Each item's patient, down the tables in turn. The patients of one `group` count as one."""
    patients = _numbered("patient", tables)
    if not any("group" in table for table in tables):
        return patients
    # By way of the patient, so that one whose group only some rows give is still one patient.
    groups = pd.Series(_numbered("group", tables).numpy()).groupby(patients.numpy()).transform("max").to_numpy()
    return torch.tensor(pd.factorize(np.where(groups < 0, patients.numpy(), groups + len(patients)))[0])


def embedded(queries: Outputs, gallery: Outputs, device: torch.device | str = "cpu") -> tuple[Embedded, Embedded]:
    """Both sides as tensors, with their labels, patients and copies numbered alike."""
    tables = (queries.items,) if queries is gallery else (queries.items, gallery.items)
    labels, patients = _numbered("label", tables), patient_codes(*tables)
    copies = _numbered("copy", tables) if all("copy" in table for table in tables) else None

    def side(outputs: Outputs, rows: slice) -> Embedded:
        groups = None if outputs.answers is None else outputs.answers.argmax(1)
        own = None if copies is None else copies[rows]
        return Embedded(outputs.embeddings, labels[rows], patients[rows], groups, own).to(device)

    asking = side(queries, slice(len(queries.items)))
    return asking, asking if queries is gallery else side(gallery, slice(len(queries.items), None))
