"""Resampling a volume, against MONAI."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from medkin.io.volume import Volume


def random_affine(random):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(random.normal(0, 0.2, 3)).as_matrix() * random.uniform(0.6, 2, 3)
    affine[:3, 3] = random.normal(100, 1, 3)
    return affine


@pytest.mark.parametrize("seed", range(6))
def test_an_oblique_volume_is_resampled_as_monai_does(seed, monai):
    random = np.random.default_rng(seed)
    volume = Volume(random.uniform(1, 2, (1 if seed == 5 else 7, 9, 12, 2)).astype("f4"), random_affine(random))
    affine, shape = random_affine(random), (11, 8, 6)
    image = monai.data.MetaTensor(torch.from_numpy(volume.values.T), affine=torch.from_numpy(volume.affine))
    expected = monai.transforms.SpatialResample(padding_mode="zeros")(image, torch.from_numpy(affine), shape).numpy().T
    assert 0 < np.count_nonzero(expected) < expected.size
    np.testing.assert_allclose(volume.resampled(affine, shape).values, expected, atol=3e-4)
