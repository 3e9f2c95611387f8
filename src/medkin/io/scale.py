"""Which scale gives a file its greys: a window, CT's own, or the intensity rule."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medkin.io.intensity import Stored, at_depth, to_unit
from medkin.io.source import Hounsfield, Rules, Units
from medkin.io.windows import CT_SCALE, HEADER, WINDOWS, centre_and_width, judge_units, takes_window, windowed


class Scaled(NamedTuple):
    """`stored` has float32 values in [0, 1], and a channel for each window if it is `windowed`."""

    stored: Stored
    units: Units
    windowed: bool = False


def scaled(stacks: list[Stored], rules: Rules, are_channels: bool = False) -> list[Scaled]:
    """Among a case's channels, only those that may be CT take a window."""
    if rules.intensity == "minmax":
        return [Scaled(_in_unit_range(stored, rules), Units.OTHER) for stored in stacks]
    if rules.reader_version < 2 or HEADER in rules.window:
        return [Scaled(_as_a_viewer(stored, rules), Units.OTHER) for stored in stacks]
    units = list(map(judge_units, stacks))
    if are_channels and Units.HOUNSFIELD in units:  # Another CT of the same place would show air too.
        units = [own if own == Units.HOUNSFIELD else Units.OTHER for own in units]
    if rules.hounsfield is True and not are_channels:
        denied = (stored.hounsfield is False or not takes_window(stored) for stored in stacks)
        units = [own if no else Units.HOUNSFIELD for own, no in zip(units, denied, strict=True)]
    return [_scaled(stored, own, rules, not are_channels) for stored, own in zip(stacks, units, strict=True)]


def takes_ct_scale(units: int, hounsfield: Hounsfield) -> bool:
    """With None, each file is judged alone."""
    return units == Units.HOUNSFIELD if hounsfield is None else bool(hounsfield and units)


def _scaled(stored: Stored, units: Units, rules: Rules, alone: bool) -> Scaled:
    named = any(window in WINDOWS for window in rules.window)
    if rules.window and takes_window(stored) and (units or (alone and not (named and stored.hounsfield is False))):
        whole = bool(units) or stored.values.dtype.kind != "f"
        each = [to_unit(windowed(stored, (centre_and_width(window),), whole), "viewer") for window in rules.window]
        return Scaled(replace(stored, values=np.concatenate(each, -1) if each[1:] else each[0]), units, True)
    if takes_ct_scale(units, rules.hounsfield):
        return Scaled(_in_unit_range(windowed(stored, CT_SCALE, True), rules), units)
    return Scaled(_as_a_viewer(stored, rules), units)


def _as_a_viewer(stored: Stored, rules: Rules) -> Stored:
    if stored.header_window and (shown := stored.header_window(stored.values)):
        stored = replace(stored, values=shown[0], white=shown[1])
    return _in_unit_range(at_depth(stored, rules.intensity, rules.bit_depth), rules)


def _in_unit_range(stored: Stored, rules: Rules) -> Stored:
    return replace(stored, values=to_unit(stored, rules.intensity))
