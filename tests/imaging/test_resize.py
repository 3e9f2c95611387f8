import numpy as np
import pytest
import torch
import torch.nn.functional as F

from medkin.imaging.resize import resize


@pytest.mark.parametrize("seed", range(20))
def test_it_equals_torchs_antialiased_bilinear(seed):
    height, width, size = map(int, np.random.default_rng(seed).choice([1, 2, 7, 16, 33, 64, 299], 3))
    images = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(seed))
    expected = F.interpolate(images.double(), (size + 1, size + 1), mode="bilinear", antialias=True)
    torch.testing.assert_close(resize(images, size + 1), expected.float(), atol=1e-6, rtol=0)
