"""Patients in paths, the folders that are no classes, and BIDS."""

import random
import shlex

import pandas as pd
import pytest
from scanning import scan

from medkin.data.layouts.path_patients import renaming_pattern
from medkin.data.patients import PATIENT_REMEDY, patient_notes, patients_by_pattern


@pytest.fixture
def tree(tmp_path):
    def make(names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def each(*forms, count=4):
    """`{n}` counts on from one form to the next, `{k}` starts again in each, and `{i}` counts a patient's files."""
    return [
        form.format(n=f * count + k, k=k, i=i)
        for f, form in enumerate(forms)
        for k in range(1, count + 1)
        for i in (1, 2)
    ]


def values(found, field):
    return {getattr(source, field) for source in found.sources}


def pasted(note):
    return shlex.split(note.partition("pass --data.patient_pattern ")[2])[0]


@pytest.mark.parametrize(
    ("path", "patient"),
    [
        ("train/patient00001/study1/view1_frontal.jpg", "patient00001"),
        ("Patient_12/1.png", "Patient_12"),
        ("sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz", "sub-01"),
        ("sub-alice/anat/sub-alice_T1w.nii.gz", "sub-alice"),
        ("subject003/1.png", "subject003"),
        ("pat12_left/1.png", "pat12"),
        ("files/p10/p10000032/s50414267/1.jpg", "p10000032"),
        ("case001/case001_ED.nii.gz", "case001"),
        ("patient001_frame01.nii.gz", "patient001"),
        ("xray_patient7_2.png", "patient7"),
    ],
)
def test_a_plain_name_is_the_patient_and_no_class(tree, path, patient):
    found = scan(tree([path]))
    assert (values(found, "patient"), values(found, "label")) == ({patient}, {None})
    assert (
        f"Patients are read from the paths: 1 ({patient}). A table or --data.patient_pattern gives others."
        in found.notes
    )


@pytest.mark.parametrize(
    "path", ["sub-solid/1.png", "sub-type1/1.png", "case/P1010001.jpg", "pattern1/outpatient2.png"]
)
def test_names_that_only_resemble_a_patients(tree, path):
    found = scan(tree([path]))
    assert (values(found, "patient"), values(found, "label"), found.notes) == ({None}, {path.split("/")[0]}, [])


@pytest.mark.parametrize(
    "form",
    [
        "OAS2_{n:04}_MR{i}/1.png",
        "OAS{f}_{n:04}_MR{i}/1.png",
        "HAM10000_{n:03}/{i}.png",
        "TCGA-A{f}-A{n:02}K-01Z-00-DX{i}.9f34{i}6/1.png",
        "TCGA-AA-26{n:02}-0{i}Z-00-DX1/1.png",
        "SOB_B_A_1{f}-225{n:02}AB/{i}.png",
        "P{n:03}_{i}/1.png",
        "P{n}_50{n}{i}/1.png",
        "patient{n:02}_00{i}/1.png",
        "patient{n}-2020010{i}/1.png",
        "patient_0{f}-{k:03}/{i}.png",
        "Case_2019_{n:03}/{i}.png",
        "Case_2019_{n:03}_{i}.png",
        "case-19-{n:04}_{i}.png",
        "case{n:03}/case{n:03}_E{i}.nii.gz",
        "case{n:03}_E{i}.png",
        "patient{n:03}_frame0{i}.png",
        "patient{n}_{i}.png",
    ],
)
def test_a_name_is_cut_after_its_site_and_before_its_visit(tree, form):
    paths = each(*(f"{label}/" + form.replace("{f}", str(f)) for f, label in enumerate("ab")), count=6)
    found = scan(tree(paths))
    patients = [{source.id: source.patient for source in found.sources}[path] for path in paths]
    assert patients[::2] == patients[1::2]
    assert (len(set(patients) - {None}), values(found, "label"), len(found.notes)) == (12, {"a", "b"}, 1)


@pytest.mark.parametrize("form", ["patient{i}_{n:03}.png", "patient{i}_{n}_1.png", "patient{i}_2020010{n}/1.png"])
def test_a_number_that_may_be_a_visits_or_a_patients_is_only_offered(tree, form):
    found = scan(tree(paths := each(f"a/{form}", count=6)))
    assert values(found, "patient") == {"patient1", "patient2"}
    assert len(set(patients_by_pattern(pasted(found.notes[-1]), paths))) == 12


@pytest.mark.parametrize(
    "form", ["case_{n:03}{i}.jpg", "case_{k}{i}.jpg", "case{n}{i}/1.jpg", "Case_2019_{n:03}{i}.jpg"]
)
def test_a_case_that_groups_nothing_is_no_patient(tree, form):
    found = scan(tree(each(f"a/{form}", f"b/{form}")))
    assert (values(found, "patient"), values(found, "label"), found.notes) == ({None}, {"a", "b"}, [])


@pytest.mark.parametrize(
    "form",
    ["patient{n}/{i}.png", "Patient {n}_{i}.png", "a/x_patient{n}_{i}.png", "1025{n}/{i}.png", "a/b/P00{n}_{i}/1.png"],
)
def test_patients_can_be_given_other_names(tree, form):
    sources = scan(tree(each(form))).sources
    old = [source.patient for source in sources]
    new = patients_by_pattern(renaming_pattern(sources[0].id, old[0]), [source.id for source in sources])
    assert len(set(old)) == len(set(new)) == len(set(zip(old, new, strict=True))) == 4
    assert not set(new) & {None, *old}


def test_one_patient_has_one_spelling(tree):
    assert len(values(scan(tree(["Patient_1/a.png", "patient1/b.png", "patient10/c.png"])), "patient")) == 2


FOLDERS = {
    "ids": (each("LIDC-IDRI-{n:04}/{i}.png"), {None}, 4),
    "ids of two sites": (
        each("all/TCGA_CS_49{n:02}_19960909/{i}.tif", "all/TCGA_DU_58{n:02}_19950405/{i}.tif"),
        {None},
        8,
    ),
    "ids with their own folders": (each("IMD{n:03}/IMD{n:03}_Dermoscopic_Image/{i}.bmp"), {None}, 4),
    "bare ids": (each("train/{n:05}/{i}.png", "test/{n:05}/{i}.png"), {None}, 8),
    "many short ids": (each("{n}/{i}.png", count=60), {None}, 60),
    "persons": (each("P{n}/{i}.png", count=12), {None}, 12),
    "hashes": (each("0a0c32c9e08cc2e{n}/{i}.png", "f{n}a76a71649de56be/{i}.png"), {None}, 8),
    "ids in classes": (each("a/CT{n:04}/{i}.png", "b/CT{n:04}/{i}.png"), {"a", "b"}, 8),
    "codes of several patients": (each("C34{k}/patient{n}{i}/1.png", count=12), {f"C34{k}" for k in range(1, 13)}, 24),
    "a few codes of ids": (each("C34{k}/8{k}0{i}1/1.png", count=3), {"C341", "C342", "C343"}, 6),
    "many codes": (each("{n}01/{i}.png", count=10), {None}, 10),
    "codes that keep to a split": (each("train/10{n}/{i}.png", "test/10{n}/{i}.png"), {None}, 8),
    "UIDs": (each("1.2.840.113619.{n}/{i}.png"), {None}, 0),
    "dates": (each("2020-01-0{n}/{i}.png", "01-0{n}-2000-NA-10001/{i}.png"), {None}, 0),
    "studies": (each("patient{n}/study{i}/1.png"), {None}, 4),
    "series numbers": (each("patient{n}/{i}/1.png"), {None}, 4),
    "series": (each("patient{k}/axial/{i}.png", "patient{k}/coronal/{i}.png"), {None}, 4),
    "numbered classes in patients": (each("886{k}/0/{i}.png", "886{k}/1/{i}.png"), {"0", "1"}, 4),
    "classes in patients": (
        each("pat{k}/ses-1/benign/{i}.png", "pat{k}/ses-2/malignant/{i}.png"),
        {"benign", "malignant"},
        4,
    ),
    "classes round patients": (each("0/patient{n}/a/{i}.png", "1/patient{n}/b/{i}.png"), {"0", "1"}, 8),
    "buckets": (each("p{k}0/p{k}000003{i}/s5{k}{i}01/1.jpg", "p1{k}/p1{k}00004{i}/s6{k}{i}01/1.jpg"), {None}, 16),
    "shards": (each("images_00{k}/images/{i}.png", "subset{k}/{i}.png", "batch_{k}/{i}.png"), {None}, 0),
    "named shards": (each("HAM10000_images_part_{i}/{n}.jpg"), {None}, 0),
    "classes in folds": (each("fold{k}/a/{i}.png", "fold{k}/b/{i}.png"), {"a", "b"}, 0),
    "shards of classes": (each("a_part{i}/{n}.png", "b_part{i}/{n}.png"), {"a", "b"}, 0),
}


@pytest.mark.parametrize(("paths", "labels", "patients"), FOLDERS.values(), ids=FOLDERS)
def test_patients_visits_and_shards_are_no_classes(tree, paths, labels, patients):
    found = scan(tree(paths))
    assert (values(found, "label"), len(values(found, "patient") - {None})) == (labels, patients)
    released, overruled = scan(tree(paths), version=1), scan(tree(paths), target="folder")
    assert released.sources == overruled.sources
    assert (values(released, "patient"), released.notes) == ({None}, [])
    assert any("--data.target folder" in note for note in found.notes) == (values(released, "label") != labels)


@pytest.mark.parametrize(
    "classes",
    [
        range(5),
        [f"s{n}" for n in range(1, 41)],
        [f"class{n:03}" for n in range(60)],
        ["grade_1", "grade_2", "grade_3"],
        ["40X", "100X", "200X", "400X"],
        ["001_AD", "002_CN", "003_MCI"],
        ["101", "102", "103"],
        ["C340", "C341", "C342"],
        ["2019", "2020", "2021"],
    ],
)
def test_numbered_classes_stay(tree, classes):
    found = scan(tree(f"{name}/1.png" for name in classes))
    assert (values(found, "label"), values(found, "patient"), found.notes) == (set(map(str, classes)), {None}, [])


def test_codes_that_every_split_has_are_classes(tree):
    assert len(values(scan(tree(each("train/n0144{k}/{i}.png", "val/n0144{k}/{i}.png"))), "label") - {None}) == 4


def test_a_shard_keeps_its_split(tree):
    found = scan(tree(["train_part1/1.png", "test_part1/1.png"]))
    assert [(source.split, source.label) for source in found.sources] == [("test", None), ("train", None)]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("1. Original Images/a. Training Set", "1. Original Images/b. Testing Set"),
        ("Training_Data", "Test_v2_Data"),
        ("ISIC-2017_Training_Data", "ISIC-2017_Test_v2_Data"),
        ("stage_2_train_images", "stage_2_test_images"),
        ("Training400", "Test400"),
    ],
)
@pytest.mark.parametrize("classes", [[None], ["a", "b"]])
def test_siblings_that_differ_in_a_split_word_are_splits(tree, train, test, classes):
    found = scan(root := tree(f"{folder}/{label or ''}/1.png" for folder in (train, test) for label in classes))
    assert {(s.id.startswith(train), s.split, s.label) for s in found.sources} == {
        (split == "train", split, label) for split in ("train", "test") for label in classes
    }
    assert "test" not in values(scan(root, version=1), "split")


def test_what_is_left_of_a_splits_name_may_be_its_class(tree):
    found = scan(tree(f"{name}/1.png" for name in ("grade1_train", "grade1_val", "grade2_train", "grade2_val")))
    assert [(s.label, s.split) for s in found.sources] == [(f"grade{n}", s) for n in "12" for s in ("train", "val")]


def test_classes_that_share_a_split_word_are_no_splits(tree):
    found = scan(tree(["positive test/1.png", "negative test/1.png"]))
    assert (values(found, "label"), values(found, "split")) == ({"positive test", "negative test"}, {None})


def test_a_folder_in_which_the_pattern_finds_the_patient_is_no_class(tree):
    root = tree(each("s{k}/{i}.png"))
    assert values(scan(root, patient_pattern=r"(s\d+)/"), "label") == {None}
    assert len(values(scan(root, patient_pattern=r"(\d)\.png"), "label")) == 4


@pytest.mark.parametrize("form", ["@/patient{k}/{i}.png", "@/Patient {k}_{i}.png", "x/@/CT{k:04}/{i}.png"])
@pytest.mark.parametrize("folders", [("covid", "normal"), ("train/a", "test/a")])
def test_numbers_that_start_again_are_merged_and_the_note_parts_them(tree, form, folders):
    first, second = (form.replace("@", folder) for folder in folders)
    found = scan(root := tree(each(first, count=9) + each(second, count=3)))
    assert len(values(found, "patient")) == 9
    assert found.notes[-1].startswith("3 patients are in several folders")
    pattern = pasted(found.notes[-1])
    assert len(set(patients_by_pattern(pattern, [source.id for source in found.sources]))) == 12
    again = scan(root, patient_pattern=pattern)
    assert (values(again, "label"), again.notes) == (values(found, "label"), found.notes[:-2])


def note_for(root):
    sources = scan(root).sources
    items = pd.DataFrame([(s.id, s.id, i, s.patient, s.label) for i, s in enumerate(sources)])
    (note,) = patient_notes(items.set_axis(["id", "case", "source", "patient", "label"], axis=1))
    return note, sources


@pytest.mark.parametrize(
    "forms",
    [
        ("DRUSEN/DRUSEN-108315{n}-{i}.jpeg", "NORMAL/NORMAL-57148{n}-{i}.jpeg"),
        ("a/{n:08}_00{i}.png", "a/{n:08}_01{i}.png"),
        ("a/person{n}_bacteria_{n}{i}.jpeg", "Lung_Opacity/person{n}_virus_{n}{i}.jpeg"),
        ("b/SOB_B_A-14-2254{n}AB-40-00{i}.png", "m/SOB_M_DC-15-57{n}-100-00{i}.png"),
        ("all/UID_{k}_{i}_1_all.bmp", "hem/UID_H{k}_{i}_1_hem.bmp"),
        ("a/scan{n}/{i}.png", "b/scan{n}/{i}.png"),
        ("train/a/p{n}/{i}_x.png", "train/b/p{n}/{i}_x.png"),
    ],
)
def test_a_likely_patient_is_offered_as_a_pattern_that_works(tree, forms):
    note, sources = note_for(root := tree(each(*forms)))
    assert "The paths suggest 8 patients" in note
    found = patients_by_pattern(pasted(note), each(*forms))
    assert found[::2] == found[1::2]
    assert len(set(found) - {None}) == 8
    assert scan(root, patient_pattern=pasted(note)).sources == sources


def test_letters_within_a_class_do_not_part_a_patient(tree):
    assert "suggest 4 patients" in note_for(tree(each("a/L{k}_{i}.png", "a/R{k}_{i}.png")))[0]


def test_random_patients_are_counted_rightly(tree):
    draw = random.Random(0)
    patients = draw.sample(range(1, 10**6), 60)
    note, _ = note_for(
        tree(f"{p % 3}/{p}_{eye}.jpeg" for p in patients for eye in ("left", "right")[: draw.randint(1, 2)])
    )
    assert "suggest 60 patients" in note


@pytest.mark.parametrize(
    "paths",
    [
        each("a/COVID-{n}{i}.png", "b/Normal-{n}{i}.png"),
        each("a/{k}{i}_covid.png", "b/{k}{i}_normal.png"),
        each("a/IMG_2020010{k}_{i}.png"),
        each("a/2020-0{k}-0{i}_x.png"),
        each("a/{k}00X_{i}.png"),
        each("a/{k}00X/{i}.png"),
        each("a/slice_{k}_{i}.png"),
        each("grade{k}_{i}.png"),
        each("{k}/{k}_{i}.png"),
        each("s{k}/{i}.pgm", count=40),
        each("fold{k}/a/{i}.png"),
    ],
)
def test_counters_dates_magnifications_and_classes_are_not_offered(tree, paths):
    assert note_for(tree(paths))[0].endswith(PATIENT_REMEDY)


@pytest.mark.parametrize(("name", "count"), [("cxr", 0), ("corel1k", 0), ("tumours", 0), ("orl", 0), ("fundus", 1100)])
def test_real_folders_get_true_offers(shared, name, count):
    note = note_for(shared / name)[0]
    assert f"suggest {count:,} patients" in note if count else note.endswith(PATIENT_REMEDY)


def test_the_offer_for_real_oct_gives_the_publishers_patients(shared):
    note, sources = note_for(shared / "oct")
    paths = [source.id for source in sources]
    assert patients_by_pattern(pasted(note), paths) == [path.split("-")[1] for path in paths]


def test_bids_gives_only_its_scans(tree):
    scans = [f"sub-0{n}/ses-1/anat/sub-0{n}_ses-1_T1w.nii.gz" for n in (1, 2)]
    masks = [scans[0].replace("T1w", f"label-lesion_{suffix}") for suffix in ("roi", "mask", "dseg", "probseg")]
    derived, others = f"derivatives/tool/{scans[0]}", ["sourcedata/1.dcm", "sub-01/ses-1/fmap/sub-01_phasediff.nii.gz"]
    root = tree([*scans, *masks, derived, *others])
    found = scan(root)
    assert [(s.id, s.patient, s.label) for s in found.sources] == [(name, name[:6], None) for name in scans]
    assert sorted(found.passed_over.values()) == [1, 1, 1, 4]
    assert values(scan(root, include=["*_T1w.nii.gz"]), "id") == set(scans)
    assert values(scan(root, include=["derivatives"]), "id") == {derived}


def test_derivatives_are_passed_over_only_under_a_bids_root(tree):
    assert len(scan(tree(["derivatives/1.png", "rawdata/sub-01/1.png"])).sources) == 2
    assert len(scan(tree(["dataset_description.json"])).sources) == 1
