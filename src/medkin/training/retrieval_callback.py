"""Retrieval scores at the end of every validation epoch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import lightning as L
import numpy as np
import pandas as pd
import torch

from medkin.errors import UserError
from medkin.evaluation.scores import DEPTH, LOGGED_MEASURES, retrieval_scores
from medkin.evaluation.sides import embedded
from medkin.inference.outputs import Outputs
from medkin.retrieval import Ranking
from medkin.training.collector import Collector
from medkin.training.loggers import use_legal_names

REQUIRED, OPTIONAL = ("embeddings", "labels", "ids"), ("patients", "copies", "cases", "predictions")


def _copy_codes(copies: Any) -> np.ndarray:
    """As objects, since NumPy would make a NaN among strings the text "nan", which all such items would share."""
    codes = copies.tolist() if hasattr(copies, "tolist") else copies
    return np.array([None if pd.isna(c) or (c == "" if isinstance(c, str) else c < 0) else c for c in codes], object)


class RetrievalCallback(L.Callback):
    """Logs `val/MEASURE/precision@K`, with recall, chance and ceiling. Each item queries the other patients' items.

    `validation_step` returns a dict of `embeddings`, `labels` and `ids`, or those three in that order. Several labels
    an item are (B, L) of 0 and 1. The dict may add `patients`; `copies`, a code that copies of one picture share, and
    that is missing, empty or negative for none; `cases`, to score each case's mean embedding; and `predictions`, class
    probabilities whose group ranks first.

    Args:
        measures: The measures to rank by.
        k: How many hits to score.
    """

    def __init__(self, measures: Sequence[str] = LOGGED_MEASURES, k: int = DEPTH) -> None:
        self.measures, self.k = [Ranking(measure).measure for measure in measures], k
        self.collectors: dict[int, Collector] = defaultdict(Collector)

    def setup(self, trainer: L.Trainer, module: L.LightningModule, stage: str) -> None:
        use_legal_names(trainer)

    def on_validation_batch_end(
        self, trainer: L.Trainer, module: L.LightningModule, outputs: Any, batch: Any, index: int, loader: int = 0
    ) -> None:
        if isinstance(outputs, tuple | list) and len(outputs) == len(REQUIRED):
            outputs = dict(zip(REQUIRED, outputs, strict=True))
        if not (isinstance(outputs, Mapping) and all(name in outputs for name in REQUIRED)):
            raise UserError("RetrievalCallback needs validation_step to return embeddings, labels and ids, as a dict.")
        if not trainer.sanity_checking and outputs["labels"] is not None:
            columns = {name: outputs.get(name) for name in (*REQUIRED, *OPTIONAL)}
            if columns["copies"] is not None:
                columns["copies"] = _copy_codes(columns["copies"])
            self.collectors[loader].add(columns)

    def on_validation_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        for loader, collector in sorted(self.collectors.items()):
            if found := collector.drain():
                scores = self.scores(found, module.device)
                module.log_dict({f"val{loader or ''}/{name}": float(value) for name, value in scores.items()})

    def scores(self, found: dict[str, np.ndarray], device: torch.device) -> dict[str, float]:
        ids, predictions = found["ids"], torch.from_numpy(found["predictions"]) if "predictions" in found else None
        patients, cases = found.get("patients", ids), found.get("cases", ids)
        items = pd.DataFrame({"row": range(len(ids)), "patient": patients, "case": cases})
        if "copies" in found:
            items["copy"] = found["copies"]
        outputs = Outputs(items, torch.from_numpy(found["embeddings"]), predictions)
        outputs = outputs.by_case() if "cases" in found else outputs
        rankings = [Ranking(measure, group_first=predictions is not None) for measure in self.measures]
        labels = found["labels"]
        labels = (labels[:, 0] if labels.shape[1:] == (1,) else labels)[outputs.items["row"].to_numpy()]
        relevance = torch.tensor(labels == 1 if labels.ndim == 2 else pd.factorize(labels)[0], device=device)
        side = embedded(outputs, outputs, None, device)[0]._replace(labels=relevance)
        scores = retrieval_scores(side, side, rankings, self.k)
        return {name: value for name, value in scores.items() if "/" in name}
