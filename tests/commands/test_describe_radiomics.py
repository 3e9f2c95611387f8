import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from medkin.commands.describe import describe, named_part
from medkin.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 200, (12, 12, 6), dtype=np.uint8)
LABELS = np.zeros(NOISE.shape, np.uint8)
LABELS[:2, :2, :2], LABELS[5:8, 5:8, :3], LABELS[10:, :, 4:] = 1, 1, 4
SHAPE = {"class_path": "Radiomics", "init_args": {"families": ["shape"]}}


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.fromarray(values[..., 0]).save(path)
    else:
        nibabel.Nifti1Image(values, np.diag([1.0, 1, 5, 1])).to_filename(path)


@pytest.fixture
def volumes(tmp_path):
    for name, labels in {"ill/a": LABELS, "well/b": LABELS % 4}.items():
        for ending, values in {"ED": NOISE, "ES": NOISE // 2, "ED_seg": labels, "ES_seg": labels // 4 * 4}.items():
            write(tmp_path / f"scans/{name}_{ending}.nii", values)
    return {"data.root": tmp_path / "scans", "data.modalities": "[ED, ES]", "data.mask_pattern": "{stem}_seg.nii"}


def test_a_case_is_one_row_with_every_label_in_the_data(volumes, cli):
    outcome = cli("describe", "--features", "radiomics", "--output", "f.csv", options=volumes)
    assert "the labels 1, 4" in outcome.out + outcome.err
    table = pd.read_csv("f.csv")
    assert table[["id", "label"]].to_numpy().tolist() == [["ill/a", "ill"], ["well/b", "well"]]
    assert table.filter(like="voxel_volume").to_numpy().tolist() == [[175, 240, 0, 240], [175, 0, 0, 0]]
    assert table["es_label4_first_order_mean"][0] == pytest.approx((NOISE // 2)[LABELS == 4].mean())


def test_a_lesion_is_a_piece_of_a_label(volumes):
    table = describe([SHAPE], volumes, per="lesion").query("id == 'ill/a'")
    rows = table[["channel", "mask_label", "lesion", "shape_voxel_volume"]].to_numpy().tolist()
    assert rows == [["ED", 1, 1, 135], ["ED", 1, 2, 40], ["ED", 4, 1, 240], ["ES", 4, 1, 240]]


def test_a_segmentation_gives_the_regions_with_no_option(tmp_path):
    for name in ("t1", "t1ce", "t2", "flair", "seg"):
        write(tmp_path / f"HGG/Brats18_X_1_1/Brats18_X_1_1_{name}.nii", LABELS if name == "seg" else NOISE)
    table = describe(["radiomics"], {"data.root": tmp_path})
    assert table.filter(like="voxel_volume").to_dict("list") == {
        "label1_shape_voxel_volume": [175],
        "label4_shape_voxel_volume": [240],
    }
    named = describe(["radiomics"], {"data.root": tmp_path, "data.mask_pattern": "*_seg.nii", "data.target": "grade"})
    assert named["label"].tolist() == ["HGG"]
    assert named.iloc[:, 3:].equals(table.iloc[:, 3:])
    assert describe(["radiomics"], {"data.root": tmp_path}, per="lesion")["flair_first_order_mean"].notna().sum() == 3


def test_pictures_take_other_descriptors_beside_and_a_broken_one_can_be_skipped(tmp_path, cli):
    for name, mask in {"a": LABELS * 255, "b": LABELS * 0, "c": LABELS[1:]}.items():
        write(tmp_path / f"scans/{name}.png", NOISE)
        write(tmp_path / f"scans/{name}_mask.png", mask)
    words = ("describe", "--data.root", "scans", "--data.mask_pattern", "{stem}_mask.png", "--output", "f.csv")
    words += ("--features", "radiomics", "lbp")
    assert "c_mask.png" in cli(*words).refusal()
    outcome = cli(*words, "--data.skip_unreadable", "true")
    assert "sizes are in pixels" in outcome.out + outcome.err
    table = pd.read_csv("f.csv")
    assert table["shape_pixel_area"].tolist() == [13, 0]
    assert table["lbp_00"].isna().tolist() == table["glcm_contrast"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("features", "options", "arguments", "words"),
    [
        (["radiomics", "lbp"], {}, {}, "one a slice"),
        (["radiomics"], {"data.size": 32}, {}, "--data.size cannot take effect"),
        (["radiomics"], {"data.denoise": 5}, {}, "--data.denoise cannot"),
        (["radiomics"], {"data.window": "lung"}, {}, "--data.window cannot"),
        (["radiomics"], {}, {"region": "OtsuRegion"}, "--region cannot"),
        (["radiomics", SHAPE], {}, {}, "same columns"),
        (["{class_path: Radiomics, init_args: {dimensions: 3}}"], {}, {}, "from the data"),
        (["{class_path: Radiomics, init_args: {bin_width: 0.01}}"], {}, {}, "In ill/a, Radiomics"),
        (["lbp"], {}, {"per": "lesion"}, "--per lesion"),
        (["radiomics"], {}, {"per": "slice"}, "--per cannot"),
    ],
)
def test_what_cannot_work_is_refused(volumes, features, options, arguments, words):
    with pytest.raises(UserError, match=words):
        describe(features, volumes | options, **arguments)


@pytest.mark.parametrize(("other", "words"), [(NOISE, "a picture and the other"), (NOISE[..., :1], "its spacing")])
def test_sources_whose_sizes_do_not_compare_are_refused(tmp_path, other, words):
    write(tmp_path / "a.png", NOISE)
    write(tmp_path / "b.nii", other)
    with pytest.raises(UserError, match=words):
        describe(["radiomics"], {"data.root": tmp_path})


def test_short_names_keep_their_meaning():
    names = [named_part(name)["class_path"].rpartition(".")[2] for name in ("shape", "glcm", "radiomics")]
    assert names == ["RegionShape", "GLCM", "Radiomics"]
