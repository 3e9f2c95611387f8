import random
from pathlib import Path

import pandas as pd
import pytest

from medkin.data.options import DataOptions
from medkin.data.tables.annotations import Annotations
from medkin.errors import UserError
from medkin.io.source import Source
from medkin.spreadsheet import write_table
from medkin.tasks.multiclass import MultiClass
from medkin.tasks.multilabel import MultiLabel, join_labels
from medkin.tasks.regression import Regression
from medkin.tasks.task import KINDS

AB = ["A", "B"]


@pytest.fixture
def read(tmp_path):
    """The task, labels and notes that these tables give the files f0, f1 and so on."""

    def run(*texts, files=3, folders=None, slices=(), strict=True, **options):
        kind = "volume" if slices else "picture"
        sources = [Source(f"f{i}", kind, Path(f"/f{i}"), (), label=folders and folders[i]) for i in range(files)]
        for number, text in enumerate(texts):
            (tmp_path / f"t{number}.csv").write_text(text, encoding="utf-8")
            options["table"] = [*options.get("table", []), str(tmp_path / f"t{number}.csv")]
        rows = [(f"f{i}{ending}", i, None) for i in range(files) for ending in [f"/{n}" for n in slices] or [""]]
        items = pd.DataFrame(rows, columns=["id", "source", "source_label"])
        run.result = result = Annotations(DataOptions(**options), sources, strict).label(items)
        run.notes = " ".join(result.notes)
        return result.task, [None if pd.isna(label) else label for label in result.items[result.task.column]]

    return run


def table(header, *rows):
    return f"file,{header}\n" + "".join(f"f{i},{row}\n" for i, row in enumerate(rows))


def test_columns_keep_the_given_order_and_the_tables_spelling(read):
    text = table("Edema,Pleural Effusion", "1.0,TRUE", "no,0.0", "False,Yes")
    assert read(text, target=["pleural_effusion", "edema"]) == (
        MultiLabel("label", ("Pleural Effusion", "Edema")),
        ["Edema|Pleural Effusion", "(none)", "Pleural Effusion"],
    )


def test_a_list_of_one_name_is_that_name(read):
    assert read(table("A", 1, 0, 1), target=["A"]) == (MultiClass("A"), ["1", "0", "1"])


def test_columns_come_from_tables_of_files_and_of_patients(read):
    files, patients = table("patient,A", "p,1", "p,0", "q,1"), "patient,B\np,1\n"
    assert read(files, patients, target=AB)[1] == ["A|B", "B", "A|?B"]


def test_a_slice_takes_what_its_volume_is_given(read):
    assert read(table("A,B", "1,1"), files=1, slices=(3, 4), target=AB)[1] == ["A|B"] * 2 and read.result.per_case
    assert read(table("label", "A|B"), files=1, slices=(3, 4))[1] == ["A|B"] * 2 and read.result.per_case
    assert read(table("A", 1), "file,B\nf0/3,1\n", files=1, slices=(3, 4), target=AB)[1] == ["A|B", "A|?B"]
    assert not read.result.per_case


def test_one_1_in_every_row_is_one_class(read):
    rows = ("1,0", "0,1", "1,0")
    assert read(table("A,B", *rows), target=AB) == (MultiClass(), [*"ABA"]) and "multilabel" in read.notes
    assert read(table("A,B", *rows), target=AB, classes=["b"]) == (MultiClass(), ["B"])
    assert read(table("A,B", *rows), target=AB, task="multilabel")[0].kind == "multilabel"
    for unmatched in ("1,1", "0,0", "1,"):
        assert read(table("A,B", *rows, unmatched), target=AB)[0].kind == "multilabel"


def test_blank_and_uncertain_cells_as_chexpert_has_them(read):
    text = table("A,B", "1.0,", "-1.0,0.0", ",")
    with pytest.raises(UserError, match=r"""row 3, column A: '-1.0' is not 0 or 1.*label_map '{"-1": null}'"""):
        read(text, target=AB)
    assert read(text, target=AB, label_map={"-1": None})[1] == ["A|?B", "?A", None]
    assert "3 of 6 label cells" in read.notes and """--data.label_map '{"-1": null, "": 0}'""" in read.notes
    assert read(text, target=AB, label_map={"": 0, "-1": None})[1] == ["A", "?A", "(none)"]
    assert "Blank" not in read.notes
    read(table("A,B", "1,NA", "1,", "1,1"), target=AB)
    assert """--data.label_map '{"": 0, "NA": 0}'""" in read.notes


def test_label_columns_are_never_keys(tmp_path):
    (tmp_path / "t.csv").write_text("image,Thyroid,B\nx,0,1\ny,1,1\n")
    sources = [Source(f"{i}.png", "picture", Path(f"/{i}.png"), ()) for i in range(2)]
    with pytest.raises(UserError, match="No row of"):
        Annotations(DataOptions(table=str(tmp_path / "t.csv"), target=["Thyroid", "B"]), sources)


def test_new_data_may_lack_a_column_or_the_table(read):
    task = MultiLabel("label", ("A", "B"))
    assert read(table("A", 1, 0), target=AB, strict=False) == (task, ["A|?B", "?B", None])
    assert "--data.target B" in read.notes
    assert read(target=AB, folders="xyz", strict=False) == (task, [None] * 3)
    assert read(table("A", 1, 0), target=AB, task="classification", strict=False) == (MultiClass(), ["A", None, None])


def test_bars_anywhere_in_the_column_give_several_labels(read):
    assert read(table("label", "A", "", "B", "A|B")) == (MultiLabel("label", ("A", "B")), ["A", None, "B"])


def test_a_split_file_needs_no_bar(read):
    assert read(table("label", "A", "(none)", "?B")) == (MultiLabel("label", ("A", "B")), ["A", "(none)", "?B"])
    assert read(table("label", "A", "both", "B"), label_map={"both": "A|B"})[1] == ["A", "A|B", "B"]


def test_the_parts_merge_their_spellings(read):
    text = table("label", "lung_opacity | Mass", "Lung Opacity|Mass|mass|", "Lung Opacity") + "f0,Mass|lung opacity\n"
    assert read(text)[1] == ["Lung Opacity|Mass"] * 2 + ["Lung Opacity"]


def test_the_map_takes_a_whole_cell_or_else_each_part(read):
    text = table("label", "No Finding", "A|Hernia", "B | A", "", "B|C", "Hernia")
    label_map = {"no finding": "(none)", "Hernia": None, "A|B": "B|both", "": "(none)", "B": "C", "C": "D"}
    task, labels = read(text, files=6, label_map=label_map)
    assert (task.classes, labels) == (("A", "B", "C", "D", "both"), ["(none)", "A", "B|both", "(none)", "C|D", None])


def test_commas_separate_labels_only_on_request(read):
    text = table("label", '"A, B"', "B;C", "A", "\"['A', 'C']\"", "[]")
    with pytest.raises(UserError, match=r"row 2, column label: 'A, B'.*--data\.task multilabel"):
        read(text, files=5)
    assert read(text, files=5, task="multilabel")[1] == ["A|B", "B|C", "A", "A|C", "(none)"]
    mixed = table("label", '"A, B"', "B|A", '"Pneumonia, viral|A"')
    with pytest.raises(UserError, match=r"row 2.*--data\.task multilabel"):
        read(mixed)
    assert read(mixed, task="multilabel")[1] == ["A|B", "A|B", "A|Pneumonia, viral"]


def test_classes_choose_items_or_labels(read):
    text = table("label", "A|B", "B", "C")
    assert read(text, classes=["b", "C"]) == (MultiClass(), ["B", "C"])
    chosen = (MultiLabel("label", ("B", "A")), ["A|B", "B", "(none)"])
    assert read(text, classes=["b", "a"], task="multilabel") == chosen
    assert read(table("A,B,C", "1,1,0", "0,1,", "0,0,1"), target=[*"ABC"], classes=["b", "a"]) == chosen


def test_class_folders_give_one_label_each(read):
    found = read(folders=["A", "B", "well"], task="multilabel", label_map={"well": "(none)"})
    assert found == (MultiLabel("label", ("A", "B")), ["A", "B", "(none)"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table("A,B", "1,2"), {"target": AB}, "row 2, column B: '2' is not 0 or 1"),
        (table("A,B", "1,1"), {"target": ["A", "C"]}, "--data.target C: no table"),
        (table("A,B", "1,1"), {"target": ["A", "a"]}, "one column twice"),
        (table("A,B", "1,1"), {"target": AB, "columns": ["b"]}, "is the target itself"),
        (table("A,B", "1,1"), {"target": AB, "label_column": "A"}, "Drop one"),
        (table("A,B", "1,1"), {"target": AB, "task": "classification"}, r"some items have A\|B"),
        (table("A,B", "1,0"), {"target": AB, "task": "regression"}, "one value an item"),
        (table("A,B", "1,1"), {"target": AB, "classes": ["C"]}, "no item has the class C"),
        (table("A,B", "1,1"), {"target": AB, "label_map": {"-1": None}}, "no label is '-1'"),
        (table("A,B", "1,1") + "f0,1,0\n", {"target": AB}, "Two rows disagree"),
        (table("A,B|C", "1,1"), {"target": ["A", "B|C"]}, "cannot be one of several labels"),
        (table("A,?B", "1,1"), {"target": ["A", "?B"]}, "cannot be one of several labels"),
        (table("label", "A|?"), {}, "row 2.*cannot be one of several labels"),
        (table("label", "A|??B"), {}, "row 2.*cannot be one of several labels"),
        (table("patient", 1), {"folders": ["a|b", "c", "d"], "task": "multilabel"}, "cannot be one of several labels"),
        (table("label", "A"), {"task": "multilable"}, "Did you mean multilabel"),
    ],
)
def test_mistakes(read, text, options, message):
    with pytest.raises(UserError, match=message):
        read(text, **options)


@pytest.mark.parametrize(("base", "expected"), [(Regression, [1, 2, 3]), (MultiClass, ["1", "2", "3"])])
def test_a_new_task_reads_its_cells_by_its_column(read, base, expected):
    class Ordinal(base):
        kind = "ordinal"

    try:
        assert read(table("label", 1, 2, 3), task="ordinal") == (Ordinal(), expected)
    finally:
        del KINDS["ordinal"]


@pytest.mark.parametrize("seed", range(5))
def test_columns_and_a_runs_split_file_give_the_same_labels(read, tmp_path, seed):
    rng, names = random.Random(seed), ["Edema", "Pneumonia; viral", "HER2-", "=x"]
    truth = [rng.choices([1, 0, None], [3, 3, 2], k=4) for _ in range(200)]
    forms = {1: ["1", "1.0", "1.0E+00", "true", "YES"], 0: ["0", "0.0", "False", "no"], None: ["", "NA", "-1", "−1.00"]}
    rows = [f"f{i}," + ",".join(rng.choice(forms[flag]) for flag in row) + "\n" for i, row in enumerate(truth)]
    text = ",".join(["file", *names]) + "\n" + "".join(rng.sample(rows, len(rows)))
    task, labels = read(text, files=200, target=names, label_map={"-1": None})
    for row, label in zip(truth, labels, strict=True):
        present, unknown = ([name for name, flag in zip(names, row, strict=True) if flag is k] for k in (1, None))
        assert label == (join_labels(present, unknown) if len(unknown) < 4 else None)
    write_table(read.result.items[["id", "label"]], tmp_path / "split.csv")
    for given in (None, "multilabel"):
        again = read(files=200, table=[str(tmp_path / "split.csv")], task=given)
        assert again == (MultiLabel("label", tuple(sorted(task.classes))), labels)
