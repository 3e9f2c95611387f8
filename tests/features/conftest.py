import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data


@pytest.fixture
def as_batch(device):
    """A NumPy picture (H, W) or (H, W, 3) as a batch of one on the device; uint8 is scaled to [0, 1]."""

    def convert(picture):
        tensor = torch.from_numpy(np.atleast_3d(picture).copy()).permute(2, 0, 1)[None].to(device)
        return tensor / 255 if tensor.dtype == torch.uint8 else tensor

    return convert


@pytest.fixture(params=["camera", "coins", "COVID", "Viral Pneumonia"])
def grey_picture(request):
    """A real uint8 picture: two of scikit-image's, and two chest X-rays where the shared data is present."""
    if request.param in ("camera", "coins"):
        return getattr(data, request.param)()[::2, ::3].copy()
    path = min((request.getfixturevalue("shared") / "cxr" / request.param).iterdir())
    return np.array(Image.open(path).convert("L"))


@pytest.fixture(scope="session")
def colour_picture():
    return data.astronaut()[::3, ::4].copy()
