"""Synthetic four-modality brain volumes with lesions, written in the BraTS layout."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock

from medkin.atomic import replacing
from medkin.console import progress
from medkin.io.brats import MODALITIES

CASES = 20
SHAPE = (96, 96, 12)
AFFINE = np.diag([-2.0, -2.0, 10.0, 1.0])  # LPS, as BraTS is
MARKER = ".synthetic"
# Each tissue's brightness in the four modalities.
WHITE_MATTER, GREY_MATTER, FLUID = (0.7, 0.7, 0.4, 0.45), (0.5, 0.5, 0.55, 0.55), (0.2, 0.2, 0.95, 0.15)
OEDEMA, ENHANCING, NECROSIS = (0.5, 0.5, 0.75, 0.8), (0.5, 0.95, 0.65, 0.7), (0.3, 0.3, 0.85, 0.55)


def phantom(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Intensities (4, X, Y, Z) and a segmentation (X, Y, Z).

    Lesions vary from plain to faint, and healthy tissue has bright spots of its own, so no threshold finds them.
    """
    random = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij"), -1)

    def smooth(cells: int) -> np.ndarray:
        coarse = torch.from_numpy(random.standard_normal((1, 1, cells, cells, max(2, cells // 2))))
        return F.interpolate(coarse, SHAPE, mode="trilinear")[0, 0].numpy()

    def radius(centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
        return np.linalg.norm((grid - centre) / axes, axis=-1)

    head = radius(np.zeros(3), random.uniform([0.65, 0.8, 1.3], [0.8, 0.95, 1.6])) + 0.03 * smooth(6)
    tissue = np.where((head + 0.12 * smooth(16) > 0.72)[..., None], GREY_MATTER, WHITE_MATTER)
    for side in (-1, 1):
        tissue[radius(np.array([0.12 * side, 0, 0]), random.uniform([0.05, 0.2, 0.3], [0.1, 0.35, 0.5])) < 1] = FLUID
    for _ in range(random.integers(4, 10)):
        centre = random.uniform([-0.45, -0.55, -1], [0.45, 0.55, 1])
        spot = radius(centre, random.uniform(0.5, 1.3) * np.array([0.07, 0.07, 0.15]))
        tissue[spot < 1] += random.uniform(0.4, 0.9) * (OEDEMA - tissue[spot < 1])

    centre = random.uniform([-0.3, -0.3, -0.9], [0.3, 0.3, 0.9])
    lesion = radius(centre, random.uniform([0.15, 0.15, 0.45], [0.3, 0.3, 0.8])) + 0.12 * smooth(12)
    segmentation, contrast = np.zeros(SHAPE, np.uint8), random.uniform(0.35, 1)
    for reach, label, brightness in ((1.0, 2, OEDEMA), (0.55, 4, ENHANCING), (0.3, 1, NECROSIS)):
        inside = (lesion < reach) & (head < 1)
        segmentation[inside] = label
        tissue[inside] += contrast * (brightness - tissue[inside])

    coil = np.stack([random.uniform(300, 1500) * np.exp(0.08 * smooth(3)) for _ in MODALITIES])
    noisy = np.moveaxis(tissue, -1, 0) + random.normal(0, random.uniform(0.03, 0.07), coil.shape)
    return ((coil * noisy).clip(1) * (head < 1)).astype(np.int16), segmentation


def write_phantoms(root: Path, cases: int = CASES) -> Path:
    """Fill `root` with that many cases, unless it has them, and return it."""
    import nibabel

    with FileLock(root / ".lock"):
        (root / MARKER).touch()
        for number in progress(range(cases), "Making phantoms"):
            name = f"Phantom_{number:03}"
            paths = [root / name / f"{name}_{part.lower()}.nii.gz" for part in (*MODALITIES, "seg")]
            if not all(path.exists() for path in paths):
                intensities, segmentation = phantom(number)
                for path, volume in zip(paths, [*intensities, segmentation], strict=True):
                    with replacing(path) as draft:
                        nibabel.save(nibabel.Nifti1Image(volume, AFFINE), draft)
    return root


def is_synthetic(path: Path) -> bool:
    return any((folder / MARKER).exists() for folder in (path, path.parent))
