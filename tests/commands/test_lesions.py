"""Boxes, views and overlap, from the table to the search."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import cloud, save
from PIL import Image

from medkin import load_model
from medkin.commands import scoring
from medkin.commands.crossval import crossval
from medkin.commands.describe import describe
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.data.cache.pictures import Pictures
from medkin.data.catalogue import read_catalogue
from medkin.data.items import BOX
from medkin.data.options import DataOptions
from medkin.data.originals import view_of
from medkin.devices import CPU
from medkin.errors import UserError
from medkin.features import Place
from medkin.imaging.views import cut_view

COLUMNS = ["x", "y", "width", "height"]


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Stripes one pixel wide, across or down, in a small box. The picture has both, and a shrunken copy neither."""
    root, random, rows = tmp_path_factory.mktemp("lesions"), np.random.default_rng(0), []
    for n in range(60):
        picture, (x, y) = np.array(cloud(n, 256)), random.integers(10, 100, 2)
        stripes = np.tile(np.array([40, 220], "u1"), (16, 8))
        own, other = (stripes, stripes.T) if n % 2 else (stripes.T, stripes)
        picture[y : y + 16, x : x + 16], picture[200:216, 200:216] = own, other
        save(picture, root / f"{n}.png")
        rows.append((f"{n}.png", ("across", "down")[n % 2], f"p{n // 2}", n // 2 % 3 + 1, x, y, 16, 16))
    pd.DataFrame(rows, columns=["path", "label", "patient", "fold", *COLUMNS]).to_csv(root / "t.csv", index=False)
    return root


@pytest.fixture(scope="module")
def options(lesions):
    descriptors = [{"class_path": "GLCM", "view": "region", "init_args": {"angles": [0]}}, "Place"]
    data = {"data.root": lesions, "data.table": lesions / "t.csv", "data.box": COLUMNS, "data.size": 24}
    return data | {"model.backbones": [], "model.descriptors": descriptors, "trainer.accelerator": "cpu"}


@pytest.fixture(scope="module")
def lesion_run(options, tmp_path_factory):
    return fit("lesion.yaml", options | {"trainer.default_root_dir": tmp_path_factory.mktemp("runs")})


def boxes_read(root, table, columns=COLUMNS):
    table.to_csv(root.parent / f"{root.name}.csv", index=False)
    options = DataOptions(root=str(root), table=str(root.parent / f"{root.name}.csv"), box=columns, size=16)
    return read_catalogue(options).items.set_index("id")


def test_a_view_is_the_square_about_the_box_and_black_past_the_edge():
    picture = torch.arange(1.0, 1 + 40 * 32).view(1, 40, 32)
    assert cut_view(picture, (11, 15, 21, 19), "region", 13).equal(picture[:, 10:23, 9:22])
    corner = cut_view(picture, (0, 0, 10, 10), "region", 13)
    assert corner[:, 2:, 2:].equal(picture[:, :11, :11])
    assert not corner[:, :2].any() and not corner[:, :, :2].any()


def test_a_cached_view_is_the_crop_of_the_file(lesions):
    options = DataOptions(root=str(lesions), table=str(lesions / "t.csv"), box=COLUMNS, size=21)
    items = view_of(read_catalogue(options).items, "region", options, CPU)
    pictures, table = Pictures(items, 21, items["channels"][0]), pd.read_csv(lesions / "t.csv").set_index("path")
    for row in (0, 17, 59):
        x, y = table.loc[items["id"][row], ["x", "y"]] - 3
        crop = np.array(Image.open(lesions / items["id"][row]))[y : y + 21, x : x + 21]
        assert (pictures.images(np.array([row]))[0, 0].numpy() == crop.astype(int) * 257).all()
        assert pictures.masks(np.array([row]))[0, 0, 3:19, 3:19].all()
        assert pictures.masks(np.array([row])).sum() == 256


def test_place_gives_a_boxs_centre_sides_and_waves():
    mask = torch.zeros(1, 1, 40, 80, dtype=torch.bool)
    mask[..., 10:20, 20:60] = True
    values = dict(zip(Place().names, Place()(torch.rand(1, 1, 40, 80), mask)[0].tolist(), strict=True))
    expected = {"x": 0.5, "y": 0.375, "log_width": np.log(0.5), "log_height": np.log(0.25), "wave_0_1": 0}
    expected["wave_1_0"] = np.cos(np.pi * (np.arange(10, 20) + 0.5) / 40).mean()
    assert {name: values[f"place_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_boxes_may_be_corners_centres_several_or_blank(tmp_path):
    root = tmp_path / "data"
    for n in range(3):
        save(np.array(cloud(n, 100))[:50], root / f"{n}.png")
    table = pd.DataFrame({"path": ["0.png", "1.png", "1.png", "2.png"], "x": [10, 0, 80, None], "y": [5, 0, 30, None]})
    table = table.assign(width=[20, 10, 10, None], height=[10, 10, 10, None])
    items = boxes_read(root, table)
    np.testing.assert_allclose(items[BOX], [[0.1, 0.1, 0.3, 0.3], [0, 0, 0.9, 0.8], [np.nan] * 4])
    assert items["has_region"].tolist() == [True, True, False]
    corners = table.assign(xmax=table["x"] + table["width"], ymax=table["y"] + table["height"])
    centres = table.assign(cx=table["x"] + table["width"] / 2, cy=table["y"] + table["height"] / 2)
    for other, columns in ((corners, ["x", "y", "xmax", "ymax"]), (centres, ["cx", "cy", "width", "height"])):
        np.testing.assert_allclose(boxes_read(root, other, columns)[BOX], items[BOX])
    swapped = corners.rename(columns={"x": "left", "y": "top", "xmax": "right", "ymax": "bottom"})
    for other, columns in (
        (swapped, ["top", "left", "bottom", "right"]),
        (table, ["width", "height", "x", "y"]),
        (table, ["y", "x", "height", "width"]),
    ):
        with pytest.raises(UserError, match="in the order"):
            boxes_read(root, other, columns)
    for names in (
        ["xtl", "ytl", "xbr", "ybr"],
        ["min_col", "min_row", "max_col", "max_row"],
        ["bbox_x0", "bbox_y0", "bbox_x1", "bbox_y1"],
        ["x_min", "y_min", "x_max", "y_max"],
    ):
        other = corners[["path", "x", "y", "xmax", "ymax"]].set_axis(["path", *names], axis=1)
        np.testing.assert_allclose(boxes_read(root, other, names)[BOX], items[BOX])
    mistakes = {
        "does not lie within": table.assign(x=table["x"] * 9),
        "shares of the picture": table.assign(**table[COLUMNS] / 100),
        "all four numbers": table.assign(height=None),
        "no area": table.assign(width=-table["width"]),
        "has this column": table.drop(columns="y"),
    }
    for words, wrong in mistakes.items():
        with pytest.raises(UserError, match=words):
            boxes_read(root, wrong)


def test_a_volumes_box_is_in_its_files_own_voxels(tmp_path):
    import nibabel

    (root := tmp_path / "data").mkdir()
    values = np.random.default_rng(0).uniform(1, 2, (32, 32, 4)).astype("f4")
    values[4:12, 16:24] = 9
    nibabel.save(nibabel.Nifti1Image(values, np.diag([1, 1, 3, 1])), root / "v.nii")  # RAS, so it is turned.
    items = boxes_read(root, pd.DataFrame([("v.nii", 4, 16, 8, 8)], columns=["path", *COLUMNS]))
    pictures, rows = Pictures(items, 16, items["channels"].iloc[0]), np.arange(4)
    assert pictures.masks(rows).equal(pictures.images(rows).int() > 2**15)
    table = pd.DataFrame([("v.nii/2", 4, 16, 8, 8)], columns=["path", *COLUMNS])
    assert boxes_read(root, table)["has_region"].tolist() == [False, False, True, False]
    with pytest.raises(UserError, match="column slice would go unused"):
        boxes_read(root, table.assign(path="v.nii", slice=2))


def test_a_view_keeps_the_detail_that_the_resized_picture_loses(lesion_run, options, tmp_path):
    assert scoring.test(lesion_run / "best.ckpt")["accuracy"] == 1
    resized = options | {"model.descriptors.0.view": "whole", "trainer.default_root_dir": tmp_path}
    assert crossval("lesion.yaml", tmp_path / "folds", resized, ablate=False)["accuracy"] < 0.75


def test_a_backbone_trains_on_a_view(options, device, tmp_path):
    backbones = [{"class_path": "DenCeption", "view": "region", "init_args": {"depths": [2, 1], "growth": 8}}]
    own = {"model.backbones": backbones, "model.descriptors": [], "model.augmentation": 0, "model.epochs": 8}
    own |= {"trainer.default_root_dir": tmp_path, "trainer.accelerator": device.type, "model.fusion": "GatedFusion"}
    run = fit("lesion.yaml", options | own)
    assert scoring.test(run / "best.ckpt")["auroc"] == 1
    assert list(load_model(run / "best.ckpt").widths) == ["denception_region"]


def test_overlap_is_the_mean_iou_with_the_hits(lesion_run, lesions, tmp_path):
    index, table = (
        export(tmp_path / "index", lesion_run / "best.ckpt"),
        pd.read_csv(lesions / "t.csv").set_index("path"),
    )
    corners, split = table.loc[index.items["id"], ["x", "y"]].to_numpy(), index.items["split"]
    shared = (16 - np.abs(corners[:, None] - corners)).clip(0).prod(2)
    iou = (shared / (512 - shared))[split == "test"][:, split == "train"]
    vectors = index.embeddings.numpy()
    hits = np.argsort(-vectors[split == "test"] @ vectors[split == "train"].T)[:, :10]
    scores = scoring.test(lesion_run / "best.ckpt", gallery="train")
    assert scores["overlap@10"] == pytest.approx(np.take_along_axis(iou, hits, 1).mean())
    assert scores["chance/overlap@10"] == pytest.approx(iou.mean())
    assert scores["overlap@10_low"] < scores["overlap@10"] < scores["overlap@10_high"]


def test_a_query_with_a_box_gets_the_numbers_that_it_has_in_the_index(lesion_run, lesions, cli, index, tmp_path):
    own, table = export(tmp_path / "index", lesion_run / "best.ckpt"), pd.read_csv(lesions / "t.csv")
    box, row = table.loc[7, COLUMNS].tolist(), own.items["id"].tolist().index("7.png")
    for given in ({"box": box}, {"table": lesions / "t.csv"}):
        embedding = own.checkpoint.model.embed(lesions / "7.png", **given)
        np.testing.assert_allclose(embedding[0], own.embeddings[row], atol=1e-5)
    search = ("search", "--index", "index", "--query", lesions / "7.png")
    assert cli(*search, "--box", 200, 200, 16, 16, "--output", "hits.csv", "--sheet", "hits.png").code == 0
    assert set(pd.read_csv("hits.csv")["label"]) == {"across"}  # The picture's other patch.
    assert "--box" in cli(*search).refusal()
    assert "does not lie within" in cli(*search, "--box", 250, 250, 99, 99).refusal()
    assert "without regions" in cli(*search, "--box", *box, "--index", index.folder).refusal()


def test_a_corrected_box_is_embedded_again(lesion_run, lesions, cli, tmp_path):
    before = export(tmp_path / "index", lesion_run / "best.ckpt").embeddings.clone()
    table = pd.read_csv(lesions / "t.csv")
    table.loc[0, ["x", "y"]] = 200
    table.to_csv("moved.csv", index=False)
    assert "Embedded 1 items" in cli("export", "--output", "index", "--append", "--data.table", "moved.csv").out
    assert not np.allclose(np.load("index/embeddings.npy")[-1], before[0])


def test_crossval_keeps_the_tables_folds_and_searches_the_others(options, lesions, cli, tmp_path):
    scores = crossval("lesion.yaml", tmp_path / "folds", options, fold_column="fold", gallery="train")
    table = pd.read_csv(tmp_path / "folds/predictions.csv").query("model == 'model'").set_index("id")
    given = pd.read_csv(lesions / "t.csv").set_index("path")["fold"]
    assert (table["fold"] + 1).equals(given[table.index])
    assert (scores["folds"], scores["map"], scores["precision@10"]) == (3, 1, 1)
    assert scores["model - without_glcm_region/accuracy_low"] > 0
    assert scores["model - without_place/overlap@10"] > 0
    # A variant that is restacked is the one that a run without that branch gives.
    alone = options | {"model.descriptors": ["Place"]}
    again = crossval("lesion.yaml", tmp_path / "alone", alone, fold_column="fold", gallery="train")
    for name in ("mae", "map", "overlap@10"):
        assert scores[f"without_glcm_region/{name}"] == pytest.approx(again[name], abs=2e-3)
    assert json.loads((tmp_path / "folds/scores.json").read_text())["overlap@10"] == scores["overlap@10"]


def test_a_patient_in_two_given_folds_is_never_trained_on_while_tested(options, lesions, tmp_path):
    table = pd.read_csv(lesions / "t.csv")
    table.loc[0, "fold"] = 2
    table.to_csv(tmp_path / "t.csv", index=False)
    options = options | {"data.table": tmp_path / "t.csv"}
    assert crossval("lesion.yaml", tmp_path / "folds", options, fold_column="fold", ablate=False)["items"] == 60
    for fold, expected in ((0, ["excluded", "test"]), (1, ["test", "excluded"]), (2, ["train", "train"])):
        split = pd.read_csv(tmp_path / f"folds/model/fold_{fold}/split.csv").set_index("id")["split"]
        assert split[["0.png", "1.png"]].tolist() == expected
    table.assign(fold=table["fold"].mask(table.index == 5)).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="no fold to 1 labelled"):
        crossval("lesion.yaml", tmp_path / "other", options, fold_column="fold")


def test_describe_measures_a_box(options):
    data = {name: value for name, value in options.items() if name in ("data.root", "data.table", "data.box")}
    table = describe([{"class_path": "Radiomics", "init_args": {"families": ["first_order"]}}], data)
    assert len(table) == 60
    assert set(table["first_order_mean"]) == {130}
