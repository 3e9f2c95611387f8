"""PNG, JPEG, BMP, PGM and their like."""

from pathlib import Path

import numpy as np
from PIL import Image

from medkin.imaging.intensity import Stored, white_level


def read_raster(path: Path, format: str) -> Stored:
    with Image.open(path) as image:
        values = np.asarray(image if image.mode in ("L", "RGB", "I;16") else image.convert("RGB"))
    values = np.atleast_3d(values)[None]
    return Stored(values, white_level(values), values.shape[-1])
