"""One bit depth for all the files of a data set that do not state theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from medkin.console import listing
from medkin.io.intensity import bits_for
from medkin.io.source import Depth, Source

DEEPER = "Deeper than "


class SharedDepth(NamedTuple):
    """`redo` has the places of the sources that were read at another depth than is theirs under `bits`."""

    bits: int | None
    redo: list[int]
    notes: list[str]


def share_depth(sources: Sequence[Source], depths: Sequence[Depth | None], given: int | None) -> SharedDepth:
    """The `given` depth, or else the least that holds every file but for hot pixels."""
    unstated = {i: depth for i, depth in enumerate(depths) if depth}
    if not unstated or given == 0:
        return SharedDepth(given, [], [])
    wholes = sorted((depth.whole for depth in unstated.values()), reverse=True)
    # Bright spots that over a quarter of the files have are signal, however small.
    usual = wholes[max(1, len(wholes) // 4)] if len(wholes) > 1 else 0
    bits = given or max(usual, *(depth.bulk for depth in unstated.values()))
    notes = []
    if not given:
        notes.append(f"{len(unstated):,} files state no bit depth, and are read as {bits}-bit (--data.bit_depth).")
    if deeper := [sources[i].id for i, depth in unstated.items() if depth.bulk > bits]:
        notes.append(f"{DEEPER}{bits} bits, so read on a scale of their own: {listing(deeper, 3)}.")
    return SharedDepth(bits, [i for i, depth in unstated.items() if bits_for(depth, bits) != depth.whole], notes)
