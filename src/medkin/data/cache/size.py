"""The size that follows the data, where none is given."""

import heapq
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from medkin.data.cache.store import Store
from medkin.errors import UserError
from medkin.io.decode import decode
from medkin.io.source import Rules, Source
from medkin.user import digest

USUAL_SIZE, LEAST_SIZE = 224, 64
# A pretrained network shrinks a picture 32 times, so a small one gains from some enlarging. More only costs time.
ENLARGEMENT, STEP = 3, 32
SAMPLE = 16


def size_for(side: int) -> int:
    """The size for pictures of this longer side."""
    return min(USUAL_SIZE, max(LEAST_SIZE, STEP * math.ceil(ENLARGEMENT * side / STEP)))


def sampled_size(sources: Sequence[Source], keys: Sequence[str], rules: Rules, cache: Path) -> int:
    """The size for the largest picture of a sample. The sources' content `keys` choose it, so their order does not."""
    # An archive's rows have one shape, and its first are the quickest to reach.
    sample = heapq.nsmallest(SAMPLE, range(len(sources)), lambda i: (sources[i].member or (), keys[i]))

    def measure(_: list[int]) -> Iterator[tuple[np.ndarray, int] | None]:
        side = 0
        for i in sample:
            with suppress(UserError):  # The fill names the file and the cause.
                side = max(side, *decode(sources[i], rules).pixels.shape[2:])
            if size_for(side) == USUAL_SIZE:
                break
        yield (np.empty(0), size_for(side)) if side else None

    store = Store(cache, "sizes", [rules, USUAL_SIZE, LEAST_SIZE, ENLARGEMENT, STEP])
    (entry,) = store.fill([digest([keys[i] for i in sample])], measure, 1, "Measuring the pictures")
    return json.loads(entry.facts) if entry else USUAL_SIZE


def size_notes(given: int | None, size: int) -> list[str]:
    if given or size == USUAL_SIZE:
        return []
    return [f"The pictures are small, so the size is {size} pixels, not {USUAL_SIZE}. --data.size chooses another."]
