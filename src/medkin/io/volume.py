"""Volumes in the patient's space. MONAI turns and resamples them, and is imported only for those that need it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch

from medkin.errors import UserError
from medkin.io.limits import check_size

LEAST_FILLED = 0.02


def _monai() -> ModuleType:
    # Threads that each start from a different submodule of it can deadlock on its circular imports.
    return importlib.import_module("monai")


@dataclass(frozen=True, slots=True)
class Volume:
    """`values` is (S, H, W, C), and `affine` leads from (column, row, slice) to RAS millimetres."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between columns, rows and slices."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def axes(self) -> tuple[str, ...]:
        """The sides of the patient towards which columns, rows and slices run, as in L, P, S."""
        from nibabel import aff2axcodes

        return aff2axcodes(self.affine)

    @property
    def corners(self) -> np.ndarray:
        """The centres of the eight corner voxels, in RAS millimetres."""
        last = np.array(self.values.shape[2::-1]) - 1
        return (np.array(list(np.ndindex(2, 2, 2))) * last) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def check_grid(self, other: "Volume", name: str) -> None:
        """Each voxel must lie within half a voxel of its counterpart. Headers round their affines differently."""
        ours, theirs = (" x ".join(map(str, volume.values.shape[2::-1])) for volume in (self, other))
        if ours != theirs:
            raise UserError(f"it is {ours} voxels and {name} {theirs}; resample it to that grid")
        if (gap := np.abs(self.corners - other.corners).max()) > self.spacing.min() / 2:
            raise UserError(f"its affine puts it {gap:.1f} mm from {name}; register it, or mend the header")

    def axial(self) -> "Volume":
        """As a radiologist views it: anterior up, the patient's left on the right, and slices from foot to head."""
        if self.axes == ("L", "P", "S"):
            return self
        turn = _monai().transforms.Orientation("LPS", labels=(("L", "R"), ("P", "A"), ("I", "S")))
        return self._through(turn)

    def resampled(self, affine: np.ndarray, shape: tuple[int, ...]) -> "Volume":
        """On another grid of (columns, rows, slices), and 0 outside its own."""
        check_size(shape[1], shape[0], shape[2])
        resample = _monai().transforms.SpatialResample(padding_mode="zeros", dtype=torch.float32)
        volume = self._through(lambda image: resample(image, torch.from_numpy(affine), shape))
        # Rounded coordinates leak a trace of each edge into the background, which has to stay exactly 0.
        magnitude = np.abs(volume.values)
        return Volume(np.where(magnitude > 1e-4 * magnitude.max(), volume.values, 0), volume.affine)

    def _through(self, transform: Callable) -> "Volume":
        values = torch.from_numpy(self.values.astype(np.float32).T)
        image = transform(_monai().data.MetaTensor(values, affine=torch.from_numpy(self.affine)))
        return Volume(image.as_tensor().numpy().T, image.affine.numpy())


def filled_slices(foreground: np.ndarray) -> np.ndarray:
    """The slices of a bool (S, H, W) volume that are not blank."""
    counts = np.array([np.count_nonzero(plane) for plane in foreground])
    kept = np.flatnonzero(counts / foreground[0].size >= LEAST_FILLED)
    if not len(kept):
        raise UserError(f"every slice is over {1 - LEAST_FILLED:.0%} background; crop, replace or remove it")
    return kept


def square_pixels(pixels: torch.Tensor, spacing: np.ndarray) -> torch.Tensor:
    """Slices (S, C, H, W) stretched along their coarser side, so that a circle in the patient is one in the picture."""
    size = np.rint(np.array(pixels.shape[2:]) * spacing[1::-1] / spacing[:2].min()).astype(int).tolist()
    if size == list(pixels.shape[2:]):
        return pixels
    check_size(size[0], size[1], len(pixels))
    if pixels.dtype == torch.bool:
        return torch.nn.functional.interpolate(pixels.byte(), size, mode="nearest-exact").bool()
    return torch.nn.functional.interpolate(pixels, size, mode="bilinear").clamp_(0, 1)
