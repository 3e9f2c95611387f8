"""Re-encoded and resized copies of a picture, found in N log N time."""

import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

FREQUENCIES = 16
MIN_COSINE = 0.99
# In standard deviations of a thumbnail. It tells a copy from the same background with a lesion added.
MAX_LOCAL_GAP = 0.75
# In grey levels. A flatter thumbnail has no pattern to compare.
MIN_CONTRAST = 1.0
HASHES, BITS, NEIGHBOURS = 16, 32, 4
BATCH = 4096


def near_duplicate_groups(thumbnails: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A group number for each uint8 (N, 32, 32) thumbnail, shared by copies. Slices of one source are never paired.

    Each of several random-hyperplane hashes sorts the pictures, and each picture is compared with its next few in that
    order. So the work is bounded however many pictures share a hash.
    """
    count = len(thumbnails)
    signatures = np.zeros((count, FREQUENCIES**2), np.float32)
    for start in range(0, count, BATCH):
        signatures[start : start + BATCH] = _signatures(thumbnails[start : start + BATCH])
    groups = np.arange(count)
    random = np.random.default_rng(0)
    for _ in range(HASHES if count > 1 else 0):
        heights = signatures @ random.standard_normal((FREQUENCIES**2, BITS), np.float32)
        # Scans of one organ all point the same way, so planes through the origin would not part them.
        order = np.argsort((heights > heights.mean(0)) @ (1 << np.arange(BITS)), kind="stable")
        one, other = _alike_neighbours(signatures, order)
        new = (groups[one] != groups[other]) & (sources[one] != sources[other])
        one, other = one[new], other[new]
        same = np.zeros(len(one), bool)
        for start in range(0, len(one), BATCH):
            part = slice(start, start + BATCH)
            gaps = _standardised(thumbnails[one[part]]) - _standardised(thumbnails[other[part]])
            same[part] = np.abs(gaps).max((1, 2)) <= MAX_LOCAL_GAP
        edges = coo_array((np.ones(same.sum()), (groups[one[same]], groups[other[same]])), (count, count))
        groups = connected_components(edges, directed=False)[1][groups]
    return groups


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    pictures = thumbnails.astype(np.float32)
    contrast = pictures.std((1, 2), keepdims=True)
    return (pictures - pictures.mean((1, 2), keepdims=True)) / np.where(contrast < MIN_CONTRAST, np.inf, contrast)


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of low DCT terms, each weighted by its frequency so that detail outweighs the organ's outline."""
    terms = dctn(_standardised(thumbnails), axes=(1, 2), norm="ortho")[:, :FREQUENCIES, :FREQUENCIES]
    vectors = (terms * np.hypot(*np.indices(terms.shape[1:], np.float32))).reshape(len(terms), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def _alike_neighbours(signatures: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(2, pairs) of rows that lie close in `order` and have nearly the same signature."""
    pairs = []
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH + NEIGHBOURS]
        block = signatures[rows]
        for step in range(1, NEIGHBOURS + 1):
            alike = np.einsum("ij,ij->i", block[:-step], block[step:]) >= MIN_COSINE
            pairs.append([rows[:-step][alike], rows[step:][alike]])
    return np.hstack(pairs)
