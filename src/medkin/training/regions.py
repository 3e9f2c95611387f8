"""What a model's branches ask of the data's regions, and what the training items' label maps hold."""

import json
from typing import Any

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.cache.store import Store
from medkin.data.options import DataOptions
from medkin.data.originals import Original, by_source, fill_by_source
from medkin.errors import UserError
from medkin.imaging.views import WHOLE
from medkin.io.labelled import Geometry, read_labelled
from medkin.model.branches import is_radiomics
from medkin.model.recipe import Recipe
from medkin.user import cache_folder

# A mask gives the label away when it is this much more often empty in one class than in another.
TELLING_GAP = 0.5


def reads_regions(parts: dict[str, Any], items: pd.DataFrame, options: DataOptions, strict: bool) -> bool:
    """Whether the model reads the data's masks or boxes. One that needs them and has none is refused, and if
    `strict` so are masks that it would not read."""
    given = bool(items["has_region"].notna().any())
    cut = [spec["view"] for spec in (*parts["backbones"], *parts["descriptors"]) if spec.get("view", WHOLE) != WHOLE]
    if cut and not given:
        raise UserError(
            f"This model looks at each item's {cut[0]}, and the data marks none. Give a table's columns as "
            "--data.box '[x, y, width, height]', or masks by --data.mask_pattern."
        )
    reads = bool(cut) or any(spec.get("view") != WHOLE for spec in parts["descriptors"])
    if strict and not reads and (options.mask_pattern or options.mask_column):
        raise UserError(
            "Only descriptors and views read masks, and this model has none. Give --model.descriptors, or leave out "
            f"--data.{'mask_pattern' if options.mask_pattern else 'mask_column'}."
        )
    if reads and given:
        if options.unit != "item":  # Most of a volume's slices may rightly miss its lesion.
            items = items.sort_values("weight", ascending=False).drop_duplicates("case")
        refuse_telling_masks(items)
    return reads and given


def refuse_telling_masks(items: pd.DataFrame) -> None:
    empty = (items["has_region"] != True).groupby(items["label"]).mean()  # noqa: E712
    if len(empty) and empty.max() - empty.min() >= TELLING_GAP:
        raise UserError(
            f"The mask is empty or absent for {empty.max():.0%} of {empty.idxmax()} and {empty.min():.0%} of "
            f"{empty.idxmin()}, so it gives the label away. Use masks drawn without the label, or none."
        )


def label_maps(parts: dict[str, Any], items: pd.DataFrame, options: DataOptions) -> dict[str, Any]:
    """As a `Recipe` holds them."""
    if not any(map(is_radiomics, parts["descriptors"])):
        return {}

    def survey(original: Original) -> tuple[np.ndarray, Any]:
        labelled = read_labelled(original.source, original.rules)
        return np.empty(0), [labelled.geometry, labelled.present]

    firsts, store = by_source(items)[0], Store(cache_folder(options.cache_dir), "labels", options.reader_version)
    sources = [original.source for original in firsts["original"]]
    if unused := [source.segmentation for source in sources if source.segmentation and not source.is_masked]:
        raise UserError(
            f"Radiomics measures the labels of a mask, and these cases have none. Name one such as {unused[0].name} by "
            "--data.mask_pattern, with a --data.target that it does not give."
        )
    found = [json.loads(entry.facts) for entry in fill_by_source(firsts, store, survey, "Reading the masks")]
    geometry = Geometry(*found[0][0])
    for source, (own, _) in zip(sources, found, strict=True):
        if difference := geometry.difference(Geometry(*own)):
            raise UserError(
                f"The radiomics of {sources[0].id} and {source.id} do not compare, as {difference}. Keep them apart."
            )
    labels = sorted({label for _, own in found for label in own}) or [1]
    return geometry._asdict() | {"labels": labels, "some_empty": not all(own for _, own in found)}


def region_notes(recipe: Recipe, items: pd.DataFrame) -> list[str]:
    notes = []
    if maps := recipe.label_maps:
        what = (
            f"the labels {listing(maps['labels'], 10)}" if recipe.masked else "each whole image, as there are no masks"
        )
        notes.append(
            f"Radiomics measures {what}, in {maps['dimensions']}-D and {'millimetres' if maps['in_mm'] else 'pixels'}."
        )
    if not recipe.masked:
        unused = items["has_region"].notna().any()
        return notes + (["No branch reads the table's regions, so they serve only to score overlap."] if unused else [])
    notes += ["The data's masks take the place of the model's own region."] if recipe.parts["region"] else []
    if len(empty := items["id"][items["has_region"].eq(False) & (items["weight"] > 0 if recipe.pools else True)]):
        notes.append(f"{len(empty):,} items have an empty mask, and so nothing to describe: {listing(empty, 3)}.")
    return notes
