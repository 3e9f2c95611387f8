"""One source at its own resolution, ready to be looked at."""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medkin.data.cache.prepare import WHITE, pixel_digest, to_uint16
from medkin.io.channels import RGB, channel_names
from medkin.io.decode import as_channels, decode, read_stacks
from medkin.io.formats import reading
from medkin.io.intensity import Stored
from medkin.io.scale import takes_ct_scale
from medkin.io.slices import as_items
from medkin.io.source import Decoded, Rules, Source
from medkin.io.windows import WINDOWS, judge_units, takes_window

SAMPLE = 50_000
# Scans with no scale of their own are shown with this share of their pixels white, as a few bright ones set the range.
CLIPPED = 0.001


class Scale(NamedTuple):
    """One channel's values are `low + step × code`, and are first shown in the window of `centre` and `width`."""

    low: float
    step: float
    centre: float
    width: float
    inverted: bool = False
    hounsfield: bool = False


class Values(NamedTuple):
    """`codes` is uint16 (S, C, H, W), with a scale for each channel."""

    codes: np.ndarray
    scales: list[Scale]


class Study:
    """A picture, volume, series or case. `greys` is uint16 (S, C, H, W), as the index's digests saw it."""

    def __init__(self, source: Source, rules: Rules) -> None:
        self.source, self.rules = replace(source, masks=(), boxes=None), rules
        decoded = decode(self.source, rules)
        self.greys = np.stack([to_uint16(picture) for picture in decoded.pixels])
        self.digests = [pixel_digest(picture) for picture in self.greys]
        self.slices = slices_of(decoded)
        self.channels = channel_names(self.greys.shape[1], decoded.channels)
        self.plane, self.windowed = decoded.plane, decoded.windowed
        self.aspect = decoded.spacing[0] / decoded.spacing[1] if decoded.spacing else 1.0
        self.hounsfield = any(takes_ct_scale(units, rules.hounsfield) for units in decoded.units)
        unscaled = (decoded.plane or decoded.depth) and not (self.hounsfield or self.windowed or self.colour)
        self.whites = [white_of(channel) if unscaled else WHITE for channel in self.greys.swapaxes(0, 1)]
        self._values: Values | None = None
        self._lock = threading.Lock()

    @property
    def colour(self) -> bool:
        return self.channels == RGB

    def values(self) -> Values:
        """The file's own numbers where it has more than 8 bits of grey, and else the greys from 0 to 255."""
        with self._lock:
            if self._values is None:
                step = 255 / WHITE
                plain = Values(self.greys, [Scale(0, step, white * step / 2, white * step) for white in self.whites])
                with reading(self.source.path):
                    self._values = (None if self.source.reader or self.colour else self._stored_values()) or plain
            return self._values

    def _stored_values(self) -> Values | None:
        """The values are coded, and then turned and cut just as the greys were."""
        stacks, names, format = read_stacks(self.source, self.rules)
        if not any(map(takes_window, stacks)) or any(stored.values.shape[-1] > 1 for stored in stacks):
            return None
        codings = [coding([stored]) for stored in stacks] if names else [coding(stacks)] * len(stacks)
        is_ct = [self.hounsfield and takes_ct_scale(judge_units(stored), self.rules.hounsfield) for stored in stacks]
        coded = [in_unit_range(stored, *own) for stored, own in zip(stacks, codings, strict=True)]
        cut = as_items([as_channels(coded, names)] if names else coded, format, self.source, self.rules)
        places = {number: place for place, number in enumerate(slices_of(cut))}
        if not places.keys() >= set(self.slices) or cut.pixels.shape[2:] != self.greys.shape[2:]:
            return None
        codes = np.stack([to_uint16(cut.pixels[places[number]]) for number in self.slices])
        scales = []
        for channel in range(codes.shape[1]):
            low, step = codings[channel]
            if is_ct[channel] and not self.windowed:
                scales.append(Scale(low, step, *WINDOWS["soft_tissue"], hounsfield=True))
                continue
            black, white = window_behind(codes[:, channel], self.greys[:, channel], self.whites[channel])
            centre, width = low + step * (black + white) / 2, step * abs(white - black)
            scales.append(Scale(low, step, centre, width, black > white, is_ct[channel]))
        return Values(codes, scales)


def slices_of(decoded: Decoded) -> list[int | None]:
    return [*decoded.slices] if decoded.slices else [None]


def sample_of(planes: np.ndarray) -> np.ndarray:
    """Of (S, H, W)."""
    step = max(1, round((planes.size / SAMPLE) ** 0.5))
    return planes[:, ::step, ::step].ravel()


def white_of(planes: np.ndarray) -> int:
    sample = sample_of(planes)
    return int(np.quantile(sample[sample > 0], 1 - CLIPPED)) if sample.any() else WHITE


def absent_from(stored: Stored) -> np.ndarray:
    absent = ~np.isfinite(stored.values)
    return absent if stored.padding is None else absent | stored.padding


def coding(stacks: list[Stored]) -> tuple[float, float]:
    """The least value, and the step from one code to the next. Whole numbers stay exact where 16 bits hold them."""
    present = [own for stored in stacks if (own := stored.values[~absent_from(stored)]).size] or [np.zeros(1)]
    low, high = min(float(own.min()) for own in present), max(float(own.max()) for own in present)
    whole = all(own.dtype.kind != "f" or (own == np.rint(own)).all() for own in present)
    return low, 1 if (whole and high - low <= WHITE) or high == low else (high - low) / WHITE


def in_unit_range(stored: Stored, low: float, step: float) -> Stored:
    unit = np.subtract(stored.values, low, dtype=np.result_type(stored.values.dtype, np.float32))
    unit /= step * WHITE
    unit[absent_from(stored)] = 0
    return replace(stored, values=unit.astype(np.float32, copy=False))


def window_behind(codes: np.ndarray, greys: np.ndarray, white: int) -> tuple[float, float]:
    """The codes that the greys show as black and as white, whichever header or rule decided that."""
    codes, greys = sample_of(codes).astype(float), sample_of(greys).astype(float)
    between = (greys > 0) & (greys < WHITE)
    if not between.any() or not np.ptp(greys[between]) or not np.ptp(codes[between]):
        return float(codes.min()), float(max(codes.max(), codes.min() + 1))
    slope, black = np.polyfit(greys[between], codes[between], 1).tolist()
    return black, black + slope * white
