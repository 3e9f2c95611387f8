"""`isin` for long columns of text."""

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
