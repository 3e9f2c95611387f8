"""The largest inputs that are read. Each is checked from a header, before any pixel is decoded."""

from medkin.errors import UserError

MAX_PIXELS = 80_000_000
MAX_VOXELS = 1_000_000_000


def check_size(height: int, width: int, frames: int = 1) -> None:
    if min(height, width, frames) < 1:
        raise UserError("it holds no pixels; replace or remove it")
    if height * width > MAX_PIXELS:
        raise UserError(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS:,}; shrink it or cut it into tiles"
        )
    if height * width * frames > MAX_VOXELS:
        raise UserError(f"{width} x {height} x {frames} voxels is past the limit of {MAX_VOXELS:,}; shrink or split it")
