"""One scale for all the files of a data set that do not state theirs: a bit depth, and whether they are CT."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from medkin.console import listing
from medkin.data.options import DataOptions
from medkin.io.intensity import bits_for
from medkin.io.scale import takes_ct_scale
from medkin.io.source import Decoded, Depth, Hounsfield, Rules, Source, Units
from medkin.io.windows import HEADER, WINDOWS, centre_and_width

DEEPER, NO_WINDOW, OFF_SCALE = "Deeper than ", "--data.window does not apply to ", "CT that is not on CT's scale"


class Scale(NamedTuple):
    """What one source's values say of their scale, in plain values."""

    depth: Sequence[int] | None
    units: Sequence[int]
    windowed: bool

    @classmethod
    def of(cls, decoded: Decoded) -> Scale:
        return cls(decoded.depth, decoded.units, decoded.windowed)


class SharedScale(NamedTuple):
    """`options` have the scale settled, and `redo` has the places of the sources that it changes."""

    options: DataOptions
    redo: list[int]
    notes: list[str]
    windowed: bool


def own_scale(options: DataOptions) -> Rules:
    """The rules that judge each file alone. It is first read so, which gives it the same digest in any data set."""
    return options.rules._replace(bit_depth=0, hounsfield=options.hounsfield is True or None)


def share_scale(sources: Sequence[Source], scales: Sequence[Scale | None], options: DataOptions) -> SharedScale:
    """`scales` are from `own_scale`, and None for a source that cannot be read."""
    known = {i: scale for i, scale in enumerate(scales) if scale}
    depths = {i: Depth(*scale.depth) for i, scale in known.items() if scale.depth}
    units = {i: scale.units for i, scale in known.items() if not scale.windowed}
    bits, deeper, notes = _share_depth(sources, depths, options.bit_depth)
    hounsfield, changed, more = _share_units(sources, units, options.hounsfield)
    if options.window and HEADER not in options.window:
        more += _window_notes(sources, known, options.window)
    settled = replace(options, bit_depth=bits, hounsfield=hounsfield)
    return SharedScale(settled, sorted({*deeper, *changed}), notes + more, len(units) < len(known))


def _share_units(
    sources: Sequence[Source], units: dict[int, Sequence[int]], given: Hounsfield
) -> tuple[Hounsfield, list[int], list[str]]:
    """Where one file plainly is CT, those that may be are too."""
    sure, doubtful = (
        [sources[i].id for i, own in units.items() if kind in own]
        for kind in (Units.HOUNSFIELD, Units.MAYBE_HOUNSFIELD)
    )
    hounsfield: Hounsfield = ("likely" if sure else False) if given is None else given
    notes = []
    if hounsfield and (sure or doubtful):
        notes.append(
            f"{len({*sure, *doubtful}):,} scans are in Hounsfield units, and share one scale from air to bone. "
            f"--data.window chooses another, such as lung or brain, and --data.window {HEADER} gives each its own."
        )
    if doubtful and hounsfield == "likely":
        notes.append(f"Taken for CT, though they show no air: {len(doubtful):,} ({listing(doubtful, 3)}).")
    if sure and not hounsfield:
        notes.append(f"{OFF_SCALE}, as the model met none or --data.hounsfield is false: {listing(sure, 3)}.")
    if given is None and not hounsfield and 2 * len(doubtful) > len(units):
        notes.append("These files may be crops of CT. If so, --data.hounsfield true puts them all on one scale.")
    first = hounsfield is True or None
    changed = [
        i for i, own in units.items() if any(takes_ct_scale(u, first) != takes_ct_scale(u, hounsfield) for u in own)
    ]
    return hounsfield, changed, notes


def _share_depth(
    sources: Sequence[Source], unstated: dict[int, Depth], given: int | None
) -> tuple[int | None, list[int], list[str]]:
    """The `given` depth, or else the least that holds every file but for hot pixels."""
    if not unstated or given == 0:
        return given, [], []
    wholes = sorted((depth.whole for depth in unstated.values()), reverse=True)
    # Bright spots that over a quarter of the files have are signal, however small.
    usual = wholes[max(1, len(wholes) // 4)] if len(wholes) > 1 else 0
    bits = given or max(usual, *(depth.bulk for depth in unstated.values()))
    notes = []
    if not given:
        notes.append(f"{len(unstated):,} files state no bit depth, and are read as {bits}-bit (--data.bit_depth).")
    if deeper := [sources[i].id for i, depth in unstated.items() if depth.bulk > bits]:
        notes.append(f"{DEEPER}{bits} bits, so read on a scale of their own: {listing(deeper, 3)}.")
    return bits, [i for i, depth in unstated.items() if bits_for(depth, bits) != depth.whole], notes


def _window_notes(sources: Sequence[Source], scales: dict[int, Scale], windows: list[str]) -> list[str]:
    ranges = (f"{centre - width / 2:g} to {centre + width / 2:g}" for centre, width in map(centre_and_width, windows))
    notes = [f"--data.window shows {', and '.join(ranges)} as black to white."]
    if without := [sources[i].id for i, scale in scales.items() if not scale.windowed]:
        notes.append(f"{NO_WINDOW}{len(without):,} files, which are 8-bit, in colour or not CT: {listing(without, 3)}.")
    odd = [sources[i].id for i, scale in scales.items() if scale.windowed and not any(scale.units)]
    if odd and any(window in WINDOWS for window in windows):
        notes.append(f"A named window is for Hounsfield units, which these do not seem to be in: {listing(odd, 3)}.")
    return notes
