"""Outputs as retrieval takes them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.inference.outputs import Outputs
from medkin.retrieval import Embedded
from medkin.tasks import Task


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


def embedded(
    queries: Outputs, gallery: Outputs, task: Task | None, device: torch.device | str = "cpu"
) -> tuple[Embedded, Embedded]:
    """Both sides as tensors, with their patients and copies, and the task's labels, numbered alike."""
    tables = (queries.items,) if queries is gallery else (queries.items, gallery.items)
    labels = task.relevance(pd.concat([table[[task.column]] for table in tables], ignore_index=True)) if task else None
    copies = _numbered("copy", tables) if all("copy" in table for table in tables) else None
    everything = Embedded(torch.empty(sum(map(len, tables)), 0), labels, patient_codes(*tables), None, copies)

    def side(outputs: Outputs, rows: slice) -> Embedded:
        groups = None if outputs.predictions is None else outputs.predictions.argmax(1)
        return everything.take(rows)._replace(embeddings=outputs.embeddings, groups=groups).to(device)

    asking = side(queries, slice(len(queries.items)))
    return asking, asking if queries is gallery else side(gallery, slice(len(queries.items), None))
