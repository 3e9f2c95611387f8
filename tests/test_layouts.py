"""Each case that ../shared/faults/layouts.py writes, from the files to the pixels that a model sees."""

import runpy
import shlex
from collections import Counter

import pytest
import torch

from medkin.cli.main import split_settings
from medkin.commands.settings import gather_options, make_settings
from medkin.data.catalogue import read_catalogue
from medkin.errors import UserError
from medkin.reports.sheets import pictures_of

# Each case's options, its items by label, and its known patients.
RIGHT = {
    "seg_and_dose_among_ct": ("root images table labels.csv", {"benign": 8, "malignant": 8}, 4),
    "localiser_and_dose_screen": ("", {"bleed": 4, "normal": 4}, 2),
    "sagittal_thick_slices": ("", {None: 5}, 1),
    "ct_nifti_scale": ("", {None: 16}, 1),
    "duplicate_slice": ("", {None: 48}, 2),
    "several_series_one_folder": ("root images table labels.csv", {"lesion": 16, "normal": 12}, 4),
    "enhanced_two_contrasts": ("", {None: 8}, 1),
    "spect_negative_spacing": ("", {None: 4}, 1),
    "siemens_mosaic": ("", {None: 4}, 1),
    "nnunet_channels": ("table labels.csv", {"low": 8, "high": 8}, 8),
    "decathlon_prostate": ("", {None: 8}, 0),
    "bids": ("table participants.tsv target group", {"control": 16, "stroke": 16}, 8),
    "nrrd_and_metaimage": ("", {None: 16}, 0),
    "medmnist_npz": ("root demomnist.npz", {"0": 10, "1": 10}, 0),
    "chexpert": ("""table [train.csv,valid.csv] target Edema label_map '{"": 0}'""", {"0": 16, "1": 10, "-1": 6}, 16),
    "mimic_label_spreads": ("root files table [split.csv,chexpert.csv] target Edema", {"0": 4, "1": 4, None: 8}, 8),
    "ham10000": ("table HAM10000_metadata.csv target dx", {"mel": 12, "nv": 12}, 12),
    "isic_one_hot": ("root images table GroundTruth.csv target [MEL,NV,BCC]", {"MEL": 4, "NV": 4, "BCC": 4}, 0),
    "isic_superpixels": ("root images table GroundTruth.csv target melanoma", {"0": 4, "1": 4}, 0),
    "mura": ("table train_labeled_studies.csv", {"0": 8, "1": 8}, 8),
    "cbis_ddsm": ("root images table cases.csv target pathology", {"BENIGN": 4, "MALIGNANT": 4}, 4),
}


@pytest.fixture
def read(shared, tmp_path, monkeypatch):
    cases = runpy.run_path(str(shared.parent / "faults/layouts.py"))["CASES"]

    def items(name, options="", size=32):
        cases[name](tmp_path / name)
        monkeypatch.chdir(tmp_path / name)
        words = [
            word if i % 2 else f"--data.{word}" for i, word in enumerate(shlex.split(f"root . size {size} {options}"))
        ]
        return read_catalogue(make_settings(gather_options(None, split_settings(words)[1])).options).items

    return items


@pytest.mark.parametrize("name", RIGHT)
def test_items_labels_and_patients(read, name):
    options, labels, patients = RIGHT[name]
    items = read(name, options)
    assert Counter(items["label"]) == labels
    assert items["patient"][items["known_patient"]].nunique() == patients


def test_geometry(read):
    for name, side in ("sagittal_thick_slices", 64), ("siemens_mosaic", 16), ("spect_negative_spacing", 16):
        items = read(name)
        assert set(items["width"]) == set(items["height"]) == {side}
    brightness = torch.stack(pictures_of(items, 32)).mean((1, 2, 3))
    assert (brightness.diff() < 0).all()
    clean, twice = (own.tolist() for _, own in read("duplicate_slice").groupby("case")["pixels"])
    assert clean == twice
    assert set(read("decathlon_prostate")["channels"].map(len)) == {2}


def test_greys(read):
    plain = torch.stack(pictures_of(read("ct_nifti_scale"), 32))[:, 0]
    assert len(plain[:, 8, 8].unique()) == len(plain[:, 15, 15].unique()) == 1
    windowed = torch.stack(pictures_of(read("ct_nifti_scale", "window [40,400]"), 32))[:, 0]
    torch.testing.assert_close(windowed[:, [8, 15], [8, 15]], torch.tensor([[0.501, 0.602]] * 16), atol=1e-3, rtol=0)
    contrasts = torch.stack(pictures_of(read("enhanced_two_contrasts", size=24), 24))[:, 0]
    torch.testing.assert_close(contrasts[:4, 0, :2], torch.tensor([[0.3, 0.8]] * 4), atol=1e-3, rtol=0)
    assert 0.3 < contrasts[4:].mean() < 0.6


def test_folders_that_are_no_classes(read):
    assert read("bids")["label"].isna().all()
    with pytest.raises(UserError, match=r"--data\.target dx"):
        read("ham10000", "table HAM10000_metadata.csv")
