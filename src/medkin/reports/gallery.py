"""Pictures of an index's items, read again from their files."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd
from torch import Tensor

from medkin.data.catalogue import read_queries
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.reports.sheets import SIDE, pictures_of


def indexed_pictures(items: pd.DataFrame, options: DataOptions) -> list[Tensor | None]:
    """A picture for each row, found by its `path` and `pixels`. None where the file has moved or changed."""
    plain = replace(DataOptions(), size=SIDE, intensity=options.intensity)
    found: dict[str, Tensor] = {}
    for path, wanted in items.groupby("path")["pixels"]:
        with suppress(UserError), read_queries(str(path), plain) as read:
            shown = read.items[read.items["pixels"].isin(wanted)]
            found |= zip(shown["pixels"], pictures_of(shown, SIDE), strict=True)
    return [found.get(pixels) for pixels in items["pixels"]]
