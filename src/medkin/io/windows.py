"""CT's one scale, and the windows that take its place."""

import re
from dataclasses import replace

import numpy as np

from medkin.errors import UserError
from medkin.io.intensity import Stored
from medkin.io.source import Units

# Centres and widths in Hounsfield units.
WINDOWS = {
    "soft_tissue": (40, 400),
    "abdomen": (40, 400),
    "mediastinum": (50, 350),
    "liver": (60, 160),
    "lung": (-600, 1500),
    "bone": (400, 1800),
    "brain": (40, 80),
    "stroke": (40, 40),
    "subdural": (80, 200),
}
HEADER = "header"
# CT's own scale is the mean of these. Soft tissue gets most of the greys, and lung and bone are still told apart.
CT_SCALE = (WINDOWS["soft_tissue"], (40, 2080))
MOST_WINDOWS = 8
SAMPLE = 100_000
_WORD = re.compile(r"[-+]?\.?\d[\d.]*(?:e[-+]?\d+)?|soft[ _-]tissue|[^\s,/()\[\]'\"]+")


def read_windows(given: object) -> list[str]:
    """Names, and pairs of centre and width in any brackets, as `lung` and `40/400`."""
    words, windows = iter(_WORD.findall(str(given or "").lower())), []
    for word in words:
        if (name := re.sub("[ -]", "_", word)) in (*WINDOWS, HEADER):
            windows.append(name)
            continue
        try:
            centre, width = float(word), float(next(words, ""))
        except ValueError:
            centre = width = np.nan
        if not (width > 0 and np.isfinite(centre + width)):
            raise UserError(
                f"--data.window cannot be {given}. Give a centre and a width above 0, as in '[40, 400]', or any of "
                f"{', '.join(WINDOWS)} or {HEADER}."
            )
        windows.append(f"{centre:.9g}/{width:.9g}")
    if len(set(windows)) < len(windows) or len(windows) > (1 if HEADER in windows else MOST_WINDOWS):
        raise UserError(
            f"--data.window cannot be {given}. Give up to {MOST_WINDOWS} different ones, or {HEADER} alone."
        )
    return windows


def centre_and_width(window: str) -> tuple[float, float]:
    centre, width = WINDOWS.get(window) or map(float, window.split("/"))
    return centre, width


def takes_window(stored: Stored) -> bool:
    """Colour and 8-bit values are already made for the screen."""
    return stored.values.shape[-1] == 1 and stored.values.itemsize > 1


def judge_units(stored: Stored) -> Units:
    """By the header or, where it leaves that open, by what Hounsfield units fix: air at -1000 and water at 0."""
    if stored.hounsfield is False or not takes_window(stored):
        return Units.OTHER
    if stored.hounsfield:
        return Units.HOUNSFIELD
    step = max(1, round((stored.values.size / SAMPLE) ** (1 / 3)))
    sample = stored.values[::step, ::step, ::step].astype(np.float32)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return Units.OTHER
    # Scanners fill what lies outside the field of view with one value, which may be far below air's.
    low = sample.min()
    inside = sample[sample > low] if low < -1100 else sample
    edges = (-1900, -1300, -1100, -900, -600, -400, -200, 200, 3100, np.inf)
    below, _, air, _, between, _, tissue, bone, beyond = np.histogram(inside, edges)[0] / max(1, inside.size)
    is_peak = air > max(10 * below, between)
    if min(air, tissue) > 0.005 and is_peak and beyond < 0.02 and bone < air + tissue:
        return Units.HOUNSFIELD
    # A crop may hold no air. MRI and PET have a background of 0, and standardised values span little.
    no_background = abs(low) > 20 and np.mean(sample == 0) < 0.1
    plausible = no_background and np.ptp(sample) > 30 and np.median(sample) < 300 and below + beyond < 0.02
    return Units.MAYBE_HOUNSFIELD if plausible or stored.modality == "CT" else Units.OTHER


def windowed(stored: Stored, windows: tuple[tuple[float, float], ...], whole: bool) -> Stored:
    """The mean of the values under each window. For `whole` numbers it is DICOM's LINEAR (PS3.3, C.11.2.1.2)."""
    total = np.zeros(stored.values.shape, np.float32)
    for plane, values in zip(total, stored.values, strict=True):  # A slice at a time stays in the processor's cache.
        for centre, width in windows:
            unit = (values - np.float32(centre - width / 2)) / np.float32(width - (whole and width > 1))
            plane += unit.clip(0, 1, out=unit)
    return replace(stored, values=total, white=len(windows))
