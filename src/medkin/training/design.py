"""From a config's parts and a training split to a recipe."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from medkin.console import listing
from medkin.data.columns import fit_columns
from medkin.errors import UserError
from medkin.model.checkpoint import shareable
from medkin.model.parts import complete
from medkin.model.recipe import Recipe
from medkin.retrieval import Ranking
from medkin.training.datamodule import DataModule

# A mask gives the label away when it is this much more often empty in one class than in another.
TELLING_GAP = 0.5


def choose_parts(design: dict[str, Any], channels: int) -> dict[str, Any]:
    descriptors = [*design["descriptors"], *(design["colour_descriptors"] if channels == 3 else [])]
    lists = {"backbones": design["backbones"], "descriptors": descriptors}
    parts: dict[str, Any] = {name: [complete(spec) for spec in specs] for name, specs in lists.items()}
    return parts | {name: design[name] and complete(design[name]) for name in ("region", "fusion", "classifier")}


def refuse_telling_masks(items: pd.DataFrame) -> None:
    empty = (items["has_region"] != True).groupby(items["label"]).mean()  # noqa: E712
    if len(empty) and empty.max() - empty.min() >= TELLING_GAP:
        raise UserError(
            f"The mask is empty or absent for {empty.max():.0%} of {empty.idxmax()} and {empty.min():.0%} of "
            f"{empty.idxmin()}, so it gives the label away. Use masks drawn without the label, or none."
        )


def mask_notes(recipe: Recipe, items: pd.DataFrame) -> list[str]:
    if not recipe.masked:
        return ["Only descriptors read masks, so the table's go unused."] if items["has_region"].notna().any() else []
    notes = ["The data's masks take the place of the model's own region."] if recipe.parts["region"] else []
    if (empty := items["has_region"].eq(False)).any():
        return [
            *notes,
            f"{empty.sum():,} items have an empty mask, and so nothing to describe: {listing(items['id'][empty], 3)}.",
        ]
    return notes


def write_recipe(design: dict[str, Any], data: DataModule) -> Recipe:
    catalogue, items = data.catalogue, data.items("train")
    if items.empty:
        raise UserError("No item is left for training. Mark some as train, or name no splits and let medkin make them.")
    channels = int(items["channels"].max())
    parts = choose_parts(design, channels)
    masked = bool(parts["descriptors"] and items["has_region"].notna().any())
    if masked:
        refuse_telling_masks(items)
    elif not parts["descriptors"] and (data.options.mask_pattern or data.options.mask_column):
        raise UserError(
            "Only descriptors read masks, and this model has none. Give --model.descriptors, or leave out "
            f"--data.{'mask_pattern' if data.options.mask_pattern else 'mask_column'}."
        )
    return Recipe(
        parts=parts,
        ranking=Ranking(design["measure"], group_first=design["group_first"] and bool(data.classes())).to_dict(),
        late_fusion=design["late_fusion"],
        data=shareable(asdict(catalogue.options)),
        channels=channels,
        target=catalogue.target,
        classes=data.classes(),
        regression=catalogue.regression,
        per_case=catalogue.per_case,
        masked=masked,
        columns=fit_columns(items),
    )
