import csv
from collections import Counter

import numpy as np
import pytest
import torch
from scanning import scan

from medkin.errors import UserError
from medkin.io.brats import TUMOUR_LABELS
from medkin.io.decode import decode

OLD, NEW = ("_t1", "_t1ce", "_t2", "_flair", "_seg"), ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")


@pytest.fixture
def head():
    """Four modalities (4, 8, 20, 24) whose brain is a box of 10 x 14 in slices 1 to 6, and labels 1 to 4 in 2 to 5."""
    volumes = np.zeros((5, 8, 20, 24), np.int16)
    volumes[:4, 1:7, 4:14, 6:20] = np.random.default_rng(0).integers(50, 200, (4, 6, 10, 14))
    volumes[0, 7, 5, 7:16] = 100  # 9 of 480 pixels is under 2%.
    for label in (1, 2, 3, 4):
        volumes[4, label + 1, 8, 8] = label
    return volumes


@pytest.fixture
def write_case(tmp_path, write_nifti, head):
    def write(name="BraTS2021_00002", suffixes=OLD, volumes=head, **options):
        for suffix, volume in zip(suffixes, volumes, strict=False):
            write_nifti(tmp_path / name / f"{name}{suffix}.nii.gz", volume, **options)
        return tmp_path / name

    return write


def test_slices_are_z_scores_in_a_square_round_the_brain(write_case, decode_only, head):
    decoded = decode_only(write_case())
    assert (decoded.slices, decoded.pixels.shape) == ([1, 2, 3, 4, 5, 6], (6, 4, 14, 14))
    assert not decoded.pixels[:, :, [0, 1, 12, 13]].any()
    for channel, volume in enumerate(head[:4]):
        z = (volume[1:7, 4:14, 6:20] - volume[volume > 0].mean()) / volume[volume > 0].std()
        np.testing.assert_allclose(decoded.pixels[:, channel, 2:12], (z + 4) / 12, atol=1e-4)


def test_gain_type_orientation_and_rounded_affines_change_nothing(write_case, write_nifti, decode_only, head):
    folder = write_case()
    expected = decode_only(folder)
    write_nifti(folder / f"{folder.name}_t1.nii.gz", np.where(head[0], head[0] * 0.37, np.nan).astype("f4"), "RAS")
    write_nifti(folder / f"{folder.name}_t2.nii.gz", head[2] * np.int16(160), "LAS", shift=1e-3)
    write_nifti(folder / f"{folder.name}_seg.nii.gz", head[4].astype(np.uint8), "PIR")
    torch.testing.assert_close(decode_only(folder).pixels, expected.pixels)
    assert decode_only(folder).labels == expected.labels


def test_each_modality_keeps_its_own_background_and_a_spike_sways_little(write_case, decode_only, head):
    volumes = np.tile(head, (1, 4, 1, 1))
    plain = decode_only(write_case(volumes=volumes)).pixels
    volumes[1, 1, 4, 6], volumes[2, 1, 4, 6] = 0, 32767
    pixels = decode_only(write_case(volumes=volumes)).pixels
    assert pixels[0, 1:3, 2, 0].tolist() == [0, 1]
    assert pixels[0, 0, 2, 0] > 0
    torch.testing.assert_close(pixels[1:], plain[1:], atol=0.002, rtol=0)


def test_the_crop_is_square_in_millimetres_and_ignores_the_segmentation(write_case, decode_only, head):
    expected = decode_only(write_case(spacing=(3, 2, 1))).pixels
    assert expected.shape == (6, 4, 20, 20)
    assert expected[0, 0, 10].count_nonzero() == 14
    head[4] = 1
    assert torch.equal(decode_only(write_case(spacing=(3, 2, 1))).pixels, expected)


@pytest.mark.parametrize(
    ("name", "suffixes", "four"),
    [("Brats18_2013_11_1", OLD, True), ("BraTS-GLI-02405-100", NEW, False), ("BraTS-PED-00001-000", NEW, True)],
)
def test_tumour_follows_the_edition(write_case, decode_only, name, suffixes, four):
    assert decode_only(write_case(name, suffixes)).labels == [TUMOUR_LABELS[shown] for shown in (0, 1, 1, 1, four, 0)]


def test_a_case_with_no_segmentation_has_no_labels(write_case, decode_only):
    assert decode_only(write_case(suffixes=OLD[:4])).labels is None


def test_the_decathlon_file_starts_with_flair(tmp_path, write_case, write_nifti, decode_only, head):
    write_nifti(tmp_path / "task" / "imagesTr" / "BRATS_001.nii.gz", head[[3, 0, 1, 2]], "RAS")
    write_nifti(tmp_path / "task" / "labelsTr" / "BRATS_001.nii.gz", head[4], "RAS")
    decoded, expected = decode_only(tmp_path / "task"), decode_only(write_case())
    torch.testing.assert_close(decoded.pixels, expected.pixels)
    assert decoded.labels == expected.labels


def test_rsna_series_of_any_plane_and_length_meet_on_one_grid(tmp_path, write_case, write_series, decode_only, head):
    folder = tmp_path / "train" / "00002"
    write_series(folder / "T1w", head[0], "axial")
    write_series(folder / "T1wCE", head[1], "coronal")
    write_series(folder / "T2w", head[2, :7].repeat(2, 0)[:-1], "axial", spacing=(0.5, 1, 1))
    write_series(folder / "FLAIR", head[3], "sagittal")
    decoded, expected = decode_only(tmp_path), decode_only(write_case())
    assert (decoded.slices, decoded.format, decoded.labels) == (expected.slices, "dicom", None)
    torch.testing.assert_close(decoded.pixels, expected.pixels, atol=1e-4, rtol=0)

    write_series(folder / "FLAIR", head[3] * 0, "sagittal")
    with pytest.raises(UserError, match="case 00002 has a blank FLAIR"):
        decode_only(folder)


def test_a_faulty_modality_is_named(write_case, write_nifti, decode_only, head):
    folder = write_case()
    path = folder / f"{folder.name}_t1ce.nii.gz"
    for spoil, cause in [
        (lambda: path.write_bytes(path.read_bytes()[:500]), path.name),
        (lambda: path.write_text("<html>"), f"{path.name}: it is not a NIfTI file"),
        (lambda: write_nifti(path, head[1, :7]), f"{path.name}: it is 24 x 20 x 7 voxels"),
        (lambda: write_nifti(path, head[1], shift=9), f"{path.name}: its affine puts it 9.0 mm"),
        (path.unlink, "case BraTS2021_00002 has no T1ce"),
    ]:
        spoil()
        with pytest.raises(UserError, match=cause) as caught:
            decode_only(folder)
        assert "\n" not in str(caught.value)


def test_a_mask_is_cropped_with_its_case(write_case, write_nifti, decode_only, head):
    folder = write_case()
    write_nifti(folder / "roi.nii", head[1], "RAS")
    decoded = decode_only(folder, "roi.nii")
    assert torch.equal(decoded.mask, decoded.pixels[:, 1:2] > 0)


def test_real_cases_keep_the_slices_that_the_peer_counts(shared):
    rows = csv.DictReader((shared / "brats2018" / "splits.csv").read_text().splitlines())
    split, slices = {row["case"]: row["split"] for row in rows}, Counter()
    for source in scan(shared / "brats2018").sources:
        decoded = decode(source)
        slices[split[source.id]] += len(decoded.slices)
        assert 0 < decoded.labels.count("tumour") < len(decoded.slices)
        assert (decoded.pixels == 1).sum() < 0.001 * decoded.pixels.count_nonzero()
    assert (slices["train"], slices["test"]) == (434, 174)
