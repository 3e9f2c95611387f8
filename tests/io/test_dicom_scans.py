"""Which DICOM files are scans, and what their headers say of their values."""

import numpy as np
import pydicom
import pytest
from pydicom import uid
from scanning import scan

from medkin.errors import UserError
from medkin.io.decode import decode, load_image
from medkin.io.dicom import read_dicom

VOLUME = np.random.default_rng(0).integers(1, 4096, (3, 8, 13), dtype=np.uint16)
CT = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}
NO_PICTURE = "DICOM files with no picture"


def without_picture(path, kind, rows=False):
    dataset = pydicom.dcmread(path)
    del dataset.PixelData
    if not rows:
        del dataset.Rows
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID = kind
    if kind == uid.MediaStorageDirectoryStorage:
        del dataset.SOPClassUID
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("reason", "tags"),
    [
        ("DICOM segmentations", {"SOPClassUID": uid.SegmentationStorage}),
        ("dose maps", {"SOPClassUID": uid.RTDoseStorage}),
        ("localisers", CT | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
        ("localisers", {"Modality": "MR", "SeriesDescription": "AAHead_Scout_32ch"}),
        ("localisers", {"Modality": "MR", "SeriesDescription": "3-Plane Loc"}),
        ("screen saves", {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}),
        ("screen saves", CT | {"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]}),
        ("screen saves", {"SeriesDescription": "Dose Info"}),
    ],
)
def test_pictures_that_are_no_scans_count_only_if_chosen(tmp_path, write_series, version, reason, tags):
    write_series(tmp_path / "a", VOLUME, **CT)
    paths = write_series(tmp_path / "b", VOLUME, **tags)
    found = scan(tmp_path, version=version)
    assert ([source.id for source in found.sources], found.passed_over) == (["a"], {reason: 3})
    for include, ids in (["*"], ["a"]), (["*", "b"], ["a", "b"]):
        assert [source.id for source in scan(tmp_path, include=include, version=version).sources] == ids
    assert decode(scan(paths[0]).sources[0]).pixels.shape == (1, 1, 8, 13)


@pytest.mark.parametrize(
    "tags",
    [
        {"Modality": "MG", "ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "full mammogram images"},
        {"Modality": "CR", "ConversionType": "WSD", "SeriesDescription": "view: PA", "BurnedInAnnotation": "YES"},
        {"Modality": "MG", "SeriesDescription": "Needle localizer"},
        {"Modality": "MR", "SeriesDescription": "BOLD face localizer"},
        CT | {"SeriesDescription": "Low dose skeletal survey, local protocol"},
        {"SOPClassUID": "1.2.3.4"},
    ],
)
def test_secondary_captures_and_near_misses_are_scans(tmp_path, write_dicom, grey, tags):
    write_dicom(tmp_path / "a.dcm", grey, **tags)
    assert not scan(tmp_path).passed_over


@pytest.mark.parametrize("name", ["b.dcm", "b"])
@pytest.mark.parametrize(
    "kind",
    [
        *(uid.RTStructureSetStorage, uid.RTPlanStorage, uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage),
        *(uid.GrayscaleSoftcopyPresentationStateStorage, uid.KeyObjectSelectionDocumentStorage, uid.RawDataStorage),
        *(uid.MediaStorageDirectoryStorage, uid.MRSpectroscopyStorage, uid.TwelveLeadECGWaveformStorage),
        uid.UID("1.3.12.2.1107.5.9.1"),
    ],
    ids=lambda kind: kind.name,
)
def test_files_with_no_picture_never_count(tmp_path, write_dicom, grey, name, kind):
    write_dicom(tmp_path / "a.dcm", grey)
    path = without_picture(write_dicom(tmp_path / name, grey), kind, rows=kind == uid.MRSpectroscopyStorage)
    assert scan(tmp_path).passed_over == scan(tmp_path, include=["*"]).passed_over == {NO_PICTURE: 1}
    with pytest.raises(UserError, match="with no picture"):
        decode(scan(path).sources[0])
    with pytest.raises(UserError, match=kind.name):
        load_image(path)


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("kind", [uid.CTImageStorage, uid.PositronEmissionTomographyImageStorage])
def test_an_image_cut_anywhere_is_not_passed_over(tmp_path, write_dicom, grey, kind):
    whole = write_dicom(tmp_path / "whole.dcm", grey[:2, :2], SOPClassUID=kind).read_bytes()
    for length in range(len(whole)):
        (tmp_path / f"{length}.dcm").write_bytes(whole[:length])
    found = scan(tmp_path)
    assert (len(found.sources), found.passed_over) == (len(whole) + 1, {})


def test_version_1_keeps_the_id_that_a_series_had_beside_a_localiser(tmp_path, write_series):
    write_series(tmp_path / "a", VOLUME, SeriesInstanceUID="1.2.3")
    write_series(tmp_path / "a", VOLUME, "coronal", name="s{}", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert [[source.id for source in scan(tmp_path, version=n).sources] for n in (1, 2)] == [["a/1.2.3"], ["a"]]


def test_unsupported_formats_are_counted_by_extension(tmp_path, write_dicom, grey):
    write_dicom(tmp_path / "scan.img", grey)
    for name in ("a.hdr", "a.img", "b.MGZ", "c.mgz", "d.npy", "e.h5", "f.mnc.gz", "g.txt", "mat"):
        (tmp_path / name).write_bytes(b"content")
    counts = {".hdr": 1, ".img": 1, ".mgz": 2, ".npy": 1, ".h5": 1, ".mnc.gz": 1}
    assert scan(tmp_path).passed_over == {f"unsupported {s} files": n for s, n in counts.items()} | {"other files": 2}


@pytest.mark.parametrize(
    ("dtype", "tags", "expected"),
    [
        ("u2", CT | {"RescaleIntercept": -1024}, True),
        ("i2", CT | {"RescaleType": "HU"}, True),
        ("u2", {"Modality": "CT", "RescaleIntercept": -1024}, True),
        ("i2", CT | {"RescaleType": "US"}, None),
        ("u2", CT, False),
        ("u1", CT | {"RescaleIntercept": -160}, False),
        ("i2", CT | {"RescaleType": "MGML"}, False),
        ("i2", CT | {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CBF"]}, False),
        ("i2", CT | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, False),
        ("i2", {"Modality": "MR"}, False),
    ],
)
def test_hounsfield_units(tmp_path, write_dicom, grey, dtype, tags, expected):
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    for own, expected_here in (place, expected), ({}, None if expected else expected):
        (stored,) = read_dicom([write_dicom(tmp_path / "a", grey.astype(dtype), **tags, **own)])
        assert (stored.hounsfield, stored.modality) == (expected_here, tags["Modality"])


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PixelSpacing": [0.2, 0.1], "ImagerPixelSpacing": [3, 3]}, (0.1, 0.2)),
        ({"ImagerPixelSpacing": [0.4, 0.3]}, (0.3, 0.4)),
        ({"PixelSpacing": [0, 0]}, None),
        ({}, None),
    ],
)
def test_a_picture_has_its_spacing(tmp_path, write_dicom, grey, tags, expected):
    assert read_dicom([write_dicom(tmp_path / "a", grey, **tags)])[0].spacing == expected
