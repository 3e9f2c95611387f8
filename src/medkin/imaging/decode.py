"""From a file, a series or a case to tensors. Every command reads through here."""

from pathlib import Path

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.imaging.formats import reading, sniff
from medkin.imaging.intensity import to_unit
from medkin.imaging.raster import read_raster
from medkin.imaging.source import Decoded, Intensity, Source


def load_image(path: str | Path, intensity: Intensity = "viewer") -> Tensor:
    path = Path(path)
    return decode(Source(path.name, "picture", path, ((path,),)), intensity).pixels[0]


def decode(source: Source, intensity: Intensity = "viewer") -> Decoded:
    with reading(source.path):
        if source.kind == "brats":
            from medkin.imaging.case import read_case

            return read_case(source)
        if not (format := sniff(source.path)):
            raise UserError("it is not an image; replace or remove it")
        stored = read_raster(source.path, format)
        pixels = torch.from_numpy(to_unit(stored, intensity)).permute(0, 3, 1, 2).contiguous()
        return Decoded(pixels, None, format, stored.channels)
