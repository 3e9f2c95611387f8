"""Repeats, phases, mosaics and other ways in which slices become volumes, or do not."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from scanning import scan

from medkin.errors import UserError
from medkin.io.decode import decode, load_image
from medkin.io.dicom import read_dicom
from medkin.io.planes import Plane, parallel_groups

PHASES = np.random.default_rng(0).integers(1, 4096, (3, 5, 8, 12), dtype=np.uint16)
VOLUME = PHASES[0]
AXIAL = [1, 0, 0, 0, 1, 0]


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


def volumes(root):
    """Each source's values."""
    return {source.id: read_dicom(source.files[0])[0].values[..., 0].tolist() for source in scan(root).sources}


@pytest.fixture
def write_slice(tmp_path, write_dicom):
    names = iter(np.random.default_rng(0).permutation(1000))

    def write(values, height, **tags):
        place = {"ImagePositionPatient": [0, 0, height], "ImageOrientationPatient": AXIAL, "SeriesInstanceUID": "1.2"}
        return write_dicom(tmp_path / f"{next(names)}.dcm", values, **place | tags)

    return write


@pytest.mark.parametrize("copied", [[2], range(5)], ids=["one", "all"])
@pytest.mark.parametrize("exported", [False, True])
def test_repeated_slices_are_dropped_and_counted(tmp_path, write_series, copied, exported):
    paths = write_series(tmp_path / "a", VOLUME, ImageType=["ORIGINAL", "PRIMARY", "M"], EchoTime="10")
    for path in (paths[k] for k in copied):
        copy = shutil.copy(path, path.with_stem(f"{path.stem}(1)"))
        if exported:
            dataset = pydicom.dcmread(copy)
            dataset.update({"ImageType": ["DERIVED", "SECONDARY", "M"], "EchoTime": "10.0"})
            dataset.compress(uid.RLELossless, generate_instance_uid=True)
            dataset.save_as(copy)
    assert volumes(tmp_path) == {"a": VOLUME.tolist()}
    assert scan(tmp_path).passed_over == {"repeated slices": len(copied)}
    assert {source.kind for source in scan(tmp_path, version=1).sources} == {"picture"}


def test_slices_that_share_an_instance_uid_are_no_repeats(tmp_path, write_series):
    write_series(tmp_path / "a", VOLUME, SOPInstanceUID="1.2.3")
    assert volumes(tmp_path) == {"a": VOLUME.tolist()}


def test_a_broken_copy_stays_to_be_reported(tmp_path, write_series):
    path = write_series(tmp_path, VOLUME)[1]
    (tmp_path / "copy.dcm").write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"copy\.dcm"):
        [decode(source) for source in scan(tmp_path).sources]


TELLING = {
    "echoes": lambda phase, k: {"EchoTime": (9, 30, 100)[phase]},
    "b-values": lambda phase, k: {"DiffusionBValue": 500.0 * phase, "AcquisitionNumber": 9 - k},
    "contrasts": lambda phase, k: {"ImageType": ["ORIGINAL", "PRIMARY", "MPR"[phase]]},
    "acquisitions": lambda phase, k: {"AcquisitionNumber": phase, "AcquisitionTime": f"1200{phase}{k}"},
    "heartbeats": lambda phase, k: {"TriggerTime": phase * (40 + k), "AcquisitionNumber": k // 2},
    "instances": lambda phase, k: {"InstanceNumber": 3 * k + phase + 1},
}


@pytest.mark.parametrize("tags", TELLING.values(), ids=TELLING)
def test_each_phase_is_a_source(tmp_path, write_slice, tags):
    phases = PHASES.copy()
    phases[:, 0] = 0  # Blank slices are equal, and no repeats.
    for phase, k in np.ndindex(3, 5):
        write_slice(phases[phase, k], k, **tags(phase, k))
    assert volumes(tmp_path) == {f"1.2-{n + 1}": phase.tolist() for n, phase in enumerate(phases)}
    assert not scan(tmp_path).passed_over


@pytest.mark.parametrize(
    "heights",
    [
        [(0, 1, 2, 3, 4), (0, 1, 3, 4)],
        [(0, 1, 2), (0, 1, 2, 3, 4), (3, 4, 5)],
        [(0, 3, 6, 9), (1, 4, 7, 10, 13)],
    ],
    ids=["missing", "partial", "offset"],
)
def test_phases_need_not_cover_the_same_places(tmp_path, write_slice, heights):
    for phase, own in enumerate(heights):
        for values, height in zip(PHASES[phase], own, strict=False):
            write_slice(values, height, AcquisitionNumber=phase)
    assert volumes(tmp_path) == {f"1.2-{n + 1}": PHASES[n, : len(own)].tolist() for n, own in enumerate(heights)}


@pytest.mark.parametrize(
    ("heights", "acquisitions"), [(range(6), (1, 2) * 3), ((0, 1, 2, 5, 10, 15), (1, 1, 1, 2, 2, 2))]
)
def test_interleaved_or_successive_acquisitions_are_one_volume(tmp_path, write_slice, heights, acquisitions):
    for height, acquisition in zip(heights, acquisitions, strict=True):
        write_slice(VOLUME[0], height, AcquisitionNumber=acquisition)
    assert [len(source.files[0]) for source in scan(tmp_path).sources] == [6]


def test_any_series_is_accounted_for_whatever_its_files_are_called(tmp_path, write_dicom):
    random = np.random.default_rng(0)
    for trial in range(15):
        for n, name in enumerate(random.permutation(14)):
            tags = {
                "SeriesInstanceUID": "1.2",
                "SOPInstanceUID": f"1.{n}",
                "ImagePositionPatient": [0, int(random.integers(4)), int(random.integers(4))],
                "ImageOrientationPatient": AXIAL if random.random() < 0.8 else [1, 0, 0, 0, 0, -1],
                "EchoTime": int(random.integers(2)),
            }
            values = VOLUME[random.integers(3), : random.choice([8, 8, 8, 6])]
            for copy, own in (("a", n), ("b", name)):
                write_dicom(tmp_path / f"{trial}{copy}/x/{own:02}", values, **tags)
        first, second = (scan(tmp_path / f"{trial}{copy}") for copy in "ab")
        series = [[(s.id, s.aliases) for s in found.sources if s.kind == "series"] for found in (first, second)]
        assert series[0] == series[1]
        assert sum(len(source.files[0]) for source in first.sources) + first.passed_over.total() == 14
        for source in first.sources:
            (stored,) = read_dicom(source.files[0])
            assert (len(stored.values), stored.affine is None) == (len(source.files[0]), source.kind == "picture")


def test_series_that_do_not_stack_stay_pictures(tmp_path, write_slice):
    for k, angle in enumerate(np.radians(range(0, 360, 60))):
        turned = [round(np.cos(angle), 6), round(np.sin(angle), 6), 0, 0, 0, -1]
        write_slice(VOLUME[0], k, SeriesInstanceUID="1.1", ImageOrientationPatient=turned)
        write_slice(VOLUME[0, : k + 2], k, SeriesInstanceUID="1.2")
        write_slice(VOLUME[0], 0, SeriesInstanceUID="1.3", TriggerTime=k)
        write_slice(VOLUME[0], k, SeriesInstanceUID="1.4", ImageOrientationPatient=[0] * 6)
        write_slice(VOLUME[0], k, SeriesInstanceUID="1.5", ImageOrientationPatient=[1, 0])
    sources = scan(tmp_path).sources
    assert [decode(source).slices for source in sources] == [None] * 30
    assert sum(len(stored.values) for stored in read_dicom([source.path for source in sources])) == 30


def test_planes_are_grouped_as_by_comparing_each_with_every_group():
    steps = np.array(AXIAL) + np.random.default_rng(0).uniform(-0.012, 0.012, (300, 6))
    expected = []
    for n, own in enumerate(steps):
        home = (group for group in expected if np.abs(own - steps[group[0]]).max() < 0.01 * np.abs(own).max())
        if group := next(home, None):
            group.append(n)
        else:
            expected.append([n])
    assert parallel_groups([Plane((0, 0, 0), tuple(own)) for own in steps]) == expected


def test_uneven_gaps_are_filled_only_under_version_1(tmp_path, write_series):
    paths = write_series(tmp_path, VOLUME, "coronal", (1, 2, 1))
    assert read_dicom(paths)[0].heights is None
    del paths[2]
    (new,), (old,) = read_dicom(paths), read_dicom(paths, version=1)
    assert (len(new.values), new.heights.tolist()) == (7, [0, 2, 6, 8, 10, 12, 14])
    assert (len(old.values), old.heights) == (8, None)
    np.testing.assert_allclose(new.affine @ [0, 0, 6, 1], old.affine @ [0, 0, 7, 1])


def test_a_tilted_gantry_shears_the_affine(write_slice):
    paths = [write_slice(VOLUME[0], z, ImageOrientationPatient=[1, 0, 0, 0, 0.8, -0.6]) for z in (0, 5, 15)]
    (stored,) = read_dicom(paths)
    np.testing.assert_allclose(stored.affine[:3, :3], [[-1, 0, 0], [0, -0.8, 0], [0, -0.6, 7.5]])
    np.testing.assert_allclose(stored.heights, [0, 5, 15])


@pytest.mark.parametrize("order", [range(6), (0, 3, 4, 1, 5, 2)], ids=["in turn", "mixed"])
@pytest.mark.parametrize("gap", [3, 0], ids=["volume", "cine"])
def test_each_contrast_of_an_enhanced_file_has_its_own_window(tmp_path, write_dicom, order, gap):
    frames = np.array([[[600 + n, 800]] for n in order], np.uint16)
    groups = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, n % 3 * gap]),
            PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-500 * (n // 3)),
            FrameVOILUTSequence=item(WindowCenter=(1000.5, 0.5)[n // 3], WindowWidth=(2001, 1001)[n // 3]),
        )[0]
        for n in order
    ]
    path = write_dicom(tmp_path / "a", frames, PerFrameFunctionalGroupsSequence=groups)
    found = read_dicom([path])
    assert [stored.values[:, 0, 0, 0].tolist() for stored in found] == [[600, 601, 602], [103, 104, 105]]
    assert [stored.affine is not None for stored in found] == [gap > 0] * 2
    assert [np.divide(*stored.header_window(stored.values[0, 0, 1])).item() for stored in found] == pytest.approx(
        [0.4, 0.8]
    )
    assert load_image(path).flatten().tolist() == pytest.approx([0.3, 0.4])
    assert [(len(stored.values), stored.affine) for stored in read_dicom([path], version=1)] == [(6, None)]


def test_enhanced_files_of_one_frame_form_a_series(tmp_path, write_dicom):
    for k, values in enumerate(VOLUME):
        groups = item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, k]),
            PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL),
        )
        write_dicom(tmp_path / f"a/{9 - k}", values, SeriesInstanceUID="1", PerFrameFunctionalGroupsSequence=groups)
    assert volumes(tmp_path) == {"a": VOLUME.tolist()}


def nuclear(kind, **tags):
    detector = item(ImageOrientationPatient=AXIAL, ImagePositionPatient=[1, 2, 3])
    about = {"SOPClassUID": uid.NuclearMedicineImageStorage, "Modality": "NM", "DetectorInformationSequence": detector}
    return about | {"ImageType": ["ORIGINAL", "PRIMARY", kind, "EMISSION"]} | tags


PLACED = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [1, 2, 3]}


@pytest.mark.parametrize(
    ("tags", "gap"),
    [
        (nuclear("RECON TOMO", SpacingBetweenSlices=4), 4),
        (nuclear("RECON TOMO", SpacingBetweenSlices=-4), -4),
        (PLACED | {"SpacingBetweenSlices": 2}, 2),
        (PLACED | {"GridFrameOffsetVector": [0, -2, -4, -6, -8]}, -2),
        (PLACED | {"GridFrameOffsetVector": [3, 5, 7, 9, 11]}, 2),
        (nuclear("TOMO", SpacingBetweenSlices=4), None),
        (PLACED | {"SpacingBetweenSlices": 2, "FrameTime": 40}, None),
    ],
)
def test_frames_are_placed_by_their_offsets(tmp_path, write_dicom, tags, gap):
    path = write_dicom(tmp_path / "a", VOLUME, PixelSpacing=[5, 6], **tags)
    (stored,) = read_dicom([path])
    assert np.array_equal(stored.values[..., 0], VOLUME[:: np.sign(gap or 1)])
    if gap:
        expected = [[-6, 0, 0, -1], [0, -5, 0, -2], [0, 0, abs(gap), min(3, 3 + 4 * gap)]]
        np.testing.assert_allclose(stored.affine[:3], expected)
    assert (stored.affine is None, read_dicom([path], version=1)[0].affine) == (gap is None, None)


def test_a_gated_reconstruction_has_a_stack_for_each_phase(tmp_path, write_dicom):
    tags = nuclear("RECON GATED TOMO", SpacingBetweenSlices=4, SliceVector=[1, 2, 3, 4, 5] * 3)
    found = read_dicom([write_dicom(tmp_path / "a", PHASES.reshape(15, 8, 12), **tags)])
    assert np.array_equal([stored.values[..., 0] for stored in found], PHASES)


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_mosaics_are_cut_into_slices(tmp_path, write_slice):
    tiles = np.concatenate([VOLUME, np.zeros_like(VOLUME[:4])])
    mosaic = np.block([[tiles[3 * row + column] for column in range(3)] for row in range(3)])
    tags = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "PixelSpacing": [2, 3], "SpacingBetweenSlices": 4}
    paths = [write_slice(mosaic, height, **tags) for height in (0, 0.5)]
    with pytest.raises(UserError, match="mosaic"):
        read_dicom(paths[:1])
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 5)
        dataset.save_as(path)
    assert [source.kind for source in scan(tmp_path).sources] == ["volume"] * 2
    assert list(volumes(tmp_path).values()) == [VOLUME.tolist()] * 2
    # The first slice starts one tile in: 12 columns of 3 mm, and 8 rows of 2 mm.
    np.testing.assert_allclose(read_dicom(paths[:1])[0].affine[:3], [[-3, 0, 0, -36], [0, -2, 0, -16], [0, 0, 4, 0]])
    assert read_dicom(paths[:1], version=1)[0].values.shape == (1, 24, 36, 1)
