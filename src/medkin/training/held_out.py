"""One pass over the validation or test items, as Lightning's loops make it."""

from typing import Any

import pandas as pd
import torch

from medkin.evaluation.scores import score_model
from medkin.inference.infer import outputs_of
from medkin.inference.inputs import Batch, unpack
from medkin.model.model import Model, float32_inference
from medkin.tasks.statistics import Scores
from medkin.training.collector import Collector


class HeldOut:
    def __init__(self, model: Model, items: pd.DataFrame) -> None:
        self.model, self.items, self.collector = model, items, Collector()
        self.relevance = model.task.relevance(items)

    def step(self, batch: Batch) -> dict[str, Any]:
        """Embed a batch and keep it. Returns what `RetrievalCallback` reads."""
        model, rows = self.model, batch["rows"].tolist()
        with float32_inference(model):
            joined = model.join(*unpack(batch, model.device))
            predictions = model.predictions(joined) if model.recipe.ranking.group_first else None
            embeddings = model.embeddings(joined, predictions)
        self.collector.add({"ids": batch["rows"], "joined": joined})
        items = self.items.iloc[rows]
        return {
            "embeddings": embeddings,
            "predictions": predictions,
            "ids": batch["rows"],
            "labels": None if self.relevance is None else self.relevance[rows],
            "patients": items["group"],
            "copies": items["copy"],
            "cases": items["case"] if model.recipe.per_case else None,
        }

    def scores(self, final: bool) -> Scores:
        """Over the batches of every process."""
        found = self.collector.drain()
        items = self.items.iloc[found["ids"]].reset_index(drop=True)
        outputs = outputs_of(self.model, items, torch.from_numpy(found["joined"]))
        return score_model(self.model, outputs, final)
