"""Files, cases or folders that are read for one use. Nothing of them is written anywhere."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from medkin.data.cache.filling import Keep, Reader
from medkin.data.catalogue import Catalogue, build_catalogue
from medkin.data.layouts.scan import scan
from medkin.data.options import DataOptions
from medkin.data.paths import path_text
from medkin.devices import CPU
from medkin.errors import UserError
from medkin.io.source import Box, Source

Paths = str | Path | Iterable[str | Path]


def read_queries(
    paths: Paths,
    options: DataOptions,
    table: str | None = None,
    device: torch.device = CPU,
    keep: Keep = lambda _, planes: list(planes),
    box: Sequence[float] | None = None,
) -> Catalogue:
    """The items in the order given. By default their prepared pixels are what is `kept`. `box` is one file's region."""
    places = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not places:
        raise UserError("No paths were given. Name a file, a case or a folder.")
    if box is not None:
        options = replace(options, mask_pattern=None, mask_column=None, box=[])
    every_file = replace(options, include=[], exclude=[])
    found, *others = (scan(place, every_file) for place in places)
    for more in others:
        found.sources.extend(more.sources)
        found.unreadable.update(more.unreadable)
        found.passed_over += more.passed_over
    if len({source.id for source in found.sources}) < len(found.sources):
        found = replace(found, sources=[replace(source, id=path_text(source.path)) for source in found.sources])
    if box is not None:
        found = replace(found, sources=with_box(found.sources, box))
    own = replace(options, root=str(places[0]), table=table, classes=None, skip_unreadable=False)
    return build_catalogue(places[0], found, own, strict=False, device=device, keep=keep)


def with_box(sources: list[Source], box: Sequence[float]) -> list[Source]:
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) <= 0 or max(box) <= 1:
        raise UserError(f"--box cannot be {list(box)}. Give x, y, width and height, in the query's own pixels.")
    if len(sources) > 1:
        raise UserError(f"--box is one file's region, and the query has {len(sources):,}. Give them a --table.")
    x, y, width, height = map(float, box)
    return [replace(source, masks=(), boxes=(Box(x, y, width, height),)) for source in sources]


def with_pixels(queries: Catalogue, items: pd.DataFrame) -> pd.DataFrame:
    """A few of the queries' items, read again so that their prepared pixels are `kept`."""
    places = items["source"].unique()
    reader = Reader([queries.sources[i] for i in places], queries.options, CPU)
    again, _ = reader.into_memory(lambda _, planes: list(planes))
    kept = again.assign(source=places[again["source"]]).set_index(["source", "position"])["kept"]
    return items.assign(kept=kept.loc[pd.MultiIndex.from_frame(items[["source", "position"]])].to_numpy())
