from pathlib import Path

import pandas as pd
import pytest

from medkin.data.options import DataOptions
from medkin.data.tables.annotations import Annotations
from medkin.data.tables.cells import class_key
from medkin.errors import UserError
from medkin.io.source import Source


@pytest.fixture
def label(tmp_path):
    """The labels or numbers of files whose cells or class folders are `names`. One more file has neither."""

    def run(names, origin="table", strict=True, **options):
        folders = [*names, None] if origin == "folders" else [None] * (len(names) + 1)
        sources = [Source(f"f{i}", "picture", Path(f"/f{i}"), (), label=name) for i, name in enumerate(folders)]
        if origin == "table":
            options["table"] = str(tmp_path / "t.csv")
            table = {"file": [source.id for source in sources[:-1]], options.get("target", "label"): names}
            pd.DataFrame(table).to_csv(options["table"], index=False)
        items = pd.DataFrame(
            {"id": [source.id for source in sources], "source": range(len(sources)), "source_label": None}
        )
        result = Annotations(DataOptions(**options), sources, strict).label(items)
        *values, unlisted = (None if pd.isna(v) else v for v in result.items[result.task.column])
        assert unlisted is None
        return values

    return run


@pytest.mark.parametrize(
    "names",
    [
        ("Lung Opacity", "lung_opacity", "LUNG-OPACITY", "lung - opacity", "lung__opacity."),
        ("COVID-19", "covid_19", "Covid 19"),
        ("1", "1.0"),
        ("1-2", "1_2", "1 - 2"),
    ],
)
def test_spellings_of_one_class_share_a_key(names):
    assert len(set(map(class_key, names))) == 1


def test_signs_and_separate_numbers_tell_classes_apart():
    names = ["HER2", "HER2-", "HER2+", "1", "-1", "12", "1-2", "1.2", "grade 1", "grade -1", "CD4 cell", "CD4- cell"]
    assert len(set(map(class_key, names))) == len(names)


@pytest.mark.parametrize("origin", ["table", "folders"])
def test_labels_merge_and_are_chosen_by_their_keys(label, origin):
    names = ["Lung Opacity", "lung_opacity", "Lung Opacity", "HER2-", "HER2+"]
    assert label(names, origin) == ["Lung Opacity"] * 3 + ["HER2-", "HER2+"]
    assert label(names, origin, classes=["lung-opacity", "her2+"]) == ["Lung Opacity"] * 3 + ["HER2+"]


def test_two_rows_may_spell_a_label_differently_but_patients_stay_apart(tmp_path):
    (tmp_path / "t.csv").write_text("file,label,patient\na,Lung Opacity,1-2\na,lung_opacity,1-2\nb,x,1_2\n")
    sources = [Source(name, "picture", Path("/", name), ()) for name in "ab"]
    items = pd.DataFrame({"id": ["a", "b"], "source": [0, 1], "source_label": None})
    items = Annotations(DataOptions(table=str(tmp_path / "t.csv")), sources).label(items).items
    assert (items["label"].tolist(), items["patient"].tolist()) == (["Lung Opacity", "x"], ["1-2", "1_2"])


@pytest.mark.parametrize("origin", ["table", "folders"])
def test_labels_are_renamed_once_and_before_classes_are_chosen(label, origin):
    names = ["Covid_19", "covid", "covid", "a", "b", "Unsure"]
    label_map = {"covid 19": "COVID", "a": "b", "b": "a", "unsure": None}
    assert label(names, origin, label_map=label_map) == ["COVID"] * 3 + ["b", "a", None]
    assert label(names, origin, label_map=label_map, classes=["a"]) == ["a", None]


def test_blank_and_uncertain_cells_as_chexpert_has_them(label):
    assert label(["1.0", "0.0", "-1.0", ""], target="Edema", label_map={"": "0", "-1": None}) == ["1", "0", None, "0"]


def test_the_kind_of_target_is_judged_after_renaming(label):
    assert label(["low", "mid", "high"], label_map={"low": "0.5", "mid": "1.5", "high": "4"}) == [0.5, 1.5, 4]
    assert label(["61.5", ">90", "-1", "7"], target="age", label_map={">90": "90", "-1": None}) == [61.5, 90, None, 7]
    ages = [str(age) for age in range(20, 32)]
    assert label(ages, target="age", label_map=dict.fromkeys(ages, "young")) == ["young"] * 12
    assert label(["A|B", "B"], label_map={"a|b": "both"}) == ["both", "B"]


@pytest.mark.parametrize("origin", ["table", "folders"])
@pytest.mark.parametrize("key", ["dgo", ""])
def test_a_key_that_matches_nothing_is_refused_unless_the_data_is_new(label, origin, key):
    label_map = {"cat": "feline", key: "canine"}
    with pytest.raises(UserError, match=rf"--data\.label_map: no label is '{key}'\. Choose from cat, dog"):
        label(["cat", "dog"], origin, label_map=label_map)
    assert label(["cat", "dog"], origin, strict=False, label_map=label_map) == ["feline", "dog"]


def test_one_label_cannot_have_two_new_names(label):
    with pytest.raises(UserError, match="'a b' and 'A_B' different names"):
        label(["a b"], label_map={"a b": "x", "A_B": "y"})


def test_the_labels_of_segmentations_are_renamed():
    items = pd.DataFrame({"id": ["c/1", "c/2"], "source": 0, "source_label": ["no tumour", "tumour"]})
    annotations = Annotations(
        DataOptions(label_map={"no_tumour": "healthy"}), [Source("c", "case", Path("/c"), (), layout="brats")]
    )
    assert annotations.label(items).items["label"].tolist() == ["healthy", "tumour"]
