"""Starting a new run from the weights of an earlier one, whose items can then no longer be held out."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from torch import nn

from medkin.console import listing, say
from medkin.data.options import DataOptions
from medkin.data.record import options_of, read_record
from medkin.data.run_items import INHERITED, SEEN, RunItems, digest_of_split
from medkin.data.splits import EXCLUDED, assign_splits
from medkin.errors import UserError
from medkin.io.formats import VOLUME_FORMATS
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.model import Model, is_trainable
from medkin.training.datamodule import DataModule


class EarlierRun(NamedTuple):
    """A checkpoint, and its items if their record is at hand. `path` is how messages name it."""

    path: Path | str
    checkpoint: Checkpoint
    run_items: RunItems | None

    @classmethod
    def read(cls, path: str, plugins: Collection[str]) -> EarlierRun:
        file = Path(path).expanduser()
        checkpoint = read_checkpoint(file, plugins)
        return cls(file, checkpoint, read_record(checkpoint, file).run_items)

    def known_items(self, items: pd.DataFrame) -> RunItems | None:
        """The record or, with none, these items if they give the earlier run's split again."""
        if self.run_items:
            return self.run_items
        recipe = self.checkpoint.model.recipe
        afresh = assign_splits(items.assign(split=None), recipe.task, options_of(recipe))[0]
        for again in (items, items.assign(split=afresh)):
            if digest_of_split(again) == self.checkpoint.split_digest:
                return RunItems.of(again)
        return None

    def has_seen(self, items: pd.DataFrame, options: DataOptions) -> pd.Series:
        """For each item: `train`, `val`, another value for a further picture of their patients, or else nothing."""
        if (known := self.known_items(items)) is None:
            return pd.Series(None, items.index, object)
        split = known.recognise(items.assign(split=None))["split"].set_axis(items.index)
        seen = split.where(split.isin([*SEEN, EXCLUDED]))
        if any(
            self.checkpoint.model.recipe.data[name] != getattr(options, name)
            for name in ("intensity", "window", "plane", "reader_version")
        ):
            # Under another window or plane a scan gives other pictures, and only its name is left to know it by.
            rows = known.rows[known.rows["split"].isin(SEEN)].drop_duplicates("id").set_index("id")
            by_name = (
                known.coded(items["id"]).map(rows["split"]).where(items["format"].isin(["dicom", *VOLUME_FORMATS]))
            )
            seen = seen.fillna(by_name.groupby(items["group"]).transform("first").astype(object))
        return seen

    def pass_on(self, data: DataModule) -> None:
        """Take what this run has seen out of the data's validation and test, and give it to the new run's record."""
        data.follow_size(self.checkpoint.model)
        items = data.catalogue.items
        known, seen, split = self.known_items(items), self.has_seen(items, data.options), items["split"]
        if known is None:
            say(
                f"The run's record is not beside {self.path}, so medkin cannot tell whether it was trained on any of "
                "these images or patients. If it was, scores flatter."
            )
            data.inherited = RunItems.unknown().rows
            return
        leaking = seen.notna() & ((split == "test") | ((split == "val") & (seen != "val")))
        if (split == "val").any() and leaking[split == "val"].all():
            raise UserError(
                f"{self.path} has seen the picture or patient of every validation item. Split the data as its run "
                "did, with the same --data.split_seed, or add patients."
            )
        if leaking.any():
            say(
                f"Left out of validation and the test, as {self.path} has seen their picture or patient: "
                f"{leaking.sum():,} items ({listing(items['id'][leaking], 3)})."
            )
        data.catalogue = replace(data.catalogue, items=items.assign(split=split.mask(leaking, EXCLUDED)))

        rows = known.rows[known.rows["split"].isin(SEEN)]
        if known.salt:  # Format 1 holds only digests of its patients, so this data has to name them.
            say(f"{self.path} has format 1, so later scores know only those of its patients who are in this data.")
            rows = pd.concat([RunItems.of(items[seen.notna()].assign(split=INHERITED)).rows, rows])
        data.inherited = rows.assign(split=INHERITED, label=None, value=None).astype(rows.dtypes).drop_duplicates()

    def successor(self, model: Model, data: DataModule) -> Checkpoint:
        """The new run's checkpoint. It has no `split_digest` if its own split does not tell all that it has seen."""
        digest, synthetic = digest_of_split(data.catalogue.items), data.catalogue.synthetic or self.checkpoint.synthetic
        checkpoint = Checkpoint(model, {}, synthetic, digest)
        # A frozen backbone from this run was fitted too, though nothing else in the new checkpoint says so.
        tells_all = digest == self.checkpoint.split_digest and checkpoint.has_fitted_embedding()
        return checkpoint if tells_all else replace(checkpoint, split_digest="")

    def copy_weights(self, model: Model) -> dict[str, nn.Module]:
        """Into each backbone of the same shape and, if all else agrees, the fusion and the head. Returns those."""
        earlier, pairs, unused = self.checkpoint.model, {}, list(self.checkpoint.model.backbones)
        for name, backbone in model.backbones.items():
            if match := next((other for other in unused if same_shape(backbone, earlier.backbones[other])), None):
                pairs[name] = backbone, earlier.backbones[match]
                unused.remove(match)
        same_branches = len(pairs) == len(model.backbones) and branches(model) == branches(earlier)
        if same_branches and same_shape(model.fusion, earlier.fusion):
            if model.attention and same_shape(model.attention, earlier.attention):
                pairs["the attention"] = model.attention, earlier.attention
            if is_trainable(model.fusion):
                pairs["the fusion"] = model.fusion, earlier.fusion
            if model.head and earlier.head and model.task == earlier.task:
                pairs["the head"] = model.head, earlier.head
        for part, source in pairs.values():
            # This run makes the fusion's choice on its own validation split.
            kept = {"choice": part.choice} if part is model.fusion and hasattr(part, "choice") else {}
            part.load_state_dict(source.state_dict() | kept)
        if pairs:
            say(f"Starting from {self.path}: {listing(pairs)}. Any other part starts afresh.")
        return {name: part for name, (part, _) in pairs.items()}


def branches(model: Model) -> tuple[object, ...]:
    return list(model.widths.items()), model.handcrafted_names()


def same_shape(part: nn.Module, other: nn.Module) -> bool:
    ours, theirs = ({name: tensor.shape for name, tensor in one.state_dict().items()} for one in (part, other))
    return type(part) is type(other) and ours == theirs
