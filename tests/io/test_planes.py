"""Volumes in each plane and format, against slices taken by hand and SimpleITK."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scanning import scan

from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io.decode import decode, load_image
from medkin.io.source import Rules

# (superior, posterior, left)
VOLUME = np.random.default_rng(0).integers(1, 256, (6, 8, 10)).astype(np.uint8)
VOLUME[0, 0, 0] = 0
# The head is up. Coronal slices run backwards, and sagittal ones face left and run from the patient's left.
SEEN = {
    "axial": VOLUME,
    "coronal": VOLUME[::-1].transpose(1, 0, 2),
    "sagittal": VOLUME[::-1, :, ::-1].transpose(2, 0, 1),
}
THICK = {"axial": (4, 1, 1), "coronal": (1, 4, 1), "sagittal": (1, 1, 4)}


def read(root, mask_pattern=None, **rules):
    (source,) = scan(root, mask_pattern).sources
    return decode(source, Rules(**rules))


def greys(decoded):
    return (decoded.pixels * 255).round().numpy().squeeze(1)


@pytest.mark.parametrize("plane", SEEN)
@pytest.mark.parametrize("codes", ["LPS", "RAS", "PIR", "SLA", "ARI"])
def test_a_volume_and_its_mask_are_cut_in_the_plane_of_the_finest_pixels(tmp_path, write_nifti, plane, codes):
    write_nifti(tmp_path / "a.nii", VOLUME, codes, THICK[plane])
    write_nifti(tmp_path / "a_mask.nii", (VOLUME > 99).astype(np.uint8), "RPI", THICK[plane])
    decoded = read(tmp_path, "{stem}_mask.nii")
    assert (decoded.plane, decoded.spacing) == (plane, (1, 1, 4))
    np.testing.assert_array_equal(greys(decoded), SEEN[plane])
    np.testing.assert_array_equal(decoded.mask[:, 0], SEEN[plane] > 99)


@pytest.mark.parametrize("plane", SEEN)
def test_a_series_keeps_its_slices_and_their_digests(tmp_path, write_series, plane):
    paths = write_series(tmp_path, VOLUME, plane, THICK[plane])
    decoded = read(tmp_path)
    np.testing.assert_array_equal(greys(decoded), SEEN[plane])
    alone = read(paths[1])
    assert torch.equal(decoded.pixels[decoded.frames.index(alone.frames[0])], alone.pixels[0])
    assert alone.spacing == (1, 1)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.6, 0.8, 0.8), (1, 1, 1.05), (1, 3, 3)])
def test_a_tie_is_axial(tmp_path, write_nifti, spacing):
    assert read(write_nifti(tmp_path / "a.nii", VOLUME, "PIR", spacing)).plane == "axial"


def test_a_plane_can_be_chosen_and_keeps_true_proportions(tmp_path, write_nifti):
    path = write_nifti(tmp_path / "a.nii", VOLUME, "PIR")
    for choice, plane in {**{plane: plane for plane in SEEN}, "acquired": "sagittal"}.items():
        np.testing.assert_array_equal(greys(read(path, plane=choice)), SEEN[plane])
    across = read(write_nifti(path, VOLUME, spacing=(3, 1, 1)), plane="coronal")
    assert (across.pixels.shape, across.spacing) == ((8, 1, 18, 10), (1, 1, 1))


def test_a_missing_slice_is_filled_in_only_where_the_series_is_cut_across(tmp_path, write_series):
    write_series(tmp_path, VOLUME)[2].unlink()
    assert len(read(tmp_path, plane="axial").pixels) == 5
    across = greys(read(tmp_path, plane="coronal"))
    np.testing.assert_array_equal(np.delete(across, 3, 1), np.delete(SEEN["coronal"], 3, 1))


def test_pixdim_gives_the_spacing_where_the_affine_says_1_mm(tmp_path):
    image = nibabel.Nifti1Image(VOLUME.T, np.diag([-1, -1, 1, 1.0]))
    image.header["pixdim"][1:4] = 1.5, 1.5, 10
    (tmp_path / "a.nii").write_bytes(image.header.binaryblock + bytes(4) + VOLUME.tobytes())
    assert read(tmp_path).spacing == (1.5, 1.5, 10)


def test_a_run_says_its_planes_and_refuses_one_that_cannot_act(tmp_path, write_nifti, folder):
    for plane, spacing in THICK.items():
        write_nifti(tmp_path / f"{plane}.nii", VOLUME, spacing=spacing)
    catalogue = read_catalogue(DataOptions(root=str(tmp_path), size=8))
    assert catalogue.items.groupby("plane").size().to_dict() == {"axial": 6, "coronal": 8, "sagittal": 10}
    assert set(catalogue.items["spacing"]) == {(1, 1, 4)}
    assert any("axial (1), coronal (1), sagittal (1)" in note for note in catalogue.notes)
    with pytest.raises(UserError, match="plane cannot take effect"):
        read_catalogue(DataOptions(root=str(folder), size=8, plane="coronal"))


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".NRRD"])
@pytest.mark.parametrize("codes", ["LPS", "PIR", "RAS"])
def test_nrrd_and_metaimage_read_as_nifti_does(tmp_path, write_nifti, suffix, codes):
    image = sitk.ReadImage(write_nifti(tmp_path / "a.nii", VOLUME, codes, THICK["coronal"]))
    (root := tmp_path / "root").mkdir()
    sitk.WriteImage(image, root / f"a{suffix.lower()}", useCompression=codes == "RAS")
    (root / f"a{suffix.lower()}").rename(root / f"a{suffix}")
    sitk.WriteImage(image > 99, root / "a.seg.nrrd")
    decoded = read(root, "{stem}.seg.nrrd")
    assert decoded.spacing == (1, 1, 4)
    np.testing.assert_array_equal(greys(decoded), SEEN["coronal"])
    np.testing.assert_array_equal(decoded.mask[:, 0], SEEN["coronal"] > 99)


def test_an_nrrd_of_two_axes_is_a_picture(tmp_path, colour):
    sitk.WriteImage(sitk.GetImageFromArray(colour, isVector=True), tmp_path / "a.nrrd")
    np.testing.assert_allclose(load_image(tmp_path / "a.nrrd").permute(1, 2, 0), colour / 255, atol=1e-6)


def test_a_detached_file_of_pixels_is_watched_and_required(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VOLUME), tmp_path / "a.mhd")
    options = DataOptions(root=str(tmp_path), size=8)
    before = read_catalogue(options).items["pixels"].tolist()
    (tmp_path / "a.raw").write_bytes(VOLUME[::-1].tobytes())
    assert read_catalogue(options).items["pixels"].tolist() == before[::-1]
    (tmp_path / "a.raw").unlink()
    with pytest.raises(UserError, match=r"a\.mhd.*a\.raw"):
        read_catalogue(options)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd"])
def test_a_file_cut_short_is_refused(tmp_path, name, compressed):
    sitk.WriteImage(sitk.GetImageFromArray(VOLUME), tmp_path / name, compressed)
    data = max(tmp_path.iterdir(), key=lambda path: path.suffix.endswith("raw"))
    data.write_bytes(data.read_bytes()[:-100])
    with pytest.raises(UserError, match="cut short"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "vector.mha"])
@pytest.mark.parametrize("count", [2, 3])
def test_a_short_fourth_axis_is_channels(tmp_path, name, count):
    volumes = np.stack([np.roll(VOLUME, n).astype(np.uint16) * (n + 1) for n in range(count)])
    vector = sitk.GetImageFromArray(np.moveaxis(volumes, 0, -1))
    sitk.WriteImage(vector if "vector" in name else sitk.GetImageFromArray(volumes, False), tmp_path / name)
    decoded = read(tmp_path)
    assert decoded.channels == ("channel0", "channel1", "channel2")[:count]
    np.testing.assert_allclose(decoded.pixels.transpose(0, 1), volumes / volumes.max((1, 2, 3), keepdims=True), 1e-6)


@pytest.mark.parametrize("moving", [False, True])
def test_a_long_fourth_axis_is_phases(tmp_path, write_nifti, moving):
    phases = np.stack([np.roll(VOLUME, n) for n in range(9)])
    masks = (phases if moving else phases[:1].repeat(9, 0)) > 99
    write_nifti(tmp_path / "a.nii", phases)
    write_nifti(tmp_path / "a_mask.nii", (masks if moving else masks[0]).astype(np.uint8))
    decoded = read(tmp_path, "{stem}_mask.nii")
    assert (decoded.slices, decoded.channels) == (list(range(54)), ())
    np.testing.assert_array_equal(greys(decoded), np.concatenate(phases))
    np.testing.assert_array_equal(decoded.mask[:, 0], np.concatenate(masks))


def test_phases_share_one_scale(tmp_path, write_nifti):
    phases = np.stack([VOLUME.astype(np.int16) * n for n in range(1, 10)])
    write_nifti(tmp_path / "a.nii", phases)
    np.testing.assert_allclose(read(tmp_path).pixels[:, 0], np.concatenate(phases) / phases.max(), 1e-6)


SAMPLES = Path(nibabel.__file__).parent / "tests/data"
REFUSED = {"row_major.dconn.nii": "CIFTI"}


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.nii*")), ids=lambda path: path.name)
def test_nibabels_samples_load_as_simpleitk_or_nibabel_shows_them(path):
    if path.name in REFUSED:
        with pytest.raises(UserError, match=REFUSED[path.name]):
            read(path)
        return
    decoded, image = read(path, plane="axial"), nibabel.as_closest_canonical(nibabel.load(path))
    volumes = image.get_fdata().reshape(*image.shape[:3], -1)[::-1, ::-1].T
    if volumes.shape[0] == 1 and np.isfinite(volumes).all():
        oriented = sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS"))
        np.testing.assert_allclose(oriented, volumes[0], 1e-5)
    low, high = (end(volumes, (1, 2, 3) if decoded.channels else None, keepdims=True) for end in (np.nanmin, np.nanmax))
    unit = np.nan_to_num((volumes - low) / (high - low))
    slices = unit.swapaxes(0, 1) if decoded.channels else np.concatenate(unit)[:, None]
    shown = torch.nn.functional.interpolate(
        torch.tensor(slices[decoded.slices]), decoded.pixels.shape[2:], mode="bilinear"
    )
    np.testing.assert_allclose(decoded.pixels, shown, atol=1e-5)


def test_nibabels_other_samples_are_passed_over_and_counted():
    found = scan(SAMPLES)
    assert sum(found.passed_over.values()) + len(found.sources) == len(list(SAMPLES.iterdir()))
    assert {source.id for source in found.sources} == {path.name for path in SAMPLES.glob("*.[nd][ic][im]*")}


def test_a_series_folder_brings_its_cases_other_channels_and_a_lone_slice_says_what_it_lacks(tmp_path, write_series):
    paths = write_series(tmp_path / "x/T2", VOLUME, Modality="MR")
    write_series(tmp_path / "x/ADC", 255 - VOLUME, Modality="MR")
    for root in ("x", "x/ADC"):
        (source,) = scan(tmp_path / root, modalities=["T2", "ADC"]).sources
        assert (source.id, source.path) == ("x", tmp_path / "x")
        np.testing.assert_allclose(decode(source).pixels * 255, np.stack([VOLUME, 255 - VOLUME], 1), 1e-5)
    assert any("give the folder" in note for note in scan(paths[0]).notes)


def test_a_plane_may_be_typed_in_any_case(cli):
    assert "plane: coronal" in cli("check", "--data.plane", "Coronal", "--print_config").out
