"""Copies of a picture, exact, re-encoded or resized, and the patients that they tie together."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from medkin.data.audit.sketch import FREQUENCY, LOOSE, STRICT, are_copies, directions, sketch_bytes

# Up to ALL_PAIRS pictures are all compared. More are sorted by each of several hashes, and compared in blocks.
ALL_PAIRS, HASHES, BITS, BLOCK = 4096, 8, 24, 256
# A resized pair that is only loosely alike must be this much closer than either is to its third-nearest picture.
NEAREST_RATIO = 0.2
# More versions of one picture than this, or than this fraction of the data, are look-alikes or a chain.
MOST_VERSIONS, MOST_VERSIONS_FRACTION, FEW = 50, 0.2, 3
# Patients that copies would tie to more than this fraction of the pictures share a placeholder, or form a chain.
MOST_TIED_FRACTION = 0.25


def find_copies(items: pd.DataFrame, out_of: int = 0) -> pd.Series:
    """For each item, the least `pixels` digest among its copies. Slices of one `case` are never paired.

    `out_of` is the size of the data set, where `items` are only some of it.
    """
    indices, digests = pd.factorize(items["pixels"], sort=True)
    firsts = items.iloc[np.unique(indices, return_index=True)[1]]
    sketched = np.flatnonzero(firsts["sketch"].notna())
    cases = pd.factorize(firsts["case"])[0][sketched]
    one, other, distances = _alike(sketch_bytes(firsts["sketch"].iloc[sketched]), cases)
    one, other = sketched[one], sketched[other]
    most = np.clip(MOST_VERSIONS_FRACTION * (out_of or len(digests)), FEW, MOST_VERSIONS)
    limit = 1 - STRICT.cosine
    while True:
        least = _component_minima(len(digests), one, other)
        crowded = np.bincount(least)[least[one]] > most
        if not crowded.any():
            return pd.Series(digests[least[indices]], items.index)
        # Within a group that is too large, only ever closer pairs count, until it falls apart.
        limit /= 4
        kept = ~crowded | ((distances <= limit) & (limit > 1e-6))
        one, other, distances = one[kept], other[kept], distances[kept]


def tie_patients(items: pd.DataFrame) -> pd.Series:
    """For each item, the first of the patients that copies tie to its own, as they are likely one person."""
    copies, pictures = pd.factorize(items["copy"])
    if len(pictures) == len(items):
        return items["patient"]
    patients, names = pd.factorize(items["patient"], sort=True)
    least = _component_minima(len(names) + len(pictures), patients, len(names) + copies)
    members, shown = (np.bincount(part, minlength=len(names)) for part in np.split(least, [len(names)]))
    too_large = (members > FEW) & (shown > max(1, MOST_TIED_FRACTION * len(pictures)))
    return pd.Series(names[np.where(too_large[least[patients]], patients, least[patients])], items.index)


def candidates(among: pd.Series, sketches: pd.Series) -> np.ndarray:
    """Which sketches of `among` could be copies of any of `sketches`: a quick sieve where those are few."""
    if len(sketches) > ALL_PAIRS:
        return np.ones(len(among), bool)
    return closest_sketches(among, sketches)[1] >= LOOSE.cosine


def closest_sketches(sketches: pd.Series, others: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """For each sketch, the place of the closest of the others, and their cosine. A flat picture's is 0."""
    indices, cosines = np.zeros(len(sketches), int), np.zeros(len(sketches))
    asked, known = np.flatnonzero(sketches.notna()), np.flatnonzero(others.notna())
    if len(known):
        theirs = directions(sketch_bytes(others.dropna()))
        step = max(1, min(ALL_PAIRS, ALL_PAIRS**2 // len(known)))
        present = sketches.dropna()
        for start in range(0, len(asked), step):
            rows = asked[start : start + step]
            tile = directions(sketch_bytes(present.iloc[start : start + step])) @ theirs.T
            indices[rows], cosines[rows] = known[tile.argmax(1)], tile.max(1)
    return indices, cosines


def _component_minima(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the least node that these edges lead to."""
    if not len(one):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    components = connected_components(coo_array((np.ones(len(one)), (one, other)), (count, count)), directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def _alike(packed: np.ndarray, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of copies, and 1 − their cosine. Each row tries only its closest earlier row, which bounds the work."""
    pairs = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for rows in _hash_buckets(packed):
        vectors = directions(packed[rows])
        cosines = (vectors @ vectors.T) * (cases[rows, None] != cases[rows])
        closest = np.tril(cosines).argmax(1)
        distances = 1 - cosines[np.arange(len(rows)), closest]
        if len(one := np.flatnonzero(distances <= 1 - LOOSE.cosine)):
            other, sides = closest[one], (vectors[one], vectors[closest[one]])
            third = np.maximum(*(np.sort(cosines[side])[:, -3:][:, 0] for side in (one, other)))
            distinct = distances[one] <= NEAREST_RATIO * (1 - third)
            resized = (packed[rows[one], -3:] != packed[rows[other], -3:]).any(1)
            same = are_copies(*sides, STRICT) | (resized & distinct & are_copies(*sides, LOOSE))
            pairs.append((rows[one[same]], rows[other[same]], distances[one[same]]))
    one, other, distances = map(np.concatenate, zip(*pairs, strict=True))
    return one, other, distances


def _hash_buckets(packed: np.ndarray) -> Iterator[np.ndarray]:
    count = len(packed)
    if count <= ALL_PAIRS:
        if count:
            yield np.arange(count)
        return
    planes = np.random.default_rng(0).standard_normal((len(FREQUENCY), HASHES * BITS), np.float32)
    # Scans of one organ all point the same way, so planes through the origin would not part them.
    centre = directions(packed[:: count // ALL_PAIRS]).mean(0)
    parts = np.array_split(packed, count // ALL_PAIRS)
    sides = np.concatenate([(directions(part) - centre) @ planes > 0 for part in parts])
    for bits in np.split(sides, HASHES, axis=1):
        yield from np.array_split(np.argsort(bits @ (1 << np.arange(BITS)), kind="stable"), count // BLOCK)
