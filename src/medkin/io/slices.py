"""From stacks of frames or slices to a source's items."""

import numpy as np
import torch
from torch import Tensor

from medkin.io.boxes import draw_boxes
from medkin.io.intensity import Stored
from medkin.io.readers import read_masks
from medkin.io.source import Decoded, Rules, Source
from medkin.io.volume import PLANES, Volume, filled_slices, square_pixels


def as_items(stacks: list[Stored], format: str, source: Source, rules: Rules) -> Decoded:
    """The stacks, whose values are in [0, 1], one after another. Volumes that are alike are cut into slices."""
    cut = [_cut(stored, stored.affine, rules) for stored in stacks if stored.affine is not None]
    if len(cut) < len(stacks) or len({(volume.values.shape, volume.axes) for volume, _ in cut}) > 1:
        return _frames(stacks, format, source, rules)
    grid, values = cut[0][0], _joined([volume.values for volume, _ in cut])
    kept = filled_slices((values != values.min()).any(-1))
    pixels, mask = square_pixels(channels_first(values[kept]), grid.spacing), None
    if source.is_masked:
        if source.boxes is None:
            inside = read_masks(source.masks, grid.values.shape, grid, rules.reader_version, len(cut))
        else:
            assert stacks[0].affine is not None
            inside = draw_boxes(source.boxes, values.shape, Volume(stacks[0].values, stacks[0].affine), grid.axes)
        mask = square_pixels(channels_first(inside[kept]), grid.spacing)
    digests = [digest for _, own in cut for digest in own]
    return Decoded(
        pixels,
        kept.tolist(),
        format,
        stacks[0].channels,
        mask,
        frames=[digests[i] for i in kept] if len(digests) == len(values) else None,
        plane=grid.plane("acquired"),
        spacing=grid.square_spacing,
    )


def channels_first(values: np.ndarray) -> Tensor:
    # Flattening copies only where it has to, and leaves no axis of length 1 with a negative stride.
    first = values.transpose(0, 3, 1, 2)
    return torch.from_numpy(first.ravel()).view(first.shape)


def _cut(stored: Stored, affine: np.ndarray, rules: Rules) -> tuple[Volume, list[str]]:
    """A volume in its plane, and its slices' digests if they are still whole DICOM frames."""
    volume = Volume(stored.values, affine)
    gaps = np.ones(1) if stored.heights is None else np.diff(stored.heights)
    usual = Volume(stored.values, affine @ np.diag([1, 1, np.median(gaps) / gaps.mean(), 1]))
    plane = usual.plane(rules.plane if rules.reader_version > 1 else "axial")
    if plane == volume.plane("acquired"):
        return volume.turned(PLANES[plane]), (stored.frames or [])[:: 1 if volume.axes[2] == PLANES[plane][2] else -1]
    if stored.heights is not None:
        volume = volume.evenly_spaced(stored.heights)
    return volume.turned(PLANES[plane]), []


def _frames(stacks: list[Stored], format: str, source: Source, rules: Rules) -> Decoded:
    values, mask = _joined([stored.values for stored in stacks]), None
    if source.boxes is not None:
        mask = channels_first(draw_boxes(source.boxes, values.shape))
    elif source.masks:
        mask = channels_first(read_masks(source.masks, stacks[0].values.shape, None, rules.reader_version, len(stacks)))
    return Decoded(
        channels_first(values),
        list(range(len(values))) if len(values) > 1 else None,
        format,
        stacks[0].channels,
        mask,
        frames=[digest for stored in stacks for digest in stored.frames or ()] or None,
        spacing=stacks[0].spacing,
    )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts[1:] else parts[0]
