"""The items of a run, split and served in batches."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import lightning as L
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from medkin.console import listing
from medkin.data.catalogue import Catalogue, read_catalogue
from medkin.data.options import DataOptions
from medkin.data.splits import SPLITS, assign_splits
from medkin.devices import CPU
from medkin.errors import UserError
from medkin.inference.inputs import Inputs
from medkin.model.model import Model
from medkin.training.samplers import EvaluationBatches, TrainingBatches

# Classes count as uneven once the largest is this many times the smallest.
UNEVEN = 1.5


class DataModule(L.LightningDataModule):
    """Takes the `--data.*` options by name, as in `DataModule(root="scans", size=160)`.

    Attributes:
        device: Where any denoising runs.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options, self.device = DataOptions(**options), CPU
        self.made: dict[tuple[int, str], Inputs] = {}

    @cached_property
    def catalogue(self) -> Catalogue:
        """The items with their splits. Assign to it to train on a split made elsewhere."""
        catalogue = read_catalogue(self.options, device=self.device)
        split, notes = assign_splits(catalogue.items, self.options)
        return replace(catalogue, items=catalogue.items.assign(split=split), notes=catalogue.notes + notes)

    def items(self, split: str) -> pd.DataFrame:
        items = self.catalogue.items
        return items[items["split"] == split].reset_index(drop=True)

    def inputs(self, model: Model, split: str) -> Inputs:
        if (id(model), split) not in self.made:
            self.made[id(model), split] = Inputs(model, self.items(split), self.options)
        return self.made[id(model), split]

    def classes(self) -> list[str]:
        return sorted(self.items("train")["label"].dropna().unique())

    def require_held_out(self) -> None:
        """Refuse data on which no honest score could be had."""
        if len(self.items("val")):
            return
        items = self.catalogue.items
        patients = items["patient"].unique()
        if len(items) > 1 and items["copy"].nunique() == 1:
            raise UserError("Every item is a copy of one picture, so none can be held out for validation. Add images.")
        if len(patients) == 1:
            raise UserError(
                f"Every item belongs to the one patient {patients[0]}, so none can be held out for validation. Add "
                "patients or, if an anonymiser gave them all that id, name them by --data.table or "
                "--data.patient_pattern."
            )
        raise UserError(
            "No item is left for validation, as no class has two patients outside the test split. Add patients."
        )

    def summary(self) -> list[str]:
        """The task and the size of each split, then each class that a split lacks."""
        catalogue, classes = self.catalogue, self.classes()
        kind = "a number" if catalogue.regression else f"{len(classes)} classes ({listing(classes, 6)})"
        task = f"{catalogue.target}, {kind}" if classes or catalogue.regression else "none, as no item has a label"
        sizes = {split: self.items(split) for split in SPLITS}
        counts = [f"{name} {len(items):,} ({items['patient'].nunique():,} patients)" for name, items in sizes.items()]
        lines = [f"Task: {task}{', scored per case' * catalogue.per_case}. Items: {', '.join(counts)}."]
        everywhere = set(pd.concat(sizes.values())["label"].dropna())
        for name, items in sizes.items():
            if len(items) and (absent := sorted(everywhere - set(items["label"].dropna()))):
                lines.append(f"The {name} split has no item of {listing(absent)}, so the class scores leave that out.")
            if name != "train" and classes and items["group"].nunique() == 1:
                lines.append(
                    f"The {name} split has one patient, who may not retrieve their own items, so its retrieval scores "
                    f"are 0. Raise --data.{name}_share, or give it another patient."
                )
        return lines

    def balances(self) -> bool:
        counts = self.items("train")["label"].value_counts()
        uneven = len(counts) > 1 and counts.max() > UNEVEN * counts.min()
        return len(counts) > 1 and (uneven if self.options.balance is None else self.options.balance)

    def loader(self, split: str, sampler: Sampler) -> DataLoader:
        assert self.trainer
        inputs = self.inputs(cast(Model, self.trainer.lightning_module.model), split)
        workers, cuda = self.options.num_workers, self.trainer.strategy.root_device.type == "cuda"
        options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": cuda}
        return DataLoader(cast(Dataset, inputs), None, sampler=sampler, collate_fn=dict, **options)  # type: ignore[arg-type]

    def train_dataloader(self) -> DataLoader:
        items = self.items("train")
        labels = pd.factorize(items["label"])[0] if self.balances() else None
        return self.loader("train", TrainingBatches(len(items), self.options.batch_size, torch.initial_seed(), labels))

    def val_dataloader(self) -> DataLoader:
        return self.loader("val", EvaluationBatches(len(self.items("val")), self.options.batch_size))
