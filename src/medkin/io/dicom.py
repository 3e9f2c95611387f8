"""DICOM files and series: padding, then the rescale, the window and the inversion."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import pixels

from medkin.errors import UserError
from medkin.io.dicom_frames import Frame, read_frames
from medkin.io.dicom_header import text
from medkin.io.dicom_tags import numbers
from medkin.io.dicom_values import is_hounsfield, padding_of, rescale, stated_white, window
from medkin.io.formats import reading
from medkin.io.intensity import Stored, white_level
from medkin.io.limits import check_size
from medkin.io.phases import find_stacks, grouped
from medkin.io.planes import stack
from medkin.io.source import READER_VERSION


def read_dicom(paths: Sequence[Path], by_position: bool = True, version: int = READER_VERSION) -> list[Stored]:
    """The frames of one file, or the slices of a series: one stack for each contrast or phase.

    Args:
        paths: The files, in any order.
        by_position: Whether to order frames by their place in the patient, where they form a volume.
        version: As `--data.reader_version`.
    """
    frames: list[Frame] = []
    for path in paths:
        with reading(path):
            frames += read_frames(path, version, len(paths))
            if version == 1 and frames[-1].raw.shape != frames[0].raw.shape:
                raise UserError("its size differs from the rest of its series; move it elsewhere")
    found = [_stored(part, by_position, version) for part in ([frames] if version == 1 else _parts(frames))]
    if version == 1 and len(paths) > 1 and found[0].affine is None:
        raise UserError("its files do not lie at distinct places along one axis; keep one series in the folder")
    return found


def _parts(frames: list[Frame]) -> list[list[Frame]]:
    """Each stack, and each contrast among the frames that are in none, in the order stored."""
    stacks, _ = find_stacks([frame.tags for frame in frames], [frame.plane for frame in frames])
    loose = sorted(set(range(len(frames))).difference(*stacks))
    others = grouped(loose, lambda i: (frames[i].raw.shape, frames[i].tags.FrameType, frames[i].tags.RescaleIntercept))
    return [[frames[i] for i in part] for part in sorted(map(sorted, (*stacks, *others.values())))]


def _stored(frames: list[Frame], by_position: bool, version: int) -> Stored:
    if by_position and (volume := stack([frame.plane for frame in frames], fill=version == 1)):
        check_size(frames[0].raw.shape[0], frames[0].raw.shape[1], len(volume.order))
        return replace(_values([frames[i] for i in volume.order]), affine=volume.affine, heights=volume.heights)
    spacing = numbers(frames[0].tags.PixelSpacing) or numbers(text(frames[0].dataset, "ImagerPixelSpacing"))
    return replace(
        _values(frames), spacing=(spacing[1], spacing[0]) if len(spacing) == 2 and min(spacing) > 0 else None
    )


def _values(frames: list[Frame]) -> Stored:
    # One window serves the whole volume, though scanners write one a slice.
    middle = frames[len(frames) // 2]
    dataset, raw = middle.dataset, np.ascontiguousarray(np.stack([frame.raw for frame in frames]))
    digests = [frame.digest for frame in frames]
    stored = partial(Stored, frames=digests, modality=middle.tags.Modality or None, hounsfield=False)
    photometric = dataset.get("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        colour = pixels.apply_color_lut(raw[..., 0], dataset)[..., :3]
        return stored(colour, white_level(colour))
    if raw.shape[-1] == 3:
        return stored(raw, stated_white(dataset, raw), channels=3)

    padding = padding_of(dataset, raw)
    rescaled = [rescale(frame.dataset, frame.number, frame.raw) for frame in frames]
    if all(values is frame.raw for values, frame in zip(rescaled, frames, strict=True)):
        values, white = raw, stated_white(dataset, raw) if padding is None or raw.itemsize == 1 else None
    else:
        values, white = np.stack(rescaled), None
    return stored(
        values,
        white,
        inverted=photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE",
        padding=padding,
        header_window=partial(window, dataset, middle.number),
        hounsfield=is_hounsfield(middle),
    )
