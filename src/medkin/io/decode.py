"""From a file, a series or a case to tensors. Every command reads through here, from any number of threads."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.io.channels import Channels
from medkin.io.formats import reading
from medkin.io.intensity import Stored, at_depth, to_unit
from medkin.io.readers import read, read_masks
from medkin.io.source import Decoded, Intensity, Source
from medkin.io.volume import Volume, filled_slices, square_pixels


def load_image(path: str | Path, intensity: Intensity = "viewer", bit_depth: int | None = None) -> Tensor:
    """One picture as a viewer shows it: float32 (C, H, W) in [0, 1], where C is 1 for grey and 3 for colour.

    A file of several frames gives its first. A NIfTI volume has no first picture, and is refused. `bit_depth`
    is for a 16-bit file that does not state how many bits it uses, which is otherwise judged from this file alone.
    """
    _check_intensity(intensity)
    path = Path(path).expanduser()
    with reading(path):
        stored, format = read([path], intensity, by_position=False)
        if format == "nifti" and len(stored.values) > 1:
            raise UserError("it is a volume, not one picture; give it to embed or search, which read every slice")
        pixels = _channels_first(to_unit(at_depth(stored, intensity, bit_depth), intensity))
        return pixels[0] if len(pixels) == 1 else pixels[0].clone()


def decode(source: Source, intensity: Intensity = "viewer", bit_depth: int = 0) -> Decoded:
    """A source's items, at `bit_depth` or, with 0, their own. Any failure is a UserError that names the file."""
    _check_intensity(intensity)
    with reading(source.path):
        if source.reader:
            return source.reader(source)
        channels, formats = zip(*(_read_channel(files, intensity, bit_depth) for files in source.files), strict=True)
        stored = _stacked(channels, source.channels) if len(channels) > 1 else channels[0]
        if stored.affine is not None:
            return _sliced(stored, Volume(stored.values, stored.affine), formats[0], source.masks)
        pixels = _channels_first(stored.values)
        mask = _channels_first(read_masks(source.masks, stored.values.shape)) if source.masks else None
        slices = list(range(len(pixels))) if len(pixels) > 1 else None
        return Decoded(pixels, slices, formats[0], stored.channels, mask, depth=stored.depth, frames=stored.frames)


def _read_channel(files: tuple[Path, ...], intensity: Intensity, bit_depth: int) -> tuple[Stored, str]:
    """With its values in [0, 1], and its format."""
    if not files:
        raise UserError("it lacks the file of one channel; add it or remove the case")
    stored, format = read(files, intensity)
    stored = at_depth(stored, intensity, bit_depth)
    return replace(stored, values=to_unit(stored, intensity)), format


def _stacked(channels: tuple[Stored, ...], names: Channels) -> Stored:
    """Grey pictures of one size, or grey volumes on one grid, as the channels of one."""
    first, depth = channels[0], max((channel.depth for channel in channels if channel.depth), default=None)
    for name, channel in zip(names, channels, strict=True):
        if channel.values.shape != (*first.values.shape[:3], 1) or (channel.affine is None) != (first.affine is None):
            raise UserError(f"its {name} is in colour, or of another size than its {names[0]}; replace it")
        if channel.affine is not None and first.affine is not None:
            Volume(channel.values, channel.affine).check_grid(Volume(first.values, first.affine), f"its {names[0]}")
    values = np.concatenate([channel.values for channel in channels], -1)
    return Stored(values, 1, len(channels), affine=first.affine, depth=depth)


def _sliced(stored: Stored, as_stored: Volume, format: str, masks: tuple[Path, ...]) -> Decoded:
    volume, mask = as_stored.axial(), None
    kept = filled_slices((volume.values != volume.values.min()).any(-1))
    pixels = square_pixels(_channels_first(volume.values[kept]), volume.spacing)
    if masks:
        mask = square_pixels(_channels_first(read_masks(masks, volume.values.shape, volume)[kept]), volume.spacing)
    # Frames stay whole only where they were axial, and may have been stacked from the head down.
    step = {"S": 1, "I": -1}.get(as_stored.axes[2])
    frames = np.array(stored.frames[::step])[kept].tolist() if stored.frames and step else None
    return Decoded(pixels, kept.tolist(), format, stored.channels, mask, depth=stored.depth, frames=frames)


def _channels_first(values: np.ndarray) -> Tensor:
    # Flattening copies only where it has to, and leaves no axis of length 1 with a negative stride.
    first = values.transpose(0, 3, 1, 2)
    return torch.from_numpy(first.ravel()).view(first.shape)


def _check_intensity(intensity: str) -> None:
    if intensity not in get_args(Intensity):
        raise UserError(f"There is no intensity rule {intensity!r}; choose {' or '.join(get_args(Intensity))}.")
