import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import data

from medkin.data import near_duplicates
from medkin.data.audit import audit
from medkin.data.near_duplicates import near_duplicate_groups
from medkin.data.shortcuts import find_shortcuts


def frame(count, **columns):
    names = [str(i) for i in range(count)]
    usual = {"id": names, "source": range(count), "label": "a", "patient": None, "split": "train", "pixels": names}
    return pd.DataFrame(usual | {"format": "png", "stored_channels": 1, "width": 64, "height": 48} | columns)


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 32, 32), np.uint8)


def thumbnail(image):
    return np.array(image.convert("L").resize((32, 32), Image.Resampling.BOX))


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def test_findings_worked_out_on_paper():
    items = frame(
        8,
        split=["train", "train", "train", "val", "test", "test", "test", None],
        label=["a", "a", "b", "a", "b", "a", "a", None],
        pixels=["x", "y", "z", "v", "x", "y2", "w", "z"],
        patient=[None, None, "p", "p", None, None, None, "q"],
    )
    assert json.loads(json.dumps(audit(items, noise(8)[[0, 1, 2, 3, 0, 1, 6, 2]]))) == {
        "duplicates": [["0", "4"], ["2", "7"]],
        "conflicting_labels": [["0", "4"]],
        "leaked": ["3", "4"],
        "near_duplicates": [["1", "5"]],
        "near_leaked": ["5"],
        "patients_in_two_splits": ["p"],
        "class_counts": {
            "train": {"a": 2, "b": 1, "(no label)": 0},
            "val": {"a": 1, "b": 0, "(no label)": 0},
            "test": {"a": 2, "b": 1, "(no label)": 0},
            "unassigned": {"a": 0, "b": 0, "(no label)": 1},
        },
        "shortcuts": [],
    }


@pytest.mark.parametrize("count", [0, 1, 3])
def test_unlabelled_items_with_no_split(count):
    findings = audit(frame(count, label=None, split=None), noise(count))
    assert findings.pop("class_counts") == ({"unassigned": {"(no label)": count}} if count else {})
    assert not any(findings.values())


def test_recompressed_and_resized_copies_are_found_among_many():
    originals = [Image.fromarray(pixels) for pixels in (data.camera(), data.coins(), data.moon())]
    copies = [copy for image in originals for copy in (image, as_jpeg(image), image.resize((160, 128)))]
    thumbnails = np.concatenate([[thumbnail(copy) for copy in copies], noise(5000)])
    found = audit(frame(len(thumbnails)), thumbnails)["near_duplicates"]
    assert found == [["0", "1", "2"], ["3", "4", "5"], ["6", "7", "8"]]


def test_slices_of_one_volume_blanks_and_added_lesions_are_not_copies():
    plain, lesion = (thumbnail(Image.fromarray(data.camera())) for _ in range(2))
    lesion[20, 4] += 100
    thumbnails = np.stack([*noise(1), *noise(1), plain, lesion, *np.zeros((2, 32, 32), np.uint8)])
    assert len(set(near_duplicate_groups(thumbnails, np.array([0, 0, 1, 2, 3, 4])))) == 6


def test_identical_thumbnails_cost_a_bounded_number_of_comparisons(monkeypatch):
    seen, standardise = [], near_duplicates._standardised
    monkeypatch.setattr(near_duplicates, "_standardised", lambda batch: seen.append(len(batch)) or standardise(batch))
    assert len(set(near_duplicate_groups(noise(1).repeat(5000, 0), np.arange(5000)))) == 1
    assert sum(seen) < 20 * 5000


@pytest.mark.parametrize(
    ("columns", "sentence"),
    [
        ({"format": ["png"] * 50 + ["jpeg"] * 50}, "file format alone predicts the label of 100 files with a bal"),
        ({"width": [64] * 45 + [80] * 50 + [64] * 5}, "balanced accuracy of 0.90, where chance is 0.50"),
        ({"stored_channels": [1] * 88 + [3] * 12}, "Only one class, b, has RGB files (12 of its 50)"),
    ],
)
def test_shortcuts(columns, sentence):
    assert sentence in " ".join(find_shortcuts(frame(100, label=["a"] * 50 + ["b"] * 50, **columns)))


def test_properties_that_say_nothing_are_no_shortcuts():
    rng = np.random.default_rng(0)
    for sizes in (2, 10, 100, 10_000):
        labels = rng.choice(["a", "b", "c"], 300, p=[0.8, 0.15, 0.05])
        items = frame(300, label=labels, width=rng.integers(sizes, size=300), format=rng.choice(["png", "bmp"], 300))
        assert find_shortcuts(items) == []


def audit_folder(root):
    paths, rows, thumbnails = sorted(root.glob("*/*")), [], []
    for path in paths:
        with Image.open(path) as image:
            rows.append((path.stem, path.parent.name, len(image.getbands()), *image.size))
            thumbnails.append(thumbnail(image))
    columns = pd.DataFrame(rows, columns=["id", "label", "stored_channels", "width", "height"])
    return audit(frame(len(paths), **columns), np.stack(thumbnails))


def test_chest_x_rays_have_one_rgb_class_and_copies_only_among_covid(shared):
    findings = audit_folder(shared / "cxr")
    (shortcut,) = findings["shortcuts"]
    assert "Only one class, Viral Pneumonia, has RGB files" in shortcut
    assert ["COVID-227", "COVID-532"] in findings["near_duplicates"]
    assert all(name.startswith("COVID") for group in findings["near_duplicates"] for name in group)


def test_oct_scans_of_different_patients_are_not_copies(shared):
    groups = audit_folder(shared / "oct")["near_duplicates"]
    assert len(groups) <= 1 and all(len({name.split("-")[1] for name in group}) == 1 for group in groups)
