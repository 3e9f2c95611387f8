"""Starting a new run from the weights of an earlier one."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from torch import nn

from medkin.console import listing, say
from medkin.data.catalogue import Catalogue
from medkin.data.record import read_record
from medkin.data.run_items import INHERITED, SEEN, RunItems, digest_of_split
from medkin.data.splits import EXCLUDED
from medkin.errors import UserError
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.model import Model


class EarlierRun(NamedTuple):
    """A checkpoint, and its items if their record is beside it."""

    path: Path
    checkpoint: Checkpoint
    run_items: RunItems | None

    @classmethod
    def read(cls, path: str, plugins: list[str]) -> "EarlierRun":
        file = Path(path).expanduser()
        checkpoint = read_checkpoint(file, plugins)
        return cls(file, checkpoint, read_record(checkpoint, file).run_items)

    def has_seen(self, items: pd.DataFrame) -> pd.Series:
        """For each item: `train`, `val`, another value for a further picture of their patients, or else nothing."""
        if self.run_items is None:
            return pd.Series(None, items.index, object)
        split = self.run_items.recognise(items.assign(split=None))["split"].set_axis(items.index)
        return split.where(split.isin([*SEEN, EXCLUDED]))

    def without_leaks(self, catalogue: Catalogue) -> Catalogue:
        """What the earlier run has seen cannot be held out of this one."""
        items, seen = catalogue.items, self.has_seen(catalogue.items)
        if self.run_items is None and digest_of_split(items) != self.checkpoint.split_digest:
            say(
                f"The run's record is not beside {self.path}, so medkin cannot tell whether it was trained on any of "
                "these images or patients. If it was, scores flatter."
            )
        leaking = seen.notna() & ((items["split"] == "test") | ((items["split"] == "val") & (seen != "val")))
        if leaking.any():
            say(
                f"Left out of validation and the test, as {self.path} has seen their picture or patient: "
                f"{leaking.sum():,} items ({listing(items['id'][leaking], 3)})."
            )
        return replace(catalogue, items=items.assign(split=items["split"].mask(leaking, EXCLUDED)))

    def inherited_rows(self, items: pd.DataFrame) -> pd.DataFrame | None:
        """For the new run's record: what only the earlier run has seen."""
        if self.run_items is None:
            return None
        rows = self.run_items.rows
        rows = rows[rows["split"].isin(SEEN) & ~rows["pixels"].isin(items["pixels"][items["split"].notna()])]
        return rows.assign(split=INHERITED, label=None, value=None).astype(rows.dtypes)

    def copy_weights(self, model: Model) -> list[nn.Module]:
        """Into each backbone of the same shape, which it returns, and if all else agrees the fusion and the head."""
        earlier, taken, unused = self.checkpoint.model, {}, list(self.checkpoint.model.backbones)

        def fits(part: nn.Module | None, other: nn.Module | None) -> bool:
            shapes = [one and {name: x.shape for name, x in one.state_dict().items()} for one in (part, other)]
            return type(part) is type(other) and bool(shapes[0]) and shapes[0] == shapes[1]

        for name, backbone in model.backbones.items():
            if match := next((other for other in unused if fits(backbone, earlier.backbones[other])), None):
                taken[name] = backbone, earlier.backbones[match]
                unused.remove(match)
        backbones = [backbone for backbone, _ in taken.values()]
        if model.widths == earlier.widths and len(taken) == len(model.backbones) and fits(model.fusion, earlier.fusion):
            taken["the fusion"] = model.fusion, earlier.fusion
            if model.task == earlier.task and model.head and earlier.head:
                taken["the head"] = model.head, earlier.head
        if not taken:
            raise UserError(
                f"No part of {self.path} fits this model. Use the config that made it, on images of the same channels."
            )
        choice = getattr(model.fusion, "choice", None)
        kept = None if choice is None else choice.clone()
        for part, source in taken.values():
            part.load_state_dict(source.state_dict())
        if kept is not None:  # This run chooses on its own validation split.
            model.fusion.choice.copy_(kept)
        say(f"Starting from {self.path}: {listing(taken)}.")
        return backbones
