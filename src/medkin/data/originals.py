"""Items' files at their own resolution, for the views and radiomics that a resized copy cannot give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from medkin.data.cache.prepare import enhance, preprocessing, to_uint16
from medkin.data.cache.store import Entry, Store
from medkin.data.options import DataOptions
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.views import bounding_box, cut_view
from medkin.io.decode import decode
from medkin.io.source import Rules, Source
from medkin.user import cache_folder


@dataclass(frozen=True, slots=True)
class Original:
    """A source, and the rules that its data set has settled on."""

    source: Source
    rules: Rules


# An array and plain facts about it.
Job = Callable[[Original], tuple[np.ndarray, Any]]


def by_source(items: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The first item of each source, and each item's place among those."""
    if "original" not in items:
        raise UserError("Views and radiomics read the images' files, and a Dataset has none. Give --data.root.")
    return items.drop_duplicates("source"), pd.factorize(items["source"])[0]


def fill_by_source(firsts: pd.DataFrame, store: Store, job: Job, title: str) -> list[Entry]:
    """The job's entry for each of these items' sources."""
    originals, keys = firsts["original"].tolist(), [key.rpartition("/")[0] for key in firsts["key"]]

    def compute(places: list[int]) -> Iterator[tuple[np.ndarray, Any]]:
        return in_threads(job, [originals[i] for i in places])

    flat = all(original.source.kind == "picture" for original in originals)
    return [entry for entry in store.fill(keys, compute, 512 if flat else 8, title) if entry]


def view_of(items: pd.DataFrame, view: str, options: DataOptions, device: torch.device) -> pd.DataFrame:
    """The items, with a view's pixels and mask in place of their own: in the cache or, for queries, in memory."""
    firsts, owners = by_source(items)

    def cut(original: Original) -> tuple[np.ndarray, None]:
        decoded = decode(original.source, original.rules)
        assert decoded.mask is not None
        pairs = zip(decoded.pixels, decoded.mask, strict=True)
        views = torch.stack([cut_view(torch.cat(pair), bounding_box(pair[1]), view, options.side) for pair in pairs])
        return to_uint16(torch.cat([enhance(views[:, :-1], options, device), views[:, -1:] >= 0.5], 1)), None

    if "key" not in items:
        planes = [planes for planes, _ in in_threads(cut, firsts["original"].tolist())]
        return items.assign(kept=[planes[owner][n] for owner, n in zip(owners, items["position"], strict=True)])
    store = Store(cache_folder(options.cache_dir), "views", [preprocessing(options), view])
    entries = pd.DataFrame(fill_by_source(firsts, store, cut, f"Cutting the {view}")).iloc[owners]
    within = items["position"] * (items["channels"].map(len) + 1) * 2 * options.side**2
    return items.assign(shard=entries["shard"].to_numpy(), offset=entries["offset"].to_numpy() + within)
