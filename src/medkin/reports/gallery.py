"""Pictures of an index's items, read again from their files."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd
from torch import Tensor

from medkin.data.catalogue import Catalogue
from medkin.data.options import READING, DataOptions
from medkin.data.paths import text_path
from medkin.data.queries import read_queries
from medkin.errors import UserError
from medkin.reports.sheets import SIDE, pictures_of


def read_again(items: pd.DataFrame, options: DataOptions) -> Iterator[Catalogue]:
    """The items, a file or case at a time, found by `path` and `pixels`. Any that has moved or changed is left out."""
    for path, wanted in items.groupby("path")["pixels"]:
        with suppress(UserError):
            read = read_queries(text_path(str(path)), options)
            read.items = read.items[read.items["pixels"].isin(wanted)].reset_index(drop=True)
            yield read


def indexed_pictures(items: pd.DataFrame, stored: Mapping[str, Any]) -> list[Tensor | None]:
    """`stored` is the index's header or its recipe's data options, which say how its files were read."""
    reading: dict[str, Any] = {"reader_version": 1} | {name: stored[name] for name in READING if name in stored}
    found: dict[str, Tensor] = {}
    if stored.get("model", True) is None:  # Imported vectors have no digest of their pictures.
        for path in items["path"].dropna().unique():
            with suppress(UserError):
                own = read_queries(text_path(path), DataOptions(size=SIDE)).items
                found[path] = pictures_of(own.iloc[[len(own) // 2]], SIDE)[0]
        return [found.get(path) for path in items["path"]]
    for read in read_again(items, DataOptions(size=SIDE, **reading)):
        found |= zip(read.items["pixels"], pictures_of(read.items, SIDE), strict=True)
    return [found.get(pixels) for pixels in items["pixels"]]
