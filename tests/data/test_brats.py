import pytest
from scanning import scan

OLD, NEW = ("_t1", "_t1ce", "_t2", "_flair", "_seg"), ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")


def touch(folder, names):
    paths = [folder / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def case(folder, name, suffixes=OLD, extension=".nii.gz"):
    return touch(folder, [f"{name}{suffix}{extension}" for suffix in suffixes])


@pytest.mark.parametrize(
    ("above", "name", "suffixes", "extension", "label", "patient", "aliases"),
    [
        ("HGG", "Brats18_2013_11_1", OLD, ".nii.gz", "HGG", None, ()),
        ("MICCAI_BraTS_2019_Data_Training/LGG", "BraTS19_TCIA10_628_1", OLD, ".nii", "LGG", None, ()),
        ("BraTS2020_TrainingData/MICCAI_BraTS2020_TrainingData", "BraTS20_Training_001", OLD, ".nii", None, None, ()),
        ("", "BraTS2021_00002", OLD, ".nii.gz", None, None, ("00002",)),
        ("", "BraTS-GLI-00000-001", NEW, ".nii.gz", None, "BraTS-GLI-00000", ()),
        ("", "BraTS-MEN-00004-000", NEW, ".nii/00000057_brain.nii", None, "BraTS-MEN-00004", ()),
        ("", "my_patient", OLD, ".nii.gz", None, None, ()),
    ],
)
def test_each_edition_from_above_and_alone(tmp_path, above, name, suffixes, extension, label, patient, aliases):
    folder = tmp_path / above / name
    *modalities, segmentation = case(folder, name, suffixes, extension)
    touch(folder, ["preview.png", "atlas_t1.nii.gz", f"._{name}_t1.nii.gz", "old/copy.nii"])
    for root in (tmp_path, folder):
        found = scan(root)
        (source,) = found.sources
        assert (source.id, source.kind, source.path, source.split) == (name, "case", folder, None)
        assert (source.files, source.segmentation) == (tuple((path,) for path in modalities), segmentation)
        assert (source.label, source.patient, source.aliases) == (label, patient or name, aliases)
        assert found.passed_over == {"other files": 2, "hidden files": 1, "folders inside cases": 1}


def test_the_misnamed_segmentation_of_2020_is_found(tmp_path):
    folder = tmp_path / "BraTS20_Training_355"
    case(folder, folder.name, OLD[:4], ".nii")
    assert [scan(tmp_path).sources[0].segmentation] == [None]
    odd = touch(folder, ["W39_1998.09.19_Segm.nii"])
    assert [scan(tmp_path).sources[0].segmentation] == odd


@pytest.mark.parametrize("kept", [OLD[1:], OLD[3:4], OLD[4:], ()])
def test_a_case_stays_a_case_whatever_it_lacks(tmp_path, kept):
    (folder := tmp_path / "BraTS2021_00002").mkdir()
    case(folder, folder.name, kept)
    (source,) = scan(tmp_path).sources
    assert (source.kind, [bool(files) for files in source.files]) == ("case", [suffix in kept for suffix in OLD[:4]])


def test_cases_in_one_folder_keep_their_own_files(tmp_path):
    first, _ = case(tmp_path, "BraTS2021_00002"), case(tmp_path, "BraTS2021_00003", OLD[:4])
    assert [(source.id, source.segmentation) for source in scan(tmp_path).sources] == [
        ("BraTS2021_00002", first[4]),
        ("BraTS2021_00003", None),
    ]


def test_one_case_in_two_splits_has_two_ids_and_one_patient(tmp_path):
    name = "BraTS2021_00002"
    for split in ("train", "test"):
        case(tmp_path / split / name, name)
    got = [(source.id, source.split, source.patient, source.aliases[0]) for source in scan(tmp_path).sources]
    assert got == [(f"test/{name}", "test", name, name), (f"train/{name}", "train", name, name)]


def test_the_decathlon(tmp_path):
    image, labels, _ = touch(
        tmp_path, ["imagesTr/BRATS_001.nii.gz", "labelsTr/BRATS_001.nii.gz", "imagesTs/BRATS_485.nii.gz"]
    )
    sources = scan(tmp_path).sources
    assert [(source.id, source.segmentation) for source in sources] == [("BRATS_001", labels), ("BRATS_485", None)]
    assert scan(image).sources == sources[:1]


def test_rsna(tmp_path):
    files = touch(tmp_path / "train" / "00002", [f"{name}/Image-1.dcm" for name in ("T1w", "T1wCE", "FLAIR")])
    (source,) = scan(tmp_path).sources
    assert (source.id, source.split, source.aliases) == ("00002", "train", ("BraTS2021_00002",))
    assert source.files == ((files[0],), (files[1],), (), (files[2],))


def test_names_of_sequences_alone_make_no_case(tmp_path):
    touch(tmp_path, ["T1w/a.png", "T2w/a.png", "FLAIR/a.png", "sick/p1_t1.nii.gz"])
    assert [source.label for source in scan(tmp_path).sources] == ["FLAIR", "T1w", "T2w", "sick"]
