"""Masks on sheets, and a segmentation as a mask."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from medkin.data.phantoms import write_phantoms
from medkin.reports.sheets import GAP, SIDE, outlined

SEGMENTATION = ("--data.mask_pattern", "{stem}_seg.nii.gz")
SHAPES = ("--config", "colour_nmi.yaml", "--model.descriptors", "GLCM", "--data.size", 32)


def green(pixels):
    return (np.asarray(pixels) == (0, 255, 0)).all(-1)


def outlined_tiles(path):
    """How many tiles of the first row have an outline."""
    columns = green(Image.open(path))[GAP : GAP + SIDE].any(0)
    return len(set(np.flatnonzero(columns) // (SIDE + GAP)))


def test_an_outline_is_the_masks_edge_and_a_speck_shows():
    mask, edge = torch.zeros(1, SIDE, SIDE, dtype=torch.bool), np.zeros((SIDE, SIDE), bool)
    mask[0, :20, 30:70] = edge[:20, 30:70] = True
    edge[1:19, 31:69] = False
    assert (green(255 * outlined(torch.zeros(1, SIDE, SIDE), mask).permute(1, 2, 0)) == edge).all()
    speck = torch.zeros(1, 512, 512, dtype=torch.bool)
    speck[0, 101, 101] = True
    assert outlined(torch.zeros(1, 512, 512), speck)[1, 25, 25] == 1


def test_sheets_draw_masks(cli, make_folder, tmp_path):
    root, mask = make_folder(tmp_path / "data", {"a": 16, "b": 16}), np.zeros((40, 48), "u1")
    mask[10:30, 12:36] = 255
    images = sorted(root.glob("*/*"))
    for path in images:
        Image.fromarray(mask).save(path.with_stem(path.stem + "_mask"))
    data = ("--data.root", root, "--data.mask_pattern", "{stem}_mask.png")
    assert cli("export", *SHAPES, *data, "--output", "index").code == 0
    assert cli("search", "--index", "index", "--query", images[0], "--k", 3, "--sheet", "hits.png").code == 0
    assert outlined_tiles("hits.png") == 4

    for path in images[2:16]:
        Image.fromarray(0 * mask).save(path.with_stem(path.stem + "_mask"))
    cli("check", *data, "--data.size", SIDE, "--sheet", "seen.png")
    assert outlined_tiles("seen.png") == 2
    rows, columns = np.nonzero(green(Image.open("seen.png"))[GAP : GAP + SIDE, GAP : GAP + SIDE])
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (32, 95, 32, 95)


@pytest.fixture
def cases(tmp_path):
    for number, case in enumerate(sorted(write_phantoms(tmp_path / "cases", 6).glob("Phantom*"))):
        (grade := case.with_name(("HGG", "LGG")[number % 2])).mkdir(exist_ok=True)
        case.rename(grade / case.name)
    return tmp_path / "cases"


def test_a_segmentation_is_refused_as_a_mask_only_where_it_gives_the_target(cli, cases):
    describe = ("describe", "--features", "region_shape", "--data.root", cases, *SEGMENTATION, "--output", "f.csv")
    check = ("check", "--data.root", cases, *SEGMENTATION)
    for words in (check, (*check, "--data.target", "tumor")):
        assert "gives the target tumour, so it cannot be the mask too" in cli(*words).refusal()
    assert cli(*describe).code == 0  # It trains nothing.
    assert "tumour" in set(pd.read_csv("f.csv")["label"])
    assert cli(*describe, "--data.target", "grade").code == 0
    assert set(pd.read_csv("f.csv")["label"]) == {"HGG", "LGG"}
    assert cli(*describe, "--data.exclude", "*_seg.nii.gz").code == 0
    assert pd.read_csv("f.csv")["label"].isna().all()


def test_a_models_own_target_decides_for_its_queries(cli, cases, tmp_path):
    names, query = sorted(path.name for path in cases.glob("*/Phantom*")), cases / "HGG/Phantom_000"
    pd.DataFrame({"case": names, "label": "x"}).to_csv("labels.csv", index=False)
    data = ("--data.root", cases, "--data.table", "labels.csv", *SEGMENTATION)
    assert cli("export", *SHAPES, *data, "--output", "labelled").code == 0
    assert cli("search", "--index", "labelled", "--query", query).code == 0

    pattern = ("--data.mask_pattern", "{stem}_t1.nii.gz")
    assert cli("export", *SHAPES, "--data.root", cases, *pattern, "--output", "tumours").code == 0
    again = ("predict", "--ckpt_path", "tumours/model.ckpt", "--data.root", cases, "--output", "p.csv")
    assert "cannot be the mask too" in cli(*again, *SEGMENTATION).refusal()
