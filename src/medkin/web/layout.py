"""A layout in the plane that keeps neighbours together: UMAP's forces (McInnes et al. 2018), on all points at once."""

import numpy as np

NEIGHBOURS, STEPS, STRANGERS = 12, 400, 16
# Gravity keeps clusters that share no neighbours from drifting apart until each is a speck.
REPULSION, GRAVITY, HARDEST_PUSH = 12, 0.025, 8


def principal_plane(vectors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(N, 2) on the first two principal components, by power iteration."""
    centred, axes = vectors - vectors.mean(0), random.standard_normal((vectors.shape[1], 2), np.float32)
    for _ in range(8):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return np.resize((centred @ axes).T, (2, len(vectors))).T


def lay_out(vectors: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """(N, 2) within [0, 1], from (N, D) and each one's nearest rows (N, k). The same input gives the same layout."""
    count, random = len(vectors), np.random.default_rng(0)
    if count < 2:
        return np.full((count, 2), 0.5)
    start = principal_plane(vectors, random)
    start = 4 * start / (start.std() or 1) + random.normal(0, 0.05, start.shape)
    points = (start @ [1, 1j]).astype(np.complex64)
    heads, tails = np.repeat(np.arange(count), neighbours.shape[1]), neighbours.ravel()
    weights = np.tile(np.linspace(1, 0.3, neighbours.shape[1], dtype=np.float32), count)
    # An item that is everyone's neighbour would otherwise be thrown about.
    mass = np.bincount(heads, weights, count) + np.bincount(tails, weights, count)
    for rate in np.linspace(1, 0.01, STEPS):
        gaps = points[tails] - points[heads]
        pull = gaps * (2 * weights / (1 + squared(gaps)))
        real, imag = (
            np.bincount(heads, part, count) - np.bincount(tails, part, count) for part in (pull.real, pull.imag)
        )
        gaps = points - points[random.integers(count, size=(STRANGERS, count), dtype=np.int32)]
        distances = squared(gaps)
        push = (gaps * (REPULSION / ((0.02 + distances) * (1 + distances)))).sum(0)
        push /= np.maximum(1, np.abs(push) / HARDEST_PUSH)
        points += (rate * (real + 1j * imag + push - GRAVITY * points) * 2 / mass).astype(np.complex64)
    plane = np.column_stack([points.real, points.imag]).astype(float)
    plane -= plane.mean(0)
    plane = plane @ np.linalg.eigh(plane.T @ plane)[1][:, ::-1]  # The longer way lies across, as on a screen.
    plane -= plane.min(0)
    return plane / (plane.max() or 1)


def squared(gaps: np.ndarray) -> np.ndarray:
    return gaps.real**2 + gaps.imag**2
