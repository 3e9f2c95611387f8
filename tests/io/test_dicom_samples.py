"""Compressed DICOM, and the sample files that come with pydicom and nibabel, against independent readers."""

import gzip
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from pydicom.encaps import encapsulate
from scanning import scan

from medkin.errors import UserError
from medkin.io.decode import load_image
from medkin.io.dicom import read_dicom
from medkin.io.dicom_header import frame_tags, read_tags

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PYDICOM, NIBABEL = Path(pydicom.__file__).parent / "data", Path(nibabel.__file__).parent / "nicom/tests/data"
SAMPLES = sorted(
    [*PYDICOM.glob("*/*.dcm"), *PYDICOM.glob("test_files/dicomdirtests/*/*/*[0-9]"), *NIBABEL.glob("*.dcm")]
)
SAMPLES = [path for path in SAMPLES if path.is_file()]
DAMAGED = {
    "MR_truncated": "less than expected",
    "no_meta": "not an image in a format",  # A stray byte precedes its first tag.
    "badVR": "NumberOfFrames",
    "JPEG2000-embedded-sequence-delimiter": "damaged",
}
# GDCM misreads or refuses these, and reads the same picture from another sample.
TWINS = {
    **dict.fromkeys(["SC_rgb_rle_16bit", "SC_rgb_rle_32bit"], "SC_rgb_rle"),
    **dict.fromkeys(["SC_rgb_rle_16bit_2frame", "SC_rgb_rle_32bit_2frame"], "SC_rgb_rle_2frame"),
    **dict.fromkeys(["rtdose_1frame", "rtdose_expb", "rtdose_expb_1frame", "rtdose_rle_1frame"], "rtdose"),
}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_loads_as_gdcm_reads_it_or_is_refused_for_a_true_reason(path, capfd):
    dataset = pydicom.dcmread(path, force=True)
    if not ("Rows" in dataset and "PixelData" in dataset) or path.stem in DAMAGED:
        with pytest.raises(UserError, match=DAMAGED.get(path.stem, "no picture|no pixel data")):
            load_image(path)
        return
    assert 0 <= load_image(path).min() <= load_image(path).max() <= 1
    assert capfd.readouterr() == ("", "")
    assert read_tags(path) == frame_tags(dataset)[0]

    (stored,) = read_dicom([path], by_position=False, version=1)  # GDCM leaves a mosaic whole too.
    twin = path.with_stem(TWINS[path.stem]) if path.stem in TWINS else path
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(twin, imageIO="GDCMImageIO"))
    values, expected = stored.values, expected.reshape(-1, *stored.values.shape[1:])[: len(stored.values)]
    if dataset.BitsAllocated == 1:
        expected = expected > 0
    elif stored.inverted:  # GDCM inverts the stored values, before the rescale.
        values = 2 * dataset.RescaleIntercept + dataset.RescaleSlope * (2**dataset.BitsStored - 1) - values
    elif expected.itemsize < values.itemsize and values.shape[-1] == 3:
        values = values >> 8 * (values.itemsize - 1)
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_an_export_with_a_dicomdir():
    found = scan(PYDICOM / "test_files/dicomdirtests", exclude=["TINY_ALPHA"])
    assert found.passed_over["DICOM files with no picture"] == len(list(PYDICOM.glob("*/dicomdirtests/DICOMDIR*")))
    series = [source for source in found.sources if source.kind == "series"]
    assert [source.id for source in series] == ["77654033/CT2", "98892001/CT5N"]
    for source in series:
        expected = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(source.path))
        assert source.files[0] == tuple(map(Path, expected))


@pytest.mark.parametrize(
    ("name", "mirrored"), [("siemens_dwi_0", False), ("siemens_dwi_0", True), ("philips_mprage", False)]
)
def test_a_mosaic_and_an_enhanced_file_lie_where_nibabel_puts_them(tmp_path, name, mirrored):
    from nibabel.nicom.dicomwrappers import wrapper_from_data

    with gzip.open(NIBABEL / f"{name}.dcm.gz") as file:
        dataset = pydicom.dcmread(file)
    # Their pixels were blanked.
    dataset.PixelData = np.random.default_rng(0).integers(4096, size=len(dataset.PixelData) // 2, dtype="u2").tobytes()
    if mirrored:  # The tiles then run against the normal.
        dataset.ImageOrientationPatient[:3] = [-cosine for cosine in dataset.ImageOrientationPatient[:3]]
    dataset.save_as(tmp_path / name)
    (stored,), peer = read_dicom([tmp_path / name]), wrapper_from_data(dataset)
    ours = nibabel.as_closest_canonical(nibabel.Nifti1Image(stored.values[..., 0].T, stored.affine))
    values = peer.get_unscaled_data()
    if groups := dataset.get("PerFrameFunctionalGroupsSequence"):  # nibabel would leave Philips' rescale out.
        values = values * groups[0].PixelValueTransformationSequence[0].RescaleSlope
    theirs = nibabel.as_closest_canonical(nibabel.Nifti1Image(values, np.diag([-1, -1, 1, 1]) @ peer.affine))
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=0.01)
    assert np.allclose(ours.dataobj, theirs.dataobj)


def lossless_jpeg(values, bits):
    colours = {"colorspace": "RGB", "outcolorspace": "RGB"} if values.ndim == 3 else {}
    return imagecodecs.jpeg8_encode(unsigned(values, bits), lossless=True, predictor=1, bitspersample=bits, **colours)


def unsigned(values, bits):
    return values.view(f"u{values.itemsize}") & (2**bits - 1)


ENCODERS = {
    uid.JPEGLossless: lossless_jpeg,
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLSLossless: lambda values, _: imagecodecs.jpegls_encode(values.view(f"u{values.itemsize}")),
    uid.JPEG2000Lossless: lambda values, _: imagecodecs.jpeg2k_encode(values, reversible=True, codecformat="j2k"),
    uid.HTJ2KLossless: lambda values, _: imagecodecs.htj2k_encode(values, reversible=True),
}


def compress(path, syntax, frames):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(frame) for frame in frames])
    dataset["PixelData"].VR = "OB"
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(
    ("dtype", "bits", "samples"),
    [("u1", 8, 1), ("u2", 12, 1), ("i2", 12, 1), ("i2", 16, 1), ("u1", 8, 3), ("u2", 16, 3)],
)
def test_lossless_codecs_return_every_value(tmp_path, write_dicom, syntax, dtype, bits, samples):
    low = -(2 ** (bits - 1)) if dtype == "i2" else 0
    ramp = np.linspace(low, low + 2**bits - 1, 2 * 40 * 50 * samples)
    values = ramp.reshape(2, samples, 40, 50).transpose(0, 2, 3, 1).squeeze().astype(dtype, order="C")
    path = write_dicom(tmp_path / "a", values, "RGB" if samples == 3 else "MONOCHROME2", bits)
    compress(path, syntax, [ENCODERS[syntax](frame, bits) for frame in values])
    assert np.array_equal(read_dicom([path])[0].values.squeeze(), values)


@pytest.mark.parametrize("syntax", [*ENCODERS, uid.JPEGExtended12Bit], ids=lambda syntax: syntax.keyword)
def test_a_frame_cut_short_is_refused(tmp_path, write_dicom, grey, capfd, syntax):
    values = np.tile(grey, (4, 4)).astype(np.uint16) * 16
    data = ENCODERS.get(syntax, lambda values, bits: imagecodecs.jpeg8_encode(values, bitspersample=bits))(values, 12)
    path = compress(write_dicom(tmp_path / "a.dcm", values, bits=12), syntax, [data[: len(data) * 3 // 4]])
    with pytest.raises(UserError, match=r"a\.dcm.*damaged"):
        load_image(path)
    assert capfd.readouterr() == ("", "")


def test_video_is_refused_by_name(tmp_path, write_dicom, grey):
    with pytest.raises(UserError, match="no decoder for MPEG-4"):
        load_image(compress(write_dicom(tmp_path / "a", grey), uid.MPEG4HP41, [b"video"]))
