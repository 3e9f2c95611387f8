import gzip

import nibabel
import numpy as np
import pytest
import torch

from medkin.errors import UserError
from medkin.io.decode import load_image

VOLUME = np.random.default_rng(0).integers(-500, 501, (6, 8, 13)).astype(np.int16)
VOLUME[0, 0, :2] = -500, 500
SHOWN = torch.from_numpy((VOLUME + 500) / np.float32(1000))[:, None]
CODES = ["LPS", "RAS", "LAS", "PIR", "SLA"]


@pytest.mark.parametrize("codes", CODES)
def test_a_volume_and_its_mask_are_sliced_axially_on_one_scale(tmp_path, write_nifti, decode_only, codes):
    write_nifti(tmp_path / "a.nii.gz", VOLUME, codes)
    write_nifti(tmp_path / "a_mask.nii", (VOLUME > 0).astype(np.int16), "RPI")
    decoded = decode_only(tmp_path, "{stem}_mask.nii")
    assert decoded.slices == list(range(6))
    assert torch.equal(decoded.pixels, SHOWN)
    assert torch.equal(decoded.mask, SHOWN > 0.5)


@pytest.mark.parametrize("codes", CODES)
def test_a_lone_slice_is_a_picture_in_its_own_plane(tmp_path, write_nifti, decode_only, grey, codes):
    # In coronal and sagittal pictures the head is up, so the rows run against the superior axis.
    for axial in (grey[None], grey[::-1, None], grey[::-1, :, None]):
        decoded = decode_only(write_nifti(tmp_path / "a.nii", axial, codes))
        assert decoded.slices is None
        assert torch.equal(decoded.pixels[0, 0], torch.from_numpy(grey / np.float32(255)))


def test_headers_of_either_version_and_byte_order_with_a_slope(tmp_path, grey):
    affine = np.diag([-1, -1, 1, 1.0])
    for kind, order in ((nibabel.Nifti1Image, ">"), (nibabel.Nifti2Image, "<")):
        image = kind(grey.T.astype(np.int16), affine, kind.header_class(endianness=order), dtype=np.int16)
        image.header.set_slope_inter(-2, 7)
        data = image.to_bytes()
        (tmp_path / "a").write_bytes(gzip.compress(data[:600]) + gzip.compress(data[600:]))
        np.testing.assert_allclose(load_image(tmp_path / "a")[0], 1 - grey / 255, atol=1e-6)


def test_blank_slices_are_left_out_and_pixels_come_square(tmp_path, write_nifti, decode_only):
    volume = VOLUME.copy()
    volume[[1, 5]] = -500
    volume[5, 0, :2] = 0  # 2 of 104 pixels is under 2%.
    decoded = decode_only(write_nifti(tmp_path / "a.nii", volume, spacing=(5, 2, 1)))
    assert (decoded.slices, decoded.pixels.shape) == ([0, 2, 3, 4], (4, 1, 16, 13))


def test_what_cannot_be_sliced_is_refused_by_name(tmp_path, write_nifti, decode_only):
    with pytest.raises(UserError, match=r"a\.nii: it is a volume"):
        load_image(write_nifti(tmp_path / "a.nii", VOLUME))
    with pytest.raises(UserError, match=r"a\.nii: every slice is over 98% background"):
        decode_only(write_nifti(tmp_path / "a.nii", VOLUME * 0))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock)
    with pytest.raises(UserError, match=r"a\.nii.*past the limit"):
        decode_only(tmp_path)


def test_a_wrong_checksum_is_refused(tmp_path, write_nifti, decode_only):
    data = bytearray((path := write_nifti(tmp_path / "a.nii.gz", VOLUME)).read_bytes())
    data[-6] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"a\.nii\.gz"):
        decode_only(path)


@pytest.mark.parametrize(("slices", "shift", "cause"), [(5, 0, "13 x 8 x 5 voxels"), (6, 4, "4.0 mm")])
def test_a_mask_on_another_grid_is_refused(tmp_path, write_nifti, decode_only, slices, shift, cause):
    write_nifti(tmp_path / "a.nii", VOLUME)
    write_nifti(tmp_path / "a_mask.nii", VOLUME[:slices], shift=shift)
    with pytest.raises(UserError, match=rf"a_mask\.nii.*{cause}"):
        decode_only(tmp_path, "{stem}_mask.nii")
