from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import as_jpeg, cloud
from PIL import Image
from skimage import data

from medkin.data.audit import copies
from medkin.data.audit.copies import find_copies, tie_patients
from medkin.data.audit.sketch import sketch
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.data.splits import assign_splits, make_folds
from medkin.tasks.multiclass import MultiClass


def items_of(pictures, cases=None):
    sketches = [
        sketch(torch.tensor(np.array(picture), dtype=torch.float32)[None, None] / 255)[0] for picture in pictures
    ]
    names = [f"{n:05}" for n in range(len(sketches))]
    return pd.DataFrame({"pixels": names, "sketch": sketches, "case": cases or names})


def groups(pictures, cases=None):
    found = find_copies(items_of(pictures, cases))
    return [list(rows) for rows in found.groupby(found).indices.values() if len(rows) > 1]


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 32, 32), np.uint8))


@pytest.mark.parametrize("others", [20, 5000])
def test_recompressed_and_resized_copies_are_found_among_many(others):
    originals = [Image.fromarray(pixels) for pixels in (data.camera(), data.coins(), data.moon())]
    versions = [copy for image in originals for copy in (image, as_jpeg(image, 40), image.resize((160, 128)))]
    assert groups(versions + noise(others)) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_blocks_find_every_copy_that_all_pairs_do(monkeypatch):
    originals = [cloud(n, 48) for n in range(600)]
    monkeypatch.setattr(copies, "ALL_PAIRS", 100)
    monkeypatch.setattr(copies, "BLOCK", 32)
    assert groups(originals + [as_jpeg(image) for image in originals]) == [[n, n + 600] for n in range(600)]


def test_slices_of_one_volume_blanks_and_added_lesions_are_not_copies():
    plain, lesion = (np.array(Image.fromarray(data.camera()).resize((32, 32), Image.Resampling.BOX)) for _ in range(2))
    lesion[20, 4] += 100
    assert groups([*noise(1), *noise(1), plain, lesion, *np.zeros((2, 32, 32))], [*"aabcde"]) == []


@pytest.mark.parametrize("shape", ["disc", "stripes", "edge"])
def test_one_shape_under_other_noise_is_another_picture(shape):
    y, x = np.mgrid[:64, :64]
    base = {"disc": np.hypot(x - 25, y - 29) < 12, "stripes": np.sin(0.6 * x), "edge": x < 32}[shape] * 80 + 100
    random = np.random.default_rng(0)
    assert groups([base + random.normal(0, 6, base.shape) for _ in range(60)]) == []


def test_a_slow_film_does_not_chain_but_its_frames_keep_their_copies():
    keys = [np.array(cloud(n), float) for n in range(7)]
    frames = [(1 - t) * a + t * b for a, b in pairwise(keys) for t in np.arange(20) / 20]
    frames = [Image.fromarray(frame.round().astype(np.uint8)) for frame in frames]
    found = find_copies(items_of(frames + [as_jpeg(frame, 95) for frame in frames]))
    assert list(found[:120]) == list(found[120:])
    assert found.nunique() > 100


def test_look_alikes_cost_a_bounded_number_of_comparisons(monkeypatch):
    seen, compare = [], copies.are_copies
    monkeypatch.setattr(copies, "are_copies", lambda one, *rest: seen.append(len(one)) or compare(one, *rest))
    find_copies(items_of(noise(1) * 5000))
    assert 0 < sum(seen) <= 2 * 8 * 5000


def patients_with(pictures):
    rows = [(f"p{patient:02}", str(picture)) for patient, own in enumerate(pictures) for picture in own]
    items = pd.DataFrame(rows, columns=["patient", "copy"])
    return items.assign(id=items.index.astype(str), group=tie_patients(items), label="a", value=np.nan, split=None)


def test_patients_that_share_a_picture_are_one_group():
    items = patients_with([["x", 1], ["x", "y"], ["y"], *([n] for n in range(2, 30))])
    assert list(items["group"][:6]) == ["p00"] * 5 + ["p03"]


@pytest.mark.parametrize("shared", [lambda n: ["logo"], lambda n: [f"x{n}", f"x{n + 1}"]], ids=["placeholder", "chain"])
def test_ties_that_would_swallow_the_data_are_cut_and_do_not_leak(shared):
    items = patients_with([[*shared(n), f"a{n}", f"b{n}"] for n in range(40)])
    for split in [
        assign_splits(items, MultiClass(), DataOptions())[0],
        *make_folds(items, MultiClass(), 3, DataOptions()),
    ]:
        used = items[split != "excluded"].assign(split=split)
        assert used.groupby("copy")["split"].nunique().max() == used.groupby("patient")["split"].nunique().max() == 1
        assert used.groupby("split")["patient"].nunique().min() >= 3


def test_real_scans_are_copies_only_where_they_are(shared):
    cxr = read_catalogue(DataOptions(str(shared / "cxr"), str(shared / "cxr/splits.csv"), size=8)).items
    split = assign_splits(cxr, MultiClass(), DataOptions())[0]
    assert cxr[split != "excluded"].groupby("copy")["split"].nunique().max() == 1
    assert 8 <= (split == "excluded").sum() <= 12
    assert read_catalogue(DataOptions(str(shared / "orl"), size=8)).items["copy"].is_unique
    eyes = read_catalogue(DataOptions(str(shared / "fundus"), size=8)).items
    assert list(eyes["id"][eyes["copy"].duplicated(keep=False)]) == ["images/1109_right.jpg", "images/1166_right.jpg"]


@pytest.mark.parametrize(("side", "least"), [(224, 0.97), (128, 0.9)])
def test_speckled_scans_resized_without_antialiasing_are_found(side, least, shared):
    scans = [Image.open(path).convert("L") for path in sorted(shared.glob("oct/*/*"))[::5]]
    found = find_copies(items_of(scans + [scan.resize((side, side), Image.Resampling.NEAREST) for scan in scans]))
    assert found[:100].is_unique
    assert (found[:100].to_numpy() == found[100:].to_numpy()).mean() >= least
