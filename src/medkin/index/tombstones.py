"""Keeping removed pictures out of an index whose data folder still has them."""

from typing import Any

import pandas as pd

from medkin.console import listing
from medkin.data.membership import among


def were_removed(items: pd.DataFrame, header: dict[str, Any]) -> pd.Series:
    """The header keeps a digest of each removed picture, which only someone who has that picture can recognise."""
    return pd.Series(among(items["pixels"], pd.Series(header.get("removed", []), dtype="string")), items.index)


def removed_note(ids: pd.Series) -> str:
    return (
        f"Left out, as they were removed from this index: {len(ids):,} items ({listing(ids, 3)}). Only an export with "
        "--overwrite true takes them back."
    )
