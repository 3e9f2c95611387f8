"""Looking up names in long columns of text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def among(texts: pd.Series, others: pd.Series) -> np.ndarray:
    """Whether each text is one of the others. pandas' own `isin` visits the others in Python, 6 s for a million."""
    asked, known = (pa.array(side.astype("string"), pa.large_string()) for side in (texts, others))
    if len(asked) < len(known):  # The smaller side is the one to hash.
        known = known.filter(pc.is_in(known, asked))
    return np.asarray(pc.is_in(asked, known, skip_nulls=True))


def as_spelled(names: pd.Series, known: pd.Series) -> pd.Series:
    """Each name as `known` has it, where only letter case differs."""
    ours, theirs = names.astype("string").str.lower(), known.dropna().astype("string")
    theirs = theirs[among(theirs.str.lower(), ours)].drop_duplicates()
    spellings = dict(zip(theirs.str.lower(), theirs, strict=True))
    return names.mask(among(ours, theirs.str.lower()) & ~among(names, theirs), ours.astype(object).map(spellings))
