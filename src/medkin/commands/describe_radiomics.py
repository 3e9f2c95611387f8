"""`describe --features radiomics`: one row a case, or one a lesion."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import listing, progress
from medkin.data.options import DataOptions
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.features import Radiomics
from medkin.io.channels import Channels
from medkin.io.label_maps import MOST_LABELS
from medkin.io.labelled import Geometry, Labelled, label_values, read_with_channels
from medkin.io.source import Source
from medkin.model.parts import build

IDLE_OPTIONS = ("size", "denoise", "bias_correction", "window", "intensity", "bit_depth", "hounsfield", "plane")
FROM_THE_DATA = {"channels": None, "dimensions": 2, "shared_map": False}


class Kind(NamedTuple):
    """What decides a source's columns and their units."""

    geometry: Geometry
    channels: Channels

    def require(self, other: Kind, names: str) -> None:
        difference = self.geometry.difference(other.geometry)
        if difference := "their channels differ" if self.channels != other.channels else difference:
            raise UserError(f"{names} cannot share a table, as {difference}. Describe them apart.")


def refuse_idle(specs: list[dict[str, Any]], data: DataOptions, region: object) -> None:
    given = [f"--data.{name}" for name in IDLE_OPTIONS if getattr(data, name) != getattr(DataOptions(), name)]
    if idle := "--region" if region else next(iter(given), None):
        raise UserError(
            f"{idle} cannot take effect, as Radiomics reads each file's own values and masks. Leave it out."
        )
    for spec in specs:
        build(spec)  # It checks its arguments before any file is read.
        if name := next((name for name, usual in FROM_THE_DATA.items() if spec["init_args"][name] != usual), None):
            raise UserError(f"`describe` takes the {name} of Radiomics from the data. Leave that argument out.")


class RadiomicsTable:
    """Reads and measures every source. `unreadable` gains those that cannot be read."""

    def __init__(
        self, specs: list[dict[str, Any]], data: DataOptions, device: torch.device, unreadable: dict[str, str]
    ) -> None:
        self.specs, self.data, self.device, self.unreadable = specs, data, device, unreadable
        self.notes: list[str] = []
        self._modules = cache(self._build)

    def rows(self, sources: list[Source], per: str, only_pictures: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each row's `id` and `source`, and its other columns."""
        if segmented := sum(bool(source.segmentation and not source.masks) for source in sources):
            self.notes.append(f"The segmentation gives the regions of {segmented:,} of {len(sources):,} cases.")
        sources = [
            one if one.masks or not one.segmentation else replace(one, masks=(one.segmentation,)) for one in sources
        ]
        if whole := [source.id for source in sources if not source.is_masked]:
            self.notes.append(f"With no mask, so described whole as label 1: {len(whole):,} ({listing(whole, 3)}).")
        self.labels = self._labels(sources)
        first: tuple[Kind, str] | None = None
        keys, values, empty = [], [], []
        measured = in_threads(lambda source: self._measure(source, per), sources)
        for number, found in enumerate(progress(measured, "Describing", len(sources))):
            if found is None:
                continue
            (kind, names, rows, filled), id = found, sources[number].id
            if only_pictures and kind.geometry.dimensions == 3:
                raise UserError(
                    f"Radiomics gives the volume {id} one row, and other --features one a slice. Describe them apart."
                )
            first = first or (kind, id)
            kind.require(first[0], f"{first[1]} and {id}")
            keys += [{"id": id, "source": number} | key for key, _ in rows]
            values += [row for _, row in rows]
            empty += [] if filled else [id]
        if first and not first[0].geometry.in_mm:
            self.notes.append("No file states its spacing, so sizes are in pixels.")
        if empty:
            outcome = "they have no row" if per == "lesion" else "their cells are blank"
            self.notes.append(f"{len(empty):,} have none of the labels, so {outcome}: {listing(empty, 3)}.")
        if not values:
            if first:
                raise UserError(f"No mask in {self.data.root} holds a lesion. Check the masks and the labels.")
            return pd.DataFrame(columns=["id", "source"]), pd.DataFrame()
        items, features = pd.DataFrame(keys), pd.DataFrame(torch.stack(values).numpy(), columns=names)
        return items[["id", "source"]], pd.concat([items.drop(columns=["id", "source"]), features], axis=1)

    def _labels(self, sources: list[Source]) -> tuple[int, ...] | None:
        """Those in the data. None stands for the one label 1, which no column then names."""
        if all(spec["init_args"]["labels"] for spec in self.specs):
            return None

        def own(source: Source) -> list[int]:
            try:
                return label_values(source, self.data.rules)
            except UserError as error:
                self.unreadable[source.id] = str(error)
                return []

        labels = sorted({label for some in in_threads(own, sources) for label in some})
        if len(labels) > MOST_LABELS:
            raise UserError(f"The masks hold {len(labels):,} labels in all. Give Radiomics the `labels` to describe.")
        if labels in ([], [1]):
            return None
        self.notes.append(f"The masks hold the labels {', '.join(map(str, labels))}.")
        return tuple(labels)

    def _build(self, kind: Kind, per: str) -> list[Radiomics]:
        """A lesion comes as a mask of its own, and in one channel alone where each has its own map."""
        channels = kind.channels if per == "case" or kind.geometry.shared_map else ()
        settled = {"channels": channels, "dimensions": kind.geometry.dimensions, "shared_map": kind.geometry.shared_map}
        labels = [(spec["init_args"]["labels"] or self.labels) if per == "case" else None for spec in self.specs]
        return [
            build(spec | {"init_args": spec["init_args"] | settled | {"labels": own}})
            for spec, own in zip(self.specs, labels, strict=True)
        ]

    def _measure(self, source: Source, per: str) -> tuple[Kind, list[str], list[tuple[dict, Tensor]], bool] | None:
        """Its kind, its columns' names, its rows with their keys, and whether it has any of the labels."""
        try:
            whole, channels = read_with_channels(source, self.data.rules)
        except UserError as error:
            self.unreadable[source.id] = str(error)
            return None
        # The rest are still read, so that the refusal names every broken file.
        if self.unreadable and not self.data.skip_unreadable:
            return None
        kind = Kind(whole.geometry, channels)
        modules, rows = self._modules(kind, per), []
        wanted = sorted({label for spec in self.specs for label in spec["init_args"]["labels"] or self.labels or [1]})
        for key, (values, labels, spacing) in lesions(whole, channels, wanted) if per == "lesion" else [({}, whole)]:
            values, labels = values[None].to(self.device), labels[None].to(self.device)
            try:
                rows.append((key, torch.cat([module(values, labels, spacing)[0] for module in modules]).cpu()))
            except UserError as error:
                raise UserError(f"In {source.id}, {error}") from error
        filled = any(row.nan_to_num().any() for _, row in rows)
        return kind, [name for module in modules for name in module.names], rows, filled


def lesions(whole: Labelled, channels: Channels, labels: list[int]) -> Iterator[tuple[dict[str, Any], Labelled]]:
    """Each label's pieces, numbered from the largest. Voxels that touch, even at a corner, are of one piece."""
    from scipy import ndimage  # Only this needs it.

    for number, label_map in enumerate(whole.labels.numpy()):
        own = len(whole.labels) > 1
        values, key = (whole.values[number, None], {"channel": channels[number]}) if own else (whole.values, {})
        for label in labels:
            pieces, _ = ndimage.label(label_map == label, np.ones((3,) * label_map.ndim))
            found = [(box, pieces[box] == piece) for piece, box in enumerate(ndimage.find_objects(pieces), 1)]
            for lesion, (box, mask) in enumerate(sorted(found, key=lambda one: -one[1].sum()), 1):
                part = Labelled(values[:, *box], torch.from_numpy(mask[None]), whole.spacing)
                yield key | {"mask_label": label, "lesion": lesion}, part
