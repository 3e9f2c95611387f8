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
from medkin.io.intensity import Stored, at_depth, bits_for, depth_of, to_unit
from medkin.io.readers import read, read_masks
from medkin.io.source import Decoded, Depth, Intensity, Source
from medkin.io.volume import Volume, filled_slices, square_pixels


def load_image(path: str | Path, intensity: Intensity = "viewer", bit_depth: int | None = None) -> Tensor:
    """One picture as a viewer shows it: float32 (C, H, W) in [0, 1], where C is 1 for grey and 3 for colour.

    A file of several frames gives its first. A NIfTI volume has no first picture, and is refused. `bit_depth`
    is for a 16-bit file that does not state how many bits it uses, which is otherwise judged from this file alone.
    """
    _check(intensity)
    path = Path(path).expanduser()
    with reading(path):
        stored, format = read([path], intensity, placed=False)
        if format == "nifti" and len(stored.values) > 1:
            raise UserError("it is a volume, not one picture; give it to embed or search, which read every slice")
        if depth := depth_of(stored, intensity):
            stored = at_depth(stored, bits_for(depth, depth.bulk if bit_depth is None else bit_depth))
        pixels = _channels_first(to_unit(stored, intensity))
        return pixels[0] if len(pixels) == 1 else pixels[0].clone()


def decode(source: Source, intensity: Intensity = "viewer", bit_depth: int = 0) -> Decoded:
    """A source's items, at `bit_depth` or, with 0, their own. Any failure is a UserError that names the file."""
    _check(intensity)
    with reading(source.path):
        if source.reader:
            return source.reader(source)
        channels = [_read_channel(files, intensity, bit_depth) for files in source.files]
        stored, format, depth = channels[0]
        if len(channels) > 1:
            stored = _stacked([channel[0] for channel in channels], source.channels)
            depth = max(filter(None, (channel[2] for channel in channels)), default=None)
        values = stored.values
        if stored.affine is not None:
            return replace(_sliced(stored, stored.affine, format, source.masks), depth=depth)
        mask = _channels_first(read_masks(source.masks, values.shape)) if source.masks else None
        slices = list(range(len(values))) if len(values) > 1 else None
        return Decoded(
            _channels_first(values), slices, format, stored.channels, mask, depth=depth, frames=stored.frames
        )


def _read_channel(files: tuple[Path, ...], intensity: Intensity, bit_depth: int) -> tuple[Stored, str, Depth | None]:
    """With its values in [0, 1]."""
    if not files:
        raise UserError("it lacks the file of one channel; add it or remove the case")
    stored, format = read(files, intensity)
    if depth := depth_of(stored, intensity):
        stored = at_depth(stored, bits_for(depth, bit_depth))
    return replace(stored, values=to_unit(stored, intensity)), format, depth


def _stacked(channels: list[Stored], names: Channels) -> Stored:
    """Grey pictures of one size, or grey volumes on one grid, as the channels of one."""
    first, values = channels[0], []
    for name, channel in zip(names, channels, strict=True):
        if channel.values.shape != (*first.values.shape[:3], 1) or (channel.affine is None) != (first.affine is None):
            raise UserError(f"its {name} is in colour, or of another size than its {names[0]}; replace it")
        if channel.affine is not None and first.affine is not None:
            Volume(channel.values, channel.affine).check_grid(Volume(first.values, first.affine), f"its {names[0]}")
        values.append(channel.values)
    return Stored(np.concatenate(values, -1), 1, len(channels), affine=first.affine)


def _sliced(stored: Stored, affine: np.ndarray, format: str, masks: tuple[Path, ...]) -> Decoded:
    volume = Volume(stored.values, affine).axial()
    kept = filled_slices((volume.values != volume.values.min()).any(-1))
    pixels = square_pixels(_channels_first(volume.values[kept]), volume.spacing)
    mask = None
    if masks:
        mask = square_pixels(_channels_first(read_masks(masks, volume.values.shape, volume)[kept]), volume.spacing)
    # Frames stay whole only where they were axial, and may have been stacked from the head down.
    step = {"S": 1, "I": -1}.get(Volume(stored.values, affine).axes[2])
    frames = np.array(stored.frames[::step])[kept].tolist() if stored.frames and step else None
    return Decoded(pixels, kept.tolist(), format, stored.channels, mask, frames=frames)


def _channels_first(values: np.ndarray) -> Tensor:
    # Flattening copies only where it has to, and leaves no axis of length 1 with a negative stride.
    first = values.transpose(0, 3, 1, 2)
    return torch.from_numpy(first.ravel()).view(first.shape)


def _check(intensity: str) -> None:
    if intensity not in get_args(Intensity):
        raise UserError(f"There is no intensity rule {intensity!r}; choose {' or '.join(get_args(Intensity))}.")
