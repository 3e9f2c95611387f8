import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from medkin.data.layouts.scan import scan
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.imaging.grey import to_grey
from medkin.io.labelled import label_values, read_labelled

RADIUS = np.hypot(*np.mgrid[-24:24, -32:32])
DISC = RADIUS < 15
RINGS = DISC.astype(np.uint8) + (RADIUS < 8)
CT = np.random.default_rng(0).integers(-1000, 1000, (4, 5, 6), dtype=np.int16)
LABELS = (CT % 3).astype(np.uint8)


def only(root, **options):
    (source,) = scan(root, DataOptions(**options)).sources
    return source


def picture_with(root, **masks):
    Image.fromarray(RADIUS.astype(np.uint8)).save(root / "a.png")
    for name, mask in masks.items():
        path = root / f"a_{'.'.join(name.rsplit('_', 1))}"
        tifffile.imwrite(path, mask) if path.suffix == ".tif" else Image.fromarray(mask.astype(np.uint8)).save(path)
    return only(root, mask_pattern="{stem}_mask*")


def test_a_volume_keeps_its_values_and_grid_and_its_mask_is_turned_to_it(tmp_path, write_nifti):
    write_nifti(tmp_path / "a.nii", CT, spacing=(5, 2, 1))
    write_nifti(tmp_path / "a_seg.nii", LABELS, "SAR", spacing=(5, 2, 1))
    source = only(tmp_path, mask_pattern="{stem}_seg.nii")
    values, labels, spacing = read_labelled(source)
    assert (values[0].tolist(), labels[0].tolist(), spacing) == (CT.tolist(), LABELS.tolist(), (5, 2, 1))
    assert label_values(source) == [1, 2]
    write_nifti(tmp_path / "a_seg.nii", LABELS, spacing=(5, 2, 1), shift=9)
    with pytest.raises(UserError, match=r"a_seg\.nii: its affine"):
        read_labelled(source)


def test_a_series_is_rescaled_and_a_missing_slice_is_filled(tmp_path, write_series):
    stack = np.repeat(CT, 2, 0)
    paths = write_series(tmp_path, stack, spacing=(3, 2, 1), RescaleSlope=2, RescaleIntercept=-5)
    values, labels, spacing = read_labelled(only(tmp_path))
    assert (values[0].tolist(), spacing) == ((2 * stack - 5).tolist(), (3, 2, 1))
    assert labels.eq(1).all()
    paths[3].unlink()
    values, _, spacing = read_labelled(only(tmp_path))
    assert (values.shape, spacing) == ((1, 8, 5, 6), pytest.approx((3, 2, 1)))


def test_a_channel_has_its_own_map_only_if_each_has(tmp_path, write_nifti):
    for name, values in {"ED": CT, "ES": -CT, "ED_seg": LABELS, "ES_seg": 2 - LABELS}.items():
        write_nifti(tmp_path / f"a_{name}.nii", values)
    options = {"modalities": ["ES", "ED"], "mask_pattern": "{stem}_seg.nii"}
    assert read_labelled(only(tmp_path, **options)).labels.tolist() == [(2 - LABELS).tolist(), LABELS.tolist()]
    (tmp_path / "a_ES_seg.nii").unlink()
    assert read_labelled(only(tmp_path, **options)).labels.tolist() == [LABELS.tolist()]


def test_a_stacked_brats_case_gives_its_raw_modalities_in_order(tmp_path, write_nifti):
    write_nifti(tmp_path / "BRATS_001.nii", np.stack([CT + n for n in range(4)]))
    assert read_labelled(only(tmp_path)).values.tolist() == [(CT + n).tolist() for n in (1, 2, 3, 0)]


def test_nan_is_in_no_region(tmp_path, write_nifti):
    write_nifti(tmp_path / "a.nii", np.where(LABELS, CT, np.nan).astype(np.float32))
    assert read_labelled(only(tmp_path)).labels[0].tolist() == (LABELS > 0).tolist()


def test_colour_is_one_grey_channel(tmp_path, colour):
    Image.fromarray(colour).save(tmp_path / "a.png")
    values, _, spacing = read_labelled(only(tmp_path))
    torch.testing.assert_close(values, to_grey(torch.tensor(colour).permute(2, 0, 1)[None].float())[0])
    assert spacing is None


@pytest.mark.parametrize(
    "masks",
    [
        {"mask_png": DISC * 255},
        {"mask_jpg": DISC * 255},
        {"mask_jpg": DISC[..., None] * [255, 0, 0]},
        {"mask_png": DISC[..., None] * [128, 0, 0]},
        {"mask_png": np.clip(15.5 - RADIUS, 0, 1) * 255},
        {"mask_png": ndimage.gaussian_filter(DISC * 254.0, 2)},
        {"mask_tif": ndimage.gaussian_filter(DISC.astype(np.float32), 1)},
        {"mask_png": (RINGS == 1) * 255, "mask_1_png": RINGS == 2},
    ],
)
def test_a_binary_mask_is_label_1_however_it_is_saved(tmp_path, masks):
    source = picture_with(tmp_path, **masks)
    assert label_values(source) == [1]
    assert (read_labelled(source).labels[0].numpy() != DISC).sum() < 0.03 * DISC.sum()


@pytest.mark.parametrize("tones", [(0, 1, 2), (0, 128, 255), (0, 2, 100), (0, 0, 128)])
def test_a_label_map_keeps_its_labels(tmp_path, tones):
    labels = np.array(tones)[RINGS]
    assert read_labelled(picture_with(tmp_path, mask_png=labels)).labels[0].tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        ({"mask_png": np.eye(3)[RINGS] * [0, 255, 255]}, "several colours"),
        ({"mask_jpg": RINGS * 127}, "several tones"),
        ({"mask_png": RADIUS * 6}, "at most 64"),
        ({"mask_tif": ndimage.gaussian_filter(RINGS.astype(np.float32), 1)}, "fractions"),
        ({"mask_tif": RINGS.astype(np.int16) - 1}, "negative"),
        ({"mask_png": RINGS, "mask_1_png": DISC}, "different labels"),
        ({"mask_png": DISC[1:]}, "image's size"),
    ],
)
def test_an_ambiguous_mask_is_refused_by_name(tmp_path, masks, words):
    with pytest.raises(UserError, match=rf"Cannot read \S+/a[._].*{words}"):
        read_labelled(picture_with(tmp_path, **masks))
