"""From a file, a series or a case to tensors. Every command reads through here, from any number of threads."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from torch import Tensor

from medkin.errors import UserError
from medkin.io.channels import Channels, numbered
from medkin.io.formats import VOLUME_FORMATS, reading
from medkin.io.intensity import Stored
from medkin.io.npz import read_row
from medkin.io.readers import read
from medkin.io.scale import scaled
from medkin.io.slices import as_items, channels_first
from medkin.io.source import Decoded, Intensity, Rules, Source
from medkin.io.volume import Volume
from medkin.io.windows import HEADER, read_windows

# A fourth axis that is longer than this is time, or the like, and not channels.
MOST_CHANNELS = 8
DEFAULT_RULES = Rules()


def load_image(
    path: str | Path, intensity: Intensity = "viewer", bit_depth: int | None = None, window: object = HEADER
) -> Tensor:
    """One picture as a viewer shows it: float32 (C, H, W) in [0, 1], where C is 1 for grey and 3 for colour.

    A file of several frames gives its first. A volume in NIfTI, NRRD or MetaImage has no first picture, and is refused.

    Args:
        bit_depth: For a 16-bit file that does not state how many bits it uses. By default this file alone decides.
        window: As `--data.window`, where None is CT's own scale. By default it is the header's, as in a viewer.
    """
    _check_intensity(intensity)
    path, rules = Path(path).expanduser(), Rules(intensity, bit_depth, window=read_windows(window))
    with reading(path):
        stacks, format = read([path], by_position=False)
        if format in VOLUME_FORMATS and len(stacks) * len(stacks[0].values) > 1:
            raise UserError("it is a volume, not one picture; give it to embed or search, which read every slice")
        pixels = channels_first(scaled(stacks[:1], rules)[0].stored.values)
        return pixels[0] if len(pixels) == 1 else pixels[0].clone()


def decode(source: Source, rules: Rules = DEFAULT_RULES) -> Decoded:
    """A source's items. Any failure is a UserError that names the file."""
    _check_intensity(rules.intensity)
    with reading(source.path):
        if source.reader:
            if source.boxes is not None:
                raise UserError("it is cropped as it is read, so boxes do not fit it; give it a mask")
            return source.reader(source, rules)
        stacks, names, format = read_stacks(source, rules)
        if names and len(rules.window) > 1:
            raise UserError("it has channels of its own, so windows cannot be its channels; give one --data.window")
        phases = len(stacks) if format in VOLUME_FORMATS and not names else 1
        if phases > 1:  # They share one scale, or a contrast agent's rise would be lost.
            stacks = [replace(stacks[0], values=np.concatenate([stored.values for stored in stacks]))]
        parts = scaled(stacks, rules, are_channels=bool(names))
        stacks = [replace(part.stored, values=one) for part in parts for one in np.split(part.stored.values, phases)]
        windowed = any(part.windowed for part in parts)
        return replace(
            as_items([as_channels(stacks, names)] if names else stacks, format, source, rules),
            depth=max((stored.depth for stored in stacks if stored.depth), default=None),
            channels=tuple(rules.window) if windowed and len(rules.window) > 1 else names,
            units=tuple(part.units for part in parts),
            windowed=windowed,
        )


def read_stacks(source: Source, rules: Rules) -> tuple[list[Stored], Channels, str]:
    """What its files hold, the channels' names if each stack is a channel, and the format."""
    if source.member:
        return [read_row(source.files[0][0], *source.member)], (), "npz"
    if len(source.files) > 1:
        if missing := [name for name, files in zip(source.channels, source.files, strict=True) if not files]:
            raise UserError(f"case {source.id} has no {' or '.join(missing)}; add it or remove the case")
        channels, formats = zip(*(_read_channel(files, rules) for files in source.files), strict=True)
        return list(channels), source.channels, formats[0]
    stacks, format = read(source.files[0], version=rules.reader_version)
    if source.channels and len(source.channels) != len(stacks):
        raise UserError(f"it holds {len(stacks)} volumes, for the channels {', '.join(source.channels)}; replace it")
    are_channels = format in VOLUME_FORMATS and 1 < len(stacks) <= MOST_CHANNELS
    return stacks, source.channels or (numbered(len(stacks)) if are_channels else ()), format


def _read_channel(files: tuple[Path, ...], rules: Rules) -> tuple[Stored, str]:
    with reading(files[0]):
        stacks, format = read(files, version=rules.reader_version)
        if len(stacks) > 1:
            raise UserError(f"it holds {len(stacks)} volumes, and one channel is one; save the one you want alone")
        return stacks[0], format


def as_channels(channels: list[Stored], names: Channels) -> Stored:
    """Grey pictures of one size, or grey volumes on the first one's grid."""
    first, planes = channels[0], []
    for name, channel in zip(names, channels, strict=True):
        values = channel.values
        if channel.affine is not None and first.affine is not None:
            try:
                values = (
                    Volume(values, channel.affine).aligned(Volume(first.values, first.affine), f"its {names[0]}").values
                )
            except UserError as error:
                raise UserError(f"its {name} does not fit, as {error}") from error
        if values.shape != (*first.values.shape[:3], 1) or (channel.affine is None) != (first.affine is None):
            raise UserError(f"its {name} is in colour, or of another size than its {names[0]}; replace it")
        planes.append(values)
    return replace(first, values=np.concatenate(planes, -1), channels=len(planes), frames=None)


def _check_intensity(intensity: str) -> None:
    if intensity not in get_args(Intensity):
        raise UserError(f"There is no intensity rule {intensity!r}; choose {' or '.join(get_args(Intensity))}.")
