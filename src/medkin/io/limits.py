"""The largest inputs that are read. Each is checked from a header, before any pixel is decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from medkin.errors import UserError


class Limits(NamedTuple):
    pixels: int = 80_000_000
    voxels: int = 1_000_000_000
    frames: int = 1_000_000_000


USUAL = Limits()
_limits = ContextVar("limits", default=USUAL)


@contextmanager
def limited(limits: Limits) -> Iterator[None]:
    """Other limits, for this thread and the decoding that it starts."""
    with _limits.set(limits):
        yield


def check_size(height: int, width: int, frames: int = 1) -> None:
    most = _limits.get()
    if min(height, width, frames) < 1:
        raise UserError("it holds no pixels; replace or remove it")
    if height * width > most.pixels:
        raise UserError(
            f"{width} x {height} pixels is past the limit of {most.pixels:,}; shrink it or cut it into tiles"
        )
    if height * width * frames > most.voxels:
        raise UserError(
            f"{width} x {height} x {frames} voxels is past the limit of {most.voxels:,}; shrink or split it"
        )
    if frames > most.frames:
        raise UserError(f"{frames:,} slices is past the limit of {most.frames:,}; split it")
