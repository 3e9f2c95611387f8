"""Telling masks from images, choosing files, and finding each image's masks."""

import re
import shlex
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter
from pydicom.data import get_testdata_file
from scanning import scan

from medkin.data.layouts import mask_content, mask_pattern
from medkin.data.options import DataOptions
from medkin.data.tables.annotations import Annotations
from medkin.errors import UserError

Y, X = np.mgrid[:64, :64]
DISC = (X - 30) ** 2 + (Y - 28) ** 2 < 200
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64))
PIXELS = {
    "picture": NOISE,
    "on black": NOISE * DISC,
    "dark": NOISE // 12 + 200 * ((X < 3) & (Y < 3)),
    "flat": np.full((64, 64), 90),
    "mask": DISC * 255,
    "blank": DISC * 0,
    "label map": X // 11 * 6 + Y // 11,
    "soft": np.asarray(Image.fromarray(np.uint8(DISC * 255)).filter(ImageFilter.GaussianBlur(0.8))),
}


@pytest.fixture
def write(tmp_path):
    def make(kind, *names, count=3):
        """`{}` in a name stands for each number up to `count`."""
        for path in {tmp_path / name.replace("{}", str(n + 1)) for name in names for n in range(count)}:
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind == "empty":
                path.touch()
            elif path.name.endswith(".nii.gz"):
                volume = np.stack([PIXELS["blank"]] * 20 + [PIXELS[kind]], -1).astype(np.int16)
                nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path)
            else:
                Image.fromarray(PIXELS[kind].astype(np.uint8)).save(path)
        return tmp_path

    return make


def classes(found):
    return pd.Series([source.label for source in found.sources]).value_counts().to_dict()


def ids(found):
    return [source.id for source in found.sources]


def masks(sources):
    return {source.id: [mask.name for mask in source.masks] for source in sources}


@pytest.mark.parametrize("name", ["seg", "mask", "gt", "label", "annotation", "Face Masks"])
@pytest.mark.parametrize("form", ["@/{}.png", "@/@_{}.png", "train/@/cell_{}.jpg", "@/images/{}.png", "@/p{}/1.nii.gz"])
def test_a_class_may_be_named_like_masks(write, name, form):
    found = scan(write("picture", *(form.replace("@", own) for own in ("band", name, "lymph"))))
    assert (classes(found), found.passed_over) == ({"band": 3, name: 3, "lymph": 3}, {})


@pytest.mark.parametrize("kind", ["on black", "dark", "flat", "mask", "empty"])
def test_a_class_is_told_by_its_place_if_not_by_its_pixels(write, kind):
    assert classes(scan(write(kind, "band/{}.png", "seg/{}.png", "lymph/{}.png"))) == {"band": 3, "seg": 3, "lymph": 3}


@pytest.mark.parametrize(
    "names",
    [
        ("seg/{}.png", "band/{}.png"),
        ("mask/{}.png", "gt/{}.png"),
        ("seg/{}.png", "band/{}.png", "{}.png"),
        ("band_{}.png", "seg_{}.png"),
        ("a/liver_seg.png", "a/{}.png"),
        ("segmentation/a/{}.png", "segmentation/b/{}.png"),
    ],
)
def test_no_picture_is_lost_for_its_name(write, names):
    assert not scan(write("picture", *names)).passed_over


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("@/{}.png", "@/{}_mask.png"),
        ("@/@_{}.png", "@/@_{}_seg.png"),
        ("@/images/{}.png", "@/masks/{}.png"),
        ("@/{}.png", "masks/@/{}.png"),
        ("@/{}.png", "@/seg/{}.png"),
        ("@/p{}/scan.nii.gz", "@/p{}/gt.nii.gz"),
    ],
)
def test_such_a_class_keeps_its_own_masks_apart(write, image, mask):
    for name in ("band", "seg", "lymph"):
        write("picture", image.replace("@", name))
        root = write("mask", mask.replace("@", name))
    found = scan(root)
    assert (classes(found), found.passed_over) == ({"band": 3, "seg": 3, "lymph": 3}, {"masks": 9})


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("mask", name) for name in ("gt/{}.png", "gt/other{}.jpg", "labels/{}.nii.gz", "a/lesion{}_mask.png")),
        *((kind, "annotations/{}.png") for kind in ("blank", "label map", "soft")),
    ],
)
def test_masks_beside_class_folders_are_known_by_their_pixels(write, kind, name):
    write("picture", "a/{}.png", "b/{}.png")
    found = scan(write(kind, name))
    assert (classes(found), found.passed_over) == ({"a": 3, "b": 3}, {"masks": 3})


@pytest.mark.parametrize(("mask", "opened"), [("p{}/masks/scan.png", 0), ("p{}/p{}_masks/outline.png", 6)])
def test_few_masks_are_opened_however_many_there_are(write, monkeypatch, mask, opened):
    write("picture", "p{}/scan.png", count=30)
    paths, read = [], mask_content.read
    monkeypatch.setattr(mask_content, "read", lambda *given, **named: paths.append(given) or read(*given, **named))
    assert scan(write("mask", mask, count=30)).passed_over == {"masks": 30}
    assert len(paths) == opened


@pytest.mark.parametrize("with_masks", [False, True])
def test_a_doubt_is_refused_with_options_that_work_as_pasted(write, with_masks):
    write("picture", "band/{}.png", "lymph/{}.png", "seg/1.png", "seg/2.png")
    root = write("mask", "seg/3.png", *["band/{}_mask.png", "lymph/masks/{}.png"] * with_masks)
    with pytest.raises(UserError, match=r"seg/1\.png and 2 more are named like masks") as refusal:
        scan(root)

    def pasted(text):
        options = (shlex.split(option) for option in text.split("--data.")[1:])
        return classes(scan(root, **{name: patterns for name, *patterns in options}))

    as_images, as_masks = re.findall(r"pass ([^;\n]+)", str(refusal.value))
    assert pasted(as_images) == {"band": 3, "seg": 3, "lymph": 3}
    assert pasted(as_masks) == {"band": 3, "lymph": 3}


@pytest.mark.parametrize("names", [("images/a{}.png", "gt/b{}.png"), ("noisy/case{}.png", "gt/case{}.png")])
def test_pictures_that_lie_as_masks_would_are_a_doubt(write, names):
    with pytest.raises(UserError, match=r"--data\.include '\*'.*--data\.exclude 'gt/\*'"):
        scan(write("picture", *names))


def test_label_maps_that_jpeg_has_blurred_do_not_become_a_class(write):
    root = write("picture", "a/{}.png", "b/{}.png", "gt/1.jpg")
    Image.fromarray(np.uint8(DISC * (85 + 85 * (X > 26) + 85 * (X > 35)))).save(root / "gt/1.jpg")
    with pytest.raises(UserError, match=r"gt/1\.jpg is named like a mask"):
        scan(root)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a/x{}.png", "a/x{}_roi.png"),
        ("a/x{}.nii.gz", "a/x{}-label.nii.gz"),
        ("a/train_{}.bmp", "a/train_{}_anno.bmp"),
        ("a/{}_training.tif", "first/{}_manual1.gif"),
        ("images/0{}_h.jpg", "manual1/0{}_h.tif"),
        ("images/0{}_h.jpg", "vessels/0{}_h.tif"),
        ("CT/{}/scans/i00{}.png", "CT/{}/Ground/liver_GT_00{}.png"),
        ("MR/{}/scans/i00{}.png", "MR/{}/Ground/IMG-00{}.png"),
        ("lesion photos/{}.jpg", "lesion photos/{}_first.png"),
        ("a/Image_{}L.jpg", "a/Image_{}L_1stHO.png"),
        ("IMD00{}/IMD00{}_Dermoscopic_Image/IMD00{}.bmp", "IMD00{}/IMD00{}_lesion/IMD00{}_lesion.bmp"),
        ("IMD00{}/IMD00{}_Dermoscopic_Image/IMD00{}.bmp", "IMD00{}/IMD00{}_roi/IMD00{}_R1_Label4.bmp"),
    ],
)
def test_a_family_with_one_ending_is_masks_only_by_its_pixels(write, image, mask):
    assert not scan(write("picture", image, mask)).passed_over
    found = scan(root := write("mask", mask))
    assert (ids(found), found.passed_over) == ([image.replace("{}", n) for n in "123"], {"masks": 3})
    assert len(scan(root, version=1).sources) == len(scan(root, include=["*"]).sources) == 6


@pytest.mark.parametrize("mask", ["1/Ground/liver_GT_00{}.png", "1/drawn/IMG-{}.png"])
def test_masks_are_told_from_dicom_images(write, mask):
    root = write("mask", mask)
    for n in "123":
        shutil.copy(get_testdata_file("CT_small.dcm"), root / "1" / f"IMG-{n}.dcm")
    assert scan(root).passed_over["masks"] == 3


def test_silhouettes_with_an_ending_stay_images(write):
    assert not scan(write("mask", "a/{}.png", "a/{}_left.png", "a/skin{}_lesion.png")).passed_over


def test_superpixels_are_left_out_by_their_name(write):
    assert scan(write("picture", "x{}.jpg", "x{}_superpixels.png")).passed_over == {"masks": 3}


def test_an_ending_of_both_masks_and_pictures_is_a_doubt(write):
    write("picture", "a/x{}.png", "a/x1_roi.png")
    with pytest.raises(UserError, match=r"a/x1_roi\.png and 2 more .* --data\.exclude '\*_roi\*'$"):
        scan(write("mask", "a/x2_roi.png", "a/x3_roi.png"))


def test_few_files_are_opened_however_many_endings_there_are(write, monkeypatch):
    root = write("picture", "{}.png", *(f"{{}}_{a}{b}.png" for a in "abcdefgh" for b in "abcdefgh"))
    paths, read = [], mask_content.read
    monkeypatch.setattr(mask_content, "read", lambda *given, **named: paths.append(given) or read(*given, **named))
    assert not scan(root).passed_over
    assert len(paths) == 16


def test_a_root_of_masks_says_how_to_use_them_and_one_file_is_always_an_image(write):
    root = write("mask", "masks/{}_mask.png")
    with pytest.raises(UserError, match=r"only 3 masks.*--data\.include '\*'"):
        scan(root)
    assert len(scan(root, include=["*"]).sources) == 3
    assert ids(scan(root / "masks/1_mask.png", None, ["other"], ["*_mask.png"])) == ["1_mask.png"]


FILES = ["a/1.png", "a/1_mask.png", "a/x [2].png", "ab/1.png", "t/a/1.png", "t/masks/1.png"]


@pytest.mark.parametrize(
    ("include", "exclude", "kept"),
    [
        (["*"], [], range(6)),
        (["a"], [], [0, 1, 2, 4]),
        (["a/*"], [], [0, 1, 2]),
        (["./a/"], [], [0, 1, 2]),
        (["**/a/1.png"], [], [0, 4]),
        (["*_mask.png", "t/masks"], [], [1, 5]),
        (["x [2].png"], [], [2]),
        (["a[ab]/?.png"], [], [3]),
        (["a/*"], ["*_mask.png"], [0, 2]),
        ([], ["ab", "*mask*"], [0, 2, 4]),
    ],
)
def test_include_and_exclude_choose_the_files(write, include, exclude, kept):
    found = scan(write("empty", *FILES, "a/._1.png"), None, include, exclude)
    assert ids(found) == [FILES[i] for i in kept]
    assert sum(count for reason, count in found.passed_over.items() if "left out by --data." in reason) == 6 - len(kept)


@pytest.mark.parametrize("option", ["include", "exclude"])
def test_a_pattern_that_matches_nothing_is_refused(write, option):
    with pytest.raises(UserError, match=rf"--data\.{option} 'sge/\*' matches no file.*'a/1\.png'"):
        scan(write("empty", *FILES), **{option: ["a", "sge/*"]})


def test_include_takes_hidden_files_and_foreign_extensions_only_by_name(write):
    root = write("picture", ".old/1.png", "2.png", "3.png")
    (root / "3.png").rename(root / "3.scan")
    assert ids(scan(root, include=["*"])) == ["2.png"]
    assert ids(scan(root, include=[".old", "*.scan"])) == [".old/1.png", "3.scan"]


def test_an_excluded_link_that_leads_nowhere_is_no_fault(write):
    (write("empty", "1.png") / "gone").symlink_to("absent")
    assert scan(write("empty"), exclude=["gone"]).unreadable == {}


def test_brats_cases_are_chosen_too(write):
    parts = ("t1", "t1ce", "t2", "flair", "seg")
    root = write("empty", *(f"segmentation/BraTS2021_0000{{}}/BraTS2021_0000{{}}_{part}.nii" for part in parts))
    names = [f"BraTS2021_0000{n}" for n in (1, 2, 3)]
    assert ids(scan(root)) == ids(scan(root, include=["*"])) == names
    found = scan(root, exclude=[names[0]])
    assert (ids(found), found.passed_over) == (names[1:], {"files left out by --data.exclude": 5})
    assert [source.segmentation for source in scan(root, exclude=["*_seg.nii"]).sources] == [None] * 3
    assert [source.kind for source in scan(root, include=["*_flair.nii"]).sources] == ["volume"] * 3


@pytest.mark.parametrize(
    ("pattern", "folder", "word"),
    [
        ("{stem}_mask.png", "images", "mask"),
        ("{stem}_roi.png", "images", "roi"),
        ("{stem}_mask*.png", "images", "mask"),
        ("{stem}*", "images", "mask"),
        ("../masks/{stem}*", "masks", "mask"),
        ("../lungs/{stem}*", "lungs", "roi"),
        ("../*/*{stem}*roi*", "lungs", "roi"),
    ],
)
def test_each_image_gets_all_its_lesions_and_no_others(write, pattern, folder, word):
    own = {
        "1": [f"1_{word}.png", f"1_{word}_1.png", f"1_{word}_2.png"],
        "10": [f"10_{word}.png"],
        "1_b": [f"1_b_{word}.png", f"1_b_{word}_1.png"],
        "x [2]": [f"x [2]_{word}_1.png"],
    }
    write("empty", *(f"[set]/images/{name}.png" for name in own), f"[set]/{folder}/1_{word}.json")
    root = write("empty", *(f"[set]/{folder}/{name}" for names in own.values() for name in names)) / "[set]"
    found = scan(root, pattern)
    assert masks(found.sources) == {f"images/{name}.png": names for name, names in own.items()}
    assert (found.passed_over, found.unreadable) == ({"masks": 7, "other files": 1}, {})
    assert masks(scan(root / "images/1.png", pattern).sources) == {"1.png": own["1"]}
    assert masks(scan(root, pattern, exclude=["10.png", "1_b.png"]).sources)["images/1.png"] == own["1"]


def test_a_wildcard_does_not_run_on_into_a_number(write):
    root = write("empty", "images/1.png", "masks/1_mask.png", "masks/10_mask.png", "masks/21_mask.png")
    assert masks(scan(root, "../masks/*{stem}*").sources) == {"images/1.png": ["1_mask.png"]}


def test_another_images_own_mask_is_no_further_lesion(write):
    root = write("empty", "images/x.png", "images/x_1.png", "masks/x.png", "masks/x_1.png", "masks/x_2.png")
    expected = {"images/x.png": ["x.png", "x_2.png"], "images/x_1.png": ["x_1.png"]}
    assert masks(scan(root, "../masks/{name}").sources) == expected
    assert masks(scan(root / "images/x.png", "../masks/{name}").sources) == {"x.png": ["x.png", "x_2.png"]}


def test_a_pattern_needs_no_name_where_each_image_has_a_folder(write):
    root = write("empty", "p{}/scan.png", "p{}/roi{}.png", count=2)
    write("empty", "p1/roi7.png")
    assert masks(scan(root, "roi*.png").sources) == {
        "p1/scan.png": ["roi1.png", "roi7.png"],
        "p2/scan.png": ["roi2.png"],
    }


def test_a_folder_of_masks_is_not_listed_again_for_each_image(write, monkeypatch):
    root = write("empty", "{}.png", "{}_mask.png", count=50)
    listed, files_in = [], mask_pattern.files_in
    monkeypatch.setattr(mask_pattern, "files_in", lambda folder: listed.append(folder) or files_in(folder))
    assert len(scan(root, "{stem}_mask*").sources) == 50
    assert listed == [root, root]


def test_a_tables_mask_brings_its_further_lesions(write):
    root = write("empty", "x.png", "y.png", "x_roi.png", "x_roi_{}.png", count=4)
    (root / "t.csv").write_text("file,mask\nx.png,x_roi.png\ny.png,x_roi_3.png\nelsewhere.png,x_roi_4.png\n")
    annotations = Annotations(DataOptions(str(root), str(root / "t.csv")), scan(root, exclude=["*_4.png"]).sources)
    sources = annotations.sources
    result = annotations.label(pd.DataFrame({"id": [s.id for s in sources], "source": range(6), "source_label": None}))
    assert result.items["id"].tolist() == ["x.png", "y.png"]
    assert masks([sources[0], sources[-1]]) == {
        "x.png": ["x_roi.png", "x_roi_1.png", "x_roi_2.png"],
        "y.png": ["x_roi_3.png"],
    }
    assert "With several masks, whose union is the region: 1 of 6 files (x.png)." in result.notes
    assert annotations.mistyped == []
