import numpy as np
import pandas as pd
import pytest

from medkin.data.audit.copies import tie_patients
from medkin.data.options import DataOptions
from medkin.data.run_items import RunItems
from medkin.data.splits import assign_splits, make_folds
from medkin.tasks.multiclass import MultiClass
from medkin.tasks.multilabel import MultiLabel, join_labels


def items_of(patients, labels, splits=None, pixels=None):
    names = [f"{patient}/{n}" for n, patient in enumerate(patients)]
    columns = {"id": names, "patient": patients, "label": labels, "split": splits, "pixels": pixels or names}
    return tied(pd.DataFrame(columns).assign(value=np.nan, known_patient=True, case=names, sketch=None))


def tied(items):
    items = items.assign(copy=items["pixels"])
    return items.assign(group=tie_patients(items))


def random_items(seed, patients=150):
    random = np.random.default_rng(seed)
    names = ["".join(random.choice([*"abcdefgh0123"], 8)) for _ in range(patients)]
    drawn = random.integers(patients, size=3 * patients)
    pixels = [f"x{n}" for n in random.integers(30 * patients, size=len(drawn))]
    return items_of([names[n] for n in drawn], [f"c{n % 3}" for n in drawn], pixels=pixels)


def split_of(items, **options):
    return assign_splits(items, MultiClass(), DataOptions(**options))[0]


@pytest.mark.parametrize("seed", range(5))
def test_patients_and_copies_stay_together_whatever_the_order(seed):
    items = random_items(seed)
    split = split_of(items)
    assert split.groupby(items["patient"]).nunique().max() == 1
    assert split.groupby(items["pixels"]).nunique().max() == 1
    assert (pd.crosstab(split, items["label"]) > 0).to_numpy().sum() == 9
    assert split_of(items.sample(frac=1, random_state=1)).sort_index().equals(split)
    assert not split_of(items, split_seed=1).equals(split)


@pytest.mark.parametrize("seed", range(5))
def test_adding_patients_moves_nobody(seed):
    items = tied(random_items(seed).assign(pixels=lambda frame: frame["id"]))
    earlier = items[items["patient"] < "c"]
    assert split_of(items)[earlier.index].equals(split_of(earlier))


def test_numbered_patients_divide_in_nearly_exact_shares():
    items = items_of([f"patient{n}" for n in range(200)], ["rare"] * 40 + ["common"] * 160)
    counts = pd.crosstab(split_of(items), items["label"])
    assert np.abs(counts.loc[["train", "val", "test"], "rare"] - [26, 6, 8]).max() <= 1
    assert np.abs(counts.loc[["train", "val", "test"], "common"] - [104, 24, 32]).max() <= 2


@pytest.mark.parametrize("seed", range(8))
def test_small_classes_fill_training_then_validation_then_the_test(seed):
    items = items_of([*"abcdef"], [*"xyyzzz"])
    found = split_of(items, split_seed=seed).groupby(items["label"]).agg(sorted).to_dict()
    assert found == {"x": ["train"], "y": ["train", "val"], "z": ["test", "train", "val"]}


@pytest.mark.parametrize("seed", range(8))
def test_no_split_of_a_dozen_patients_has_only_one(seed):
    items = items_of([*"abcdefghijkl"], ["x"] * 12)
    assert split_of(items, split_seed=seed).value_counts().reindex(["train", "val", "test"]).min() >= 2


def test_a_given_split_loses_what_leaks():
    items = items_of([*"abcdaec"], [*"xxxxxxx"], ["train"] * 2 + ["val"] * 2 + ["test", "test", "train"], [*"1234526"])
    split, notes = assign_splits(items, MultiClass(), DataOptions())
    assert list(split) == ["excluded", "excluded", "val", "val", "test", "test", "excluded"]
    assert "3 items" in notes[0]


def test_validation_comes_out_of_training_and_unlabelled_items_get_no_split():
    items = items_of([f"p{n}" for n in range(30)], ["x"] * 29 + [None], ["train"] * 25 + ["test"] * 5)
    split = split_of(items)
    assert set(split[:25]) == {"train", "val"}
    assert set(split[25:29]) == {"test"}
    assert pd.isna(split[29])


def test_folds_hold_out_each_patient_once_with_even_classes():
    items = random_items(0)
    folds = make_folds(items, MultiClass(), 5, DataOptions())
    assert (sum(fold == "test" for fold in folds) == 1).all()
    for fold in folds:
        assert fold.groupby(items["patient"]).nunique().max() == fold.groupby(items["pixels"]).nunique().max() == 1
        shares = (fold == "test").groupby(items["label"]).mean()
        assert shares.between(0.17, 0.23).all()


def findings(seed, patients=300):
    """Patients of one to three items, with labels from common to so rare that three patients have them."""
    random = np.random.default_rng(seed)
    has = random.random((patients, 14)) < np.geomspace(0.4, 0.01, 14)
    has[:, -3:] = False
    for label in (-1, -2, -3):
        has[random.choice(patients, 3, replace=False), label] = True
    owners = np.repeat(np.arange(patients), random.integers(1, 4, patients))
    labels = [join_labels(f"L{n}" for n in np.flatnonzero(row)) for row in has]
    return items_of([f"p{n}" for n in owners], [labels[n] for n in owners])


def label_counts(items, split):
    labels = MultiLabel().memberships(items)
    return pd.crosstab(labels.to_numpy(), split[labels.index].to_numpy())


@pytest.mark.parametrize("seed", range(8))
def test_every_split_gets_its_fraction_of_every_label(seed):
    items = findings(seed)
    split = assign_splits(items, MultiLabel(), DataOptions())[0]
    assert split.groupby(items["patient"]).nunique().max() == 1
    counts = label_counts(items, split)[["train", "val", "test"]]
    patients = items[["patient"]].join(MultiLabel().memberships(items)).groupby("label")["patient"].nunique()
    assert (counts[patients >= 3] > 0).all(axis=None)
    assert (counts - np.outer(counts.sum(axis=1), [0.65, 0.15, 0.2])).abs().max(axis=None) <= 4
    shuffled = items.sample(frac=1, random_state=1)
    assert assign_splits(shuffled, MultiLabel(), DataOptions())[0].sort_index().equals(split)
    assert not assign_splits(items, MultiLabel(), DataOptions(split_seed=1))[0].equals(split)


@pytest.mark.parametrize("seed", range(4))
def test_every_fold_gets_its_fraction_of_every_label(seed):
    items = findings(seed)
    folds = make_folds(items, MultiLabel(), 3, DataOptions())
    assert (sum(fold == "test" for fold in folds) == 1).all()
    for fold, again in zip(folds, make_folds(items[::-1], MultiLabel(), 3, DataOptions()), strict=True):
        assert fold.groupby(items["patient"]).nunique().max() == 1 and again.sort_index().equals(fold)
        counts = label_counts(items, fold)
        assert (counts["test"] - counts.sum(axis=1) / 3).abs().max() <= 4
        assert (counts.loc[["L11", "L12", "L13"]] > 0).all(axis=None)


def test_a_run_knows_renamed_items_and_their_patients():
    items = items_of([*"aabc"], [*"xxxx"], ["train", "train", "val", "test"], [*"1234"])
    run_items = RunItems.of(items)
    later = items_of([*"qrsta", "z"], [*"xxxxxx"], ["test"] * 6, [*"124459"])
    later["known_patient"] = [False] * 4 + [True] * 2
    found = run_items.recognise(later)
    assert list(found["split"]) == ["train", "train", "test", "excluded", "excluded", "test"]
    assert list(found["run_split"].notna()) == [True, True, True, False, False, False]
    shouted = run_items.recognise(items_of(["A", "Z"], [*"xx"], ["test"] * 2, [*"78"]))
    assert shouted[["patient", "split"]].to_numpy().tolist() == [["a", "excluded"], ["Z", "test"]]
    assert found["patient"][0] == found["patient"][1] != found["patient"][2]
