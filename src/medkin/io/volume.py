"""Volumes in the patient's space."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from medkin.errors import UserError
from medkin.io.limits import check_size
from medkin.io.planes import nearest_on_even_grid
from medkin.io.source import PlaneName, Spacing

LEAST_FILLED = 0.02
# Where columns, rows and slices run in each plane, as a radiologist views it.
PLANES = {"axial": ("L", "P", "S"), "coronal": ("L", "I", "P"), "sagittal": ("P", "I", "R")}
# Sides of a voxel that differ by less than this factor count as equal.
TIE = 1.1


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

    def plane(self, choice: PlaneName | None) -> str:
        """The plane that `--data.plane` means for this volume."""
        if choice and choice != "acquired":
            return choice
        across = 2 if choice else int(self.spacing.argmax())
        if not choice and self.spacing[across] < TIE * np.median(self.spacing):
            return "axial"
        return next(
            plane for plane, sides in zip(PLANES, ("SI", "AP", "LR"), strict=True) if self.axes[across] in sides
        )

    def check_grid(self, other: Volume, name: str) -> None:
        """Each voxel must lie within half a voxel of its counterpart. Headers round their affines differently."""
        ours, theirs = (" x ".join(map(str, volume.values.shape[2::-1])) for volume in (self, other))
        if ours != theirs:
            raise UserError(f"it is {ours} voxels and {name} {theirs}; resample it to that grid")
        if (gap := np.abs(self.corners - other.corners).max()) > self.spacing.min() / 2:
            raise UserError(f"its affine puts it {gap:.1f} mm from {name}; register it, or mend the header")

    def turned(self, axes: tuple[str, ...]) -> Volume:
        """Flipped and transposed to the nearest such axes. An oblique volume keeps its tilt."""
        from nibabel import orientations

        turn = orientations.ornt_transform(orientations.io_orientation(self.affine), orientations.axcodes2ornt(axes))
        values = self.values.swapaxes(0, 2)
        affine = self.affine @ orientations.inv_ornt_aff(turn, values.shape)
        return Volume(orientations.apply_orientation(values, turn).swapaxes(0, 2), affine)

    def evenly_spaced(self, heights: np.ndarray) -> Volume:
        """With slices that lie at these uneven heights repeated, so that the nearest fills in for a missing one."""
        nearest = nearest_on_even_grid(heights)
        stretch = np.diag([1, 1, (len(heights) - 1) / (len(nearest) - 1), 1])
        return Volume(self.values[nearest], self.affine @ stretch)

    def resampled(self, affine: np.ndarray, shape: tuple[int, ...]) -> Volume:
        """On another grid of (columns, rows, slices), and 0 outside its own."""
        check_size(shape[1], shape[0], shape[2])
        target = affine @ np.linalg.inv(_to_unit_cube(shape))
        back = _to_unit_cube(self.values.shape[2::-1]) @ np.linalg.solve(self.affine, target)
        grid = F.affine_grid(torch.from_numpy(back[None, :3]).float(), [1, 1, *shape[::-1]], align_corners=False)
        values = torch.from_numpy(self.values.astype(np.float32)).movedim(-1, 0)
        resampled = F.grid_sample(values[None], grid, align_corners=False)[0].movedim(0, -1).numpy()
        # Rounded coordinates leak a trace of each edge into the background, which has to stay exactly 0.
        magnitude = np.abs(resampled)
        return Volume(np.where(magnitude > 1e-4 * magnitude.max(), resampled, 0), affine)

    def aligned(self, grid: Volume, name: str) -> Volume:
        """On another's grid. It is resampled only if it has voxels of another size, and covers the same place."""
        own = self.turned(grid.axes)
        low, high = ([end(volume.corners, axis=0) for volume in (self, grid)] for end in (np.min, np.max))
        shared = np.minimum(*high) - np.maximum(*low)
        if np.allclose(own.spacing, grid.spacing, 0.01) or (shared < np.subtract(high, low).min(0) / 2).any():
            own.check_grid(grid, name)
            return own
        return own.resampled(grid.affine, grid.values.shape[2::-1])

    @property
    def square_spacing(self) -> Spacing:
        """The spacing that `square_pixels` leaves."""
        finest = float(self.spacing[:2].min())
        return finest, finest, float(self.spacing[2])


def _to_unit_cube(shape: tuple[int, ...]) -> np.ndarray:
    """From (column, row, slice) to torch's grid coordinates, which run from −1 to 1 between the outer faces."""
    sides = np.array(shape)
    affine = np.diag([*2 / sides, 1])
    affine[:3, 3] = 1 / sides - 1
    return affine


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
        return F.interpolate(pixels.byte(), size, mode="nearest-exact").bool()
    return F.interpolate(pixels, size, mode="bilinear").clamp_(0, 1)
