"""What must hold on CUDA, whose sums run in no fixed order and whose kernels may lack a deterministic form."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from medkin import features
from medkin.imaging.denoise import bm3d
from medkin.imaging.regions import MRFRegion
from medkin.imaging.resize import resize, resize_mask

DESCRIPTORS = [name for name in features.__all__ if name[0].isupper() and name != "Descriptor"]
STEPS = {name: getattr(features, name)() for name in DESCRIPTORS} | {
    "frangi": features.frangi,
    "MRFRegion": MRFRegion(),
    "bm3d": lambda images: bm3d(images[:1, :1], 0.1),
    "resize": lambda images: resize(images, 20),
    "resize_mask": lambda images: resize_mask(images > 0.5, 20),
}


@pytest.fixture(scope="module")
def images():
    return F.interpolate(torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0)), 48, mode="bilinear")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_follows_its_input_to_the_device_and_gives_the_cpus_values(name, images, pretend_cuda, deterministic):
    values = STEPS[name](images.cuda())
    assert values.is_cuda
    torch.testing.assert_close(values.cpu(), STEPS[name](images), rtol=1e-5, atol=1e-5)


class ReversedSums(TorchDispatchMode):
    """Adds the terms of each scattered sum in the opposite order."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in ("scatter_add_", "index_add_"):
            total, axis, index, terms = args
            args = total, axis, index.flip(axis if name == "scatter_add_" else 0), terms.flip(axis)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["HOG", "MKSIFT", "LBP", "HSVHistogram", "bm3d"])
def test_the_order_of_a_gpus_sums_changes_no_value(name, images, pretend_cuda):
    expected = STEPS[name](images.cuda())
    with ReversedSums():
        assert STEPS[name](images.cuda()).equal(expected)
