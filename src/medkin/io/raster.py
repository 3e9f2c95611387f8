"""PNG, JPEG, BMP, PGM and their like, as a viewer shows them."""

import importlib
import io
import logging
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from medkin.io.intensity import Stored, white_level
from medkin.io.limits import check_size

# Flaws in metadata leave the pixels whole, and flaws in the pixels raise.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")

_PILLOW = {"png": "Png", "jpeg": "Jpeg", "bmp": "Bmp", "pgm": "Ppm", "gif": "Gif", "webp": "WebP", "jpeg2000": "Jpeg2K"}


def read_raster(path: Path, format: str) -> Stored:
    data = path.read_bytes()
    # Image.open would warn of a large picture before our own limit could refuse it.
    plugin = importlib.import_module(f"PIL.{_PILLOW[format]}ImagePlugin")
    image = getattr(plugin, f"{_PILLOW[format]}ImageFile")(io.BytesIO(data))
    frames = getattr(image, "n_frames", 1)
    check_size(image.height, image.width, frames)
    channels, white = len(image.getbands()), None
    # PngImageFile's own getexif decodes the picture.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)

    if frames > 1:
        values = np.stack([_frame(image, frame) for frame in range(frames)])
    elif format == "png":  # libpng is the faster, and keeps all 16 bits of a colour.
        values = np.atleast_3d(imagecodecs.png_decode(data))[None]
    elif format == "pgm" and image.tile[0].codec_name == "ppm":  # Pillow would round to its own scale, pixel by pixel.
        most = image.tile[0].args[-1]
        dtype = ">u2" if most > 255 else "u1"
        raw = np.frombuffer(data, dtype, image.height * image.width * channels, image.tile[0].offset)
        values = np.minimum(raw, most).reshape(1, image.height, image.width, channels)
        white = most if most < 65535 else None
    else:
        if image.mode in ("P", "PA", "CMYK", "YCbCr") or "transparency" in image.info:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        values = np.atleast_3d(np.asarray(image))[None]

    return without_alpha(upright(values, orientation), channels, white)


def without_alpha(values: np.ndarray, channels: int, white: float | None = None) -> Stored:
    colour, alpha = (values[..., :-1], values[..., -1:]) if values.shape[-1] in (2, 4) else (values, None)
    return Stored(over_black(colour, alpha), white or white_level(colour), channels)


def _frame(image: ImageFile.ImageFile, index: int) -> np.ndarray:
    image.seek(index)
    return np.atleast_3d(np.asarray(image if image.mode == "I;16" else image.convert("RGBA")))


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Frames (S, H, W, C) turned as the EXIF or TIFF orientation, from 1 to 8, asks."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(1, 2)
    if orientation in (2, 3, 6, 7):
        values = values[:, :, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[:, ::-1]
    return values


def over_black(colour: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    if alpha is None or alpha.min() == (opaque := white_level(alpha) or 1):
        return colour
    return colour * (alpha / np.float32(opaque))
