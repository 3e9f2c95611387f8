import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes

from medkin.errors import UserError
from medkin.features import GLCM, Radiomics
from medkin.features.radiomics import intensities

# The IBSI's digital phantom (Zwanenburg et al. 2020), of 2 mm voxels. 0 is outside its mask.
PHANTOM = [
    [[1, 4, 4, 1, 1], [1, 4, 6, 1, 1], [4, 1, 6, 4, 1], [4, 4, 6, 4, 1]],
    [[1, 4, 4, 1, 1], [1, 1, 6, 1, 1], [0, 1, 3, 1, 1], [4, 4, 6, 1, 1]],
    [[1, 4, 4, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 1, 1], [1, 1, 6, 1, 1]],
    [[1, 4, 4, 0, 0], [1, 1, 1, 1, 1], [1, 1, 1, 1, 1], [1, 1, 6, 1, 1]],
]
# Its reference values, to three figures, in the order of each family's columns. Texture is 3-D and averaged.
PUBLISHED = {
    "first_order": "2.15 3.05 1.08 -0.355 1 1 1 4 6 3 5 1.55 1.11 567 2.77 1.27 0.512",
    "glcm": "0.503 2.14 3.1 2.4 1.43 3.06 1.56 4.29 1.92 0.303 5.32 0.677 0.851 0.618 0.898 0.0604 0.157 5.06 7.07 "
    "16.6 145 -0.157 0.52",
    "glrlm": "0.705 3.06 0.603 0.352 2.39 9.7 8.54 17.6 21.8 0.43 3.46 26.9 0.513 0.574 0.68 2.43",
    "glszm": "0.255 550 0.253 0.0256 503 15.6 2.76 1490 1.4 0.28 2.64 1 0.2 331 0.0676 2.32",
    "shape": "556 592 388 0.698 0.843 13.1 11.4 9.31 8.54 0.816 0.749",
}


def measure(values, mask=None, spacing=None, **arguments):
    values = torch.as_tensor(values)
    module = Radiomics(dimensions=values.ndim, **arguments)
    row = module(values[None, None], None if mask is None else torch.as_tensor(mask)[None], spacing)[0]
    return dict(zip(module.names, row.tolist(), strict=True))


def blobs(seed, shape):
    random = np.random.default_rng(seed)
    return random.integers(0, 4, shape), ndimage.gaussian_filter(random.normal(size=shape), 1.2) > 0


@pytest.mark.parametrize("family", PUBLISHED)
def test_the_ibsi_phantom_has_its_published_values(family):
    found = measure(PHANTOM, np.array(PHANTOM) > 0, (2, 2, 2), families=[family], bin_width=1)
    rounded = [float(f"{value:.3g}") for name, value in found.items() if "thickness" not in name]
    assert rounded == list(map(float, PUBLISHED[family].split()))


@pytest.mark.parametrize("key", ["3d_bins", "3d_width", "2d_bins", "2d_width"])
def test_pyradiomics_agrees(key):
    stored = np.load(Path(__file__).parent / "radiomics_reference/pyradiomics-3.0.1.npz")
    values, labels, spacing, names, expected = (
        stored[f"{key}_{name}"] for name in ("values", "labels", "spacing", "names", "expected")
    )
    width = 25 if "width" in key else None
    found = measure(values, labels, spacing, labels=[1, 2], channels=["CT"], shared_map=True, bin_width=width)
    assert set(names) == {name for name in found if "thickness" not in name}
    for name, value in zip(names, expected, strict=True):
        if "axis_length" in name:  # Its covariance divides by N, and that of the IBSI's values by N − 1.
            value *= (1 - 1 / (labels == int(name[5])).sum()) ** -0.5
        if not re.match("label2_shape_(volume|surface|sphericity)", name) or "2d" in key:  # A ragged mesh is ambiguous.
            assert found[name] == pytest.approx(value, rel=1e-6), name


def test_runs_zones_and_pairs_of_one_row():
    found = measure([[1, 1, 1, 2, 1, 1]], bin_width=1)
    assert found["glrlm_long_run_emphasis"] == pytest.approx((9 + 1 + 4) / 3)
    assert found["glszm_zone_percentage"] == found["glrlm_run_percentage"] == 0.5
    assert found["glcm_contrast"] == pytest.approx(2 / 5)


def test_bins_span_the_region_and_widths_lie_on_their_multiples():
    values = torch.tensor([[-30.0, -25, -1, 0, 49, 50]])
    assert intensities.discretise(values, 4, None).tolist() == [[1, 1, 2, 2, 4, 4]]
    assert intensities.discretise(values, 4, 25).tolist() == [[1, 2, 2, 3, 4, 5]]


def test_the_glcm_descriptor_gives_the_same_numbers():
    image = torch.randint(256, (20, 24), generator=torch.Generator().manual_seed(0))
    found = measure(image, bin_width=8)
    expected = GLCM(32, ["contrast", "correlation", "asm"])(image[None, None] / 255)[0].tolist()
    names = ("contrast", "correlation", "angular_second_moment")
    assert [found[f"glcm_{name}"] for name in names] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("shape", [(9, 14, 12), (25, 30)])
@pytest.mark.parametrize("seed", range(3))
def test_zones_diameter_and_depth_are_scipys(seed, shape):
    values, mask = blobs(seed, shape)
    spacing = np.array([1.2, 1, 0.9][: len(shape)])
    found = measure(values, mask, spacing, bin_width=1)
    zones = [ndimage.label(mask & (values == level), np.ones((3,) * len(shape)))[0] for level in range(4)]
    sizes = np.concatenate([np.bincount(own.ravel())[1:] for own in zones])
    assert found["glszm_large_zone_emphasis"] == pytest.approx(np.mean(sizes**2))
    halves = np.concatenate([np.eye(len(shape)), -np.eye(len(shape))]) / 2
    assert found["shape_maximum_diameter"] == pytest.approx(
        pdist(np.concatenate([np.argwhere(mask) + half for half in halves]) * spacing).max()
    )
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), spacing)
    ridge = 2 * depth[(depth > 0) & (depth >= ndimage.maximum_filter(depth, 3) - 1e-9)] - spacing.min() / 2
    thickness = [found[f"shape_thickness_{name}"] for name in ("mean", "sd", "maximum")]
    assert thickness == pytest.approx([ridge.mean(), ridge.std(), ridge.max()], rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_mesh_is_close_to_scikit_images(seed):
    values, mask = blobs(seed, (20, 20, 20))
    vertices, faces, *_ = marching_cubes(np.pad(mask, 1), 0.5, spacing=(2, 1, 1), method="lorensen")
    a, b, c = vertices[faces].astype(float).transpose(1, 0, 2)
    expected = abs((np.cross(a, b) * c).sum()) / 6, np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
    found = measure(values, mask, (2, 1, 1), families=["shape"])
    assert (found["shape_volume"], found["shape_surface_area"]) == pytest.approx(expected, rel=2e-3)


def test_one_voxel_is_an_octahedron_with_no_pairs():
    found = measure([[[7]]], spacing=(1, 1, 1))
    assert (found["shape_volume"], found["shape_surface_area"]) == pytest.approx((1 / 6, math.sqrt(3)))
    assert all(math.isnan(value) == name.startswith("glcm") for name, value in found.items())


def test_a_flat_region_is_finite():
    found = measure(np.full((4, 5, 6), 0.1))
    assert all(map(math.isfinite, found.values()))
    assert found["first_order_kurtosis"] == found["glcm_joint_entropy"] == 0


@pytest.mark.parametrize("axis", range(3))
def test_a_wall_in_thick_slices_is_measured_within_them(axis):
    radius = np.hypot(*np.mgrid[-30:31, -30:31])
    tube = np.moveaxis(np.stack([(radius > 14) & (radius <= 26)] * 2), 0, axis)
    found = measure(tube, tube, np.roll([4, 1.5, 1.5], axis), families=["shape"])
    assert found["shape_thickness_mean"] == pytest.approx(12 * 1.5, abs=0.75)
    assert found["shape_thickness_sd"] < 0.75


def test_each_item_channel_and_label_is_described_as_if_alone(device, monkeypatch):
    random = torch.Generator().manual_seed(0)
    values, maps = torch.randn(2, 2, 5, 6, 7, generator=random), torch.randint(3, (2, 2, 5, 6, 7), generator=random)
    spacing = torch.tensor([[1.0, 2, 3], [2, 1, 1]])
    alone = [
        [list(measure(values[b, c], maps[b, m] == label, spacing[b]).values()) for c, m in order for label in (1, 2)]
        for order in ([(0, 0), (1, 1)], [(0, 0), (1, 0)])
        for b in range(2)
    ]
    module = Radiomics(labels=[1, 2], channels=["ED", "ES"], dimensions=3)
    assert "es_label2_shape_volume" in module.names
    for at_once in (2**21, 50):
        monkeypatch.setattr(intensities, "VALUES_AT_ONCE", at_once)
        rows = torch.cat([module(values.to(device), own.to(device), spacing) for own in (maps, maps[:, :1])])
        assert rows.device.type == torch.device(device).type
        torch.testing.assert_close(rows.cpu(), torch.tensor(alone).flatten(1))
        assert (rows.cpu()[:, module.positive] >= 0).all()


def test_an_absent_label_has_no_volume_and_nothing_else():
    found = measure(PHANTOM, PHANTOM, labels=[2])
    known = {name: value for name, value in found.items() if not math.isnan(value)}
    assert known == {"label2_shape_volume": 0, "label2_shape_voxel_volume": 0}


@pytest.mark.parametrize(
    "arguments",
    [{"families": ["ngtdm"]}, {"bins": 1}, {"bin_width": 0}, {"labels": [0]}, {"channels": "T1"}, {"dimensions": 4}],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(arguments):
    with pytest.raises(UserError, match=next(iter(arguments))):
        Radiomics(**arguments)


def test_bad_input_is_refused():
    images = torch.arange(32.0).view(1, 2, 4, 4)
    for inputs, words in {
        (images[0],): "missing axes",
        (images,): "name each",
        (images[:, :1], images[..., :3]): "label maps of shape",
        (images[:, :1], images[:, :1] / 2): "fractions",
        (images[:, :1], None, (1, 0)): "spacing",
        (images[:, :1].log(),): "infinity",
        (images[:, :1] * 100,): "1,501 grey levels",
    }.items():
        with pytest.raises(UserError, match=words):
            Radiomics(bin_width=1)(*inputs)
