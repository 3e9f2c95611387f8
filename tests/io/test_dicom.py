import shutil

import numpy as np
import pydicom
import pytest
import torch
from pydicom import Dataset, pixels, uid
from scanning import scan

from medkin.commands.export import export
from medkin.errors import UserError
from medkin.io.decode import decode, load_image

VOLUME = np.random.default_rng(0).integers(1, 4096, (11, 8, 13), dtype=np.uint16)
SHOWN = torch.from_numpy(VOLUME / np.float32(4095))[:, None]


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


def test_padding_then_rescale_then_window_then_inversion(tmp_path, write_dicom):
    # The rescale gives -100, 0, 50, 100 and 900, and the window runs from 0 to 200.
    stored = np.array([[-2000, 0, 50, 75, 100, 500]], np.int16)
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [100.5, 7], "WindowWidth": [201, 9]}
    path = write_dicom(
        tmp_path / "a", stored, "MONOCHROME1", PixelPaddingValue=-2000, PresentationLUTShape="INVERSE", **tags
    )
    assert load_image(path).flatten().tolist() == [0, 1, 1, 0.75, 0.5, 0]
    assert load_image(path, "minmax").flatten().tolist() == pytest.approx([0, 1, 0.9, 0.85, 0.8, 0])


def test_a_range_of_padding_is_left_out(tmp_path, write_dicom):
    stored = np.array([[4095, 4000, 100, 200, 300]], np.uint16)
    path = write_dicom(tmp_path / "a", stored, bits=12, PixelPaddingValue=4095, PixelPaddingRangeLimit=4000)
    assert load_image(path).flatten().tolist() == [0, 0, 0, 0.5, 1]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_match_pydicom(tmp_path, write_dicom, function):
    path = write_dicom(tmp_path / "a", VOLUME[0], bits=12, WindowCenter=1800, WindowWidth=900, VOILUTFunction=function)
    expected = pixels.apply_windowing(VOLUME[0], pydicom.dcmread(path)) / 4095
    np.testing.assert_allclose(load_image(path)[0], expected, atol=1e-6)


def test_look_up_tables_stand_in_for_rescale_and_window(tmp_path, write_dicom):
    stored = np.array([[0, 10, 11, 12, 99]], np.uint16)
    table = item(LUTDescriptor=[3, 10, 16])
    table[0].add_new("LUTData", "OW", np.array([0, 13107, 65535], "<u2").tobytes())
    for keyword in ("VOILUTSequence", "ModalityLUTSequence"):
        path = write_dicom(tmp_path / "a", stored, **{keyword: table})
        assert load_image(path).flatten().tolist() == pytest.approx([0, 0, 0.2, 1, 1])


def test_ybr_is_converted_once_and_takes_no_window(tmp_path, write_dicom, colour):
    ybr = pixels.convert_color_space(colour, "RGB", "YBR_FULL")
    path = write_dicom(tmp_path / "a", ybr, "YBR_FULL", WindowCenter=10, WindowWidth=5)
    np.testing.assert_allclose(load_image(path).permute(1, 2, 0) * 255, colour, atol=2)


def test_a_palette_is_applied(tmp_path, write_dicom, grey):
    palette = np.random.default_rng(1).integers(0, 256, (3, 256))
    tags = {}
    for name, entries in zip(("Red", "Green", "Blue"), palette, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (entries * 257).astype("<u2").tobytes()
    path = write_dicom(tmp_path / "a", grey, "PALETTE COLOR", **tags)
    np.testing.assert_allclose(load_image(path) * 255, palette[:, grey], atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 8, 13), (8, 13, 3)])
def test_frames_come_from_the_tags(tmp_path, write_dicom, decode_only, shape):
    frames = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    decoded = decode_only(write_dicom(tmp_path / "a", frames))
    assert decoded.slices == list(range(shape[0]))
    assert torch.equal(decoded.pixels[:, 0], torch.from_numpy(frames / np.float32(255)))


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_file_with_no_preamble_and_no_extension_is_found(tmp_path, write_dicom, decode_only, implicit, little):
    dataset = Dataset()
    dataset.update(
        {
            element.keyword: element.value
            for element in pydicom.dcmread(write_dicom(tmp_path / "1.2.5", VOLUME[0], bits=12))
        }
    )
    dataset.PixelData = VOLUME[0].astype("<u2" if little else ">u2").tobytes()
    dataset.save_as(tmp_path / "1.2.5", implicit_vr=implicit, little_endian=little)
    assert torch.equal(decode_only(tmp_path).pixels[0], SHOWN[0])


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_a_series_in_any_plane_is_sliced_axially(tmp_path, write_series, plane):
    write_series(tmp_path / "sick" / "scan", VOLUME, plane, name="IM{}", bits=12, PatientID="p7", AccessionNumber="A1")
    (source,) = scan(tmp_path).sources
    assert (source.id, source.kind, source.label, source.patient) == ("sick/scan", "series", "sick", "p7")
    header = pydicom.dcmread(source.files[0][3])
    assert {"A1", header.SOPInstanceUID, header.SeriesInstanceUID} <= set(source.aliases)
    assert decode(source).slices == list(range(11))
    assert torch.equal(decode(source).pixels, SHOWN)
    assert scan(source.path).sources[0].files == source.files


def test_a_series_has_one_window_and_each_slice_its_own_rescale(tmp_path, write_series, decode_only):
    for k, path in enumerate(write_series(tmp_path, np.full((3, 4, 5), 10, np.uint16))):
        dataset = pydicom.dcmread(path)
        dataset.update({"RescaleSlope": k + 1, "RescaleIntercept": 0, "WindowCenter": 20.5 * k, "WindowWidth": 41})
        dataset.PixelData = bytes(2) + dataset.PixelData[2:]
        dataset.save_as(path)
    assert decode_only(tmp_path).pixels[:, 0, 1, 1].tolist() == [0.25, 0.5, 0.75]


def test_a_missing_slice_does_not_squeeze_a_sagittal_series(tmp_path, write_series, decode_only):
    write_series(tmp_path, VOLUME, "sagittal", bits=12)[5].unlink()
    others = [column for column in range(13) if column != 5]
    assert torch.equal(decode_only(tmp_path).pixels[..., others], SHOWN[..., others])


def test_an_enhanced_file_is_ordered_and_rescaled_by_its_groups(tmp_path, write_dicom, decode_only):
    frames = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, -k]))[0] for k in range(11)]
    groups = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1000),
        FrameVOILUTSequence=item(WindowCenter=1048, WindowWidth=4096),
    )
    path = write_dicom(
        tmp_path / "a", VOLUME, PerFrameFunctionalGroupsSequence=frames, SharedFunctionalGroupsSequence=groups
    )
    assert torch.equal(decode_only(path).pixels, SHOWN.flip(0))
    assert torch.equal(load_image(path), SHOWN[0])


@pytest.mark.parametrize(
    "tags", [{}, {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}]
)
def test_files_that_merely_share_a_uid_stay_pictures(tmp_path, write_dicom, grey, tags):
    for name in "ab":
        write_dicom(tmp_path / f"{name}.dcm", grey, SeriesInstanceUID="1.2.3", **tags)
    assert [(source.id, source.kind) for source in scan(tmp_path).sources] == [
        ("a.dcm", "picture"),
        ("b.dcm", "picture"),
    ]


def test_one_folder_of_two_series_a_localiser_a_report_and_a_broken_file(tmp_path, write_series):
    write_series(tmp_path, VOLUME, name="a{}", SeriesInstanceUID="1.2.3")
    write_series(tmp_path, VOLUME, name="b{}", SeriesInstanceUID="1.2.4")
    (localiser,) = write_series(tmp_path, VOLUME[:, :1], "coronal", name="scout", SeriesInstanceUID="1.2.3")
    (tmp_path / "broken").write_bytes(localiser.read_bytes()[:200])
    report = pydicom.dcmread(localiser)
    del report.PixelData, report.Rows
    report.SOPClassUID = uid.BasicTextSRStorage
    report.save_as(tmp_path / "report")
    found = scan(tmp_path)
    assert {source.id: len(source.files[0]) for source in found.sources} == {
        "1.2.3": 11,
        "1.2.4": 11,
        "broken": 1,
        "scout": 1,
    }
    assert found.passed_over == {"DICOM files with no picture": 1}


def test_a_broken_slice_is_named(tmp_path, write_series, decode_only):
    path = write_series(tmp_path, VOLUME)[4]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=path.name):
        decode_only(tmp_path)


def test_folders_of_patients_and_series_are_no_classes(tmp_path, write_series):
    for patient in ("p1", "p2"):
        write_series(tmp_path / patient / "ct", VOLUME[:2], PatientID=patient)
    assert [(source.label, source.patient) for source in scan(tmp_path).sources] == [(None, "p1"), (None, "p2")]


def table_of(entries, first, bits, packed=False):
    table = item()
    table[0].add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    table[0].add_new("LUTData", "OW", np.array(entries, "u1" if packed else "<u2").tobytes())
    return table


@pytest.mark.parametrize("keyword", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("packed", [True, False])
def test_a_table_of_8_bit_entries(tmp_path, write_dicom, keyword, packed):
    ramp = np.arange(256, dtype=np.uint8)
    path = write_dicom(tmp_path / "a", ramp[None], **{keyword: table_of(ramp[::-1], 0, 8, packed)})
    np.testing.assert_allclose(load_image(path).flatten(), 1 - ramp / 255, atol=1e-6)


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize(("dtype", "intercept"), [(np.int16, 0), (np.uint16, -1024)])
def test_a_table_that_starts_below_zero(tmp_path, write_dicom, implicit, dtype, intercept):
    stored = (np.array([[-500, -100, -99, -98, 40]]) - intercept).astype(dtype)
    tags = {"RescaleSlope": 1, "RescaleIntercept": intercept, "VOILUTSequence": table_of([0, 819, 4095], -100, 12)}
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", stored, **tags))
    if implicit:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    dataset.save_as(tmp_path / "b", enforce_file_format=True)
    assert load_image(tmp_path / "b").flatten().tolist() == pytest.approx([0, 0, 0.2, 1, 1])


@pytest.mark.parametrize("directions", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, 1, 0]], ids=["upward", "downward"])
@pytest.mark.parametrize("windowed", [True, False])
def test_one_slice_of_an_indexed_series_finds_itself(tmp_path, write_series, windowed, directions):
    random = np.random.default_rng(0)
    for patient in "abc":
        volume = (random.uniform(0, 300, (6, 16, 16)) * np.arange(1, 7)[:, None, None]).astype(np.int16)
        paths = write_series(tmp_path / "data" / patient, volume, PatientID=patient, ImageOrientationPatient=directions)
        for path, values in zip(paths, volume, strict=True) if windowed else ():
            dataset = pydicom.dcmread(path)
            dataset.WindowCenter, dataset.WindowWidth = int(values.max()) // 2, int(values.max())
            dataset.save_as(path)
    options = {"data.root": tmp_path / "data", "data.size": 16}
    index = export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options=options)
    for number, path in enumerate(paths):
        hit = index.search(shutil.copy(path, tmp_path / "query.dcm"), k=1).iloc[0]
        assert (hit["id"], hit["is_query"], hit["same_patient"]) == (f"c/{number}", True, True)
