"""Files, cases or folders that are read for one use. Nothing of them is written anywhere."""

from collections.abc import Iterable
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

Paths = str | Path | Iterable[str | Path]


def read_queries(
    paths: Paths,
    options: DataOptions,
    table: str | None = None,
    device: torch.device = CPU,
    keep: Keep = lambda _, planes: list(planes),
) -> Catalogue:
    """The items in the order given. By default their prepared pixels are what is `kept`."""
    places = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not places:
        raise UserError("No paths were given. Name a file, a case or a folder.")
    every_file = replace(options, include=[], exclude=[])
    found, *others = (scan(place, every_file) for place in places)
    for more in others:
        found.sources.extend(more.sources)
        found.unreadable.update(more.unreadable)
        found.passed_over += more.passed_over
    if len({source.id for source in found.sources}) < len(found.sources):
        found = replace(found, sources=[replace(source, id=path_text(source.path)) for source in found.sources])
    own = replace(options, root=str(places[0]), table=table, classes=None, skip_unreadable=False)
    return build_catalogue(places[0], found, own, strict=False, device=device, keep=keep)


def with_pixels(queries: Catalogue, items: pd.DataFrame) -> pd.DataFrame:
    """A few of the queries' items, read again so that their prepared pixels are `kept`."""
    places = items["source"].unique()
    reader = Reader([queries.sources[i] for i in places], queries.options, CPU)
    again, _ = reader.into_memory(lambda _, planes: list(planes))
    return items.assign(kept=again.drop_duplicates("id").set_index("id")["kept"].loc[items["id"]].to_numpy())
