"""Files 1.png to 40.png, which any column of small numbers matches. A file's true label is its own number."""

import random
from pathlib import Path

import pandas as pd
import pytest

from medkin.data.options import DataOptions
from medkin.data.tables.annotations import Annotations
from medkin.errors import UserError
from medkin.io.source import Source

COUNTER = list(range(1, 41))
SHUFFLED, OTHERWISE = (random.Random(seed).sample(COUNTER, 40) for seed in (0, 1))
NAMES = [f"{n}.png" for n in SHUFFLED]
TRUTH = {n: f"c{n}" for n in COUNTER}
COUNTERS = ["No", "id", "index", "Unnamed: 0", "", "image_no", "#", "S.No", "Zeile"]


def labels(numbers):
    return [f"c{n}" for n in numbers]


@pytest.fixture
def join(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*tables, files=COUNTER, patient=lambda n: None, strict=True, **options):
        paths = [f"t{i}.csv" for i in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            pd.DataFrame(table).to_csv(path, index=False)
        sources = [Source(f"{n}.png", "picture", Path(f"/set/{n}.png"), (), patient=patient(n)) for n in files]
        annotations = Annotations(DataOptions(table=paths, **options), sources, strict)
        items = pd.DataFrame(
            {"id": [source.id for source in sources], "source": range(len(files)), "source_label": None}
        )
        result = annotations.label(items)
        found = {n: label for n, label in zip(files, result.items["label"], strict=True) if label}
        return found, annotations.mistyped, " ".join(result.notes)

    return run


def without(*numbers):
    return {n: label for n, label in TRUTH.items() if n not in numbers}


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("header", ["file", "Bild"])
def test_one_mistyped_name_does_not_hand_the_join_to_the_counter(join, counter, header):
    names = [*NAMES[:6], "x7.pgn", *NAMES[7:]]
    found, mistyped, notes = join({counter: COUNTER, header: names, "label": labels(SHUFFLED)})
    assert found == without(SHUFFLED[6])
    assert mistyped == ["t0.csv, row 8: x7.pgn"]
    assert f"39 of 40 rows match on {header}; 1 unmatched (x7.pgn), in row 8." in notes


@pytest.mark.parametrize("header", ["No", "patient", "age", "subject_id"])
@pytest.mark.parametrize("typos", [0, 30, 39])
def test_names_beat_any_numbers_however_many_are_mistyped(join, header, typos):
    names = [f"x{name}" for name in NAMES[:typos]] + NAMES[typos:]
    found, mistyped, _ = join({header: OTHERWISE, "file": names, "label": labels(SHUFFLED)})
    assert (found, len(mistyped)) == (without(*SHUFFLED[:typos]), typos)


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("file", "{}.jpg"),
        ("Bild", "{}.jpg"),
        ("image_id", "img_{}"),
        ("file", "{:03}"),
        ("Bild", "img_{}"),
        ("case", "{:03}"),
    ],
)
def test_a_file_column_that_matches_nothing_is_refused(join, counter, header, form):
    with pytest.raises(UserError, match=rf"only by chance, as {header} names others: row 2.*--data\.id_column"):
        join({counter: COUNTER, header: [form.format(n) for n in SHUFFLED], "label": labels(SHUFFLED)})


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("header", ["file", "image_id"])
def test_a_file_column_of_bare_numbers_beats_a_counter(join, counter, header):
    found, mistyped, _ = join({counter: COUNTER, header: [99, *SHUFFLED[1:]], "label": labels(SHUFFLED)})
    assert (found, mistyped) == (without(SHUFFLED[0]), ["t0.csv, row 2: 99"])


@pytest.mark.parametrize(
    "columns",
    [
        {"id": COUNTER, "patient": SHUFFLED},
        {"No": COUNTER, "patient": SHUFFLED},
        {"No": COUNTER, "Bild": [99, 98, *SHUFFLED[2:]]},
        {"id": COUNTER, "case": [99, *SHUFFLED[1:]]},
        {"image_id": COUNTER, "file": [99, *SHUFFLED[1:]]},
        {"id": COUNTER, "image": [1, 2] * 20},
        {"left": [f"{n}.png" for n in OTHERWISE], "right": ["x.png", *NAMES[1:]]},
    ],
    ids="-".join,
)
def test_a_true_doubt_is_refused_and_id_column_settles_it(join, columns):
    one, other = columns
    with pytest.raises(UserError, match=rf"columns {one} and {other} .* row \d+ has .*--data\.id_column"):
        join(columns | {"label": labels(COUNTER)})
    table = columns | {"label": labels(str(cell).removesuffix(".png") for cell in columns[one])}
    assert join(table, id_column=one)[0] == TRUTH


@pytest.mark.parametrize("order", [COUNTER, SHUFFLED], ids=["in order", "shuffled"])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"Unnamed: 0": range(40)},
        {"index": range(40)},
        {"age": OTHERWISE},
        {"patient": [n // 2 + 1 for n in range(40)]},
        {"name": ["Ann", "Bo"] * 20},
        {"patient": [f"P{n}" for n in OTHERWISE]},
        {"ratio": [f"0.{n:02}" for n in OTHERWISE]},
        {"duplicate_of": ["3.png"] + [""] * 39},
    ],
    ids=lambda more: "".join(more),
)
def test_a_plain_table_of_numbers_joins(join, order, more):
    assert join({"id": order} | more | {"label": labels(order)})[:2] == (TRUTH, [])


@pytest.mark.parametrize("header", ["No", "", "patient", "Bild"])
def test_the_only_column_joins_under_any_header(join, header):
    assert join({header: COUNTER, "label": labels(COUNTER)})[0] == TRUTH


def test_numbers_join_where_the_names_or_their_own_size_bear_them_out(join):
    assert join({"id": SHUFFLED, "file": [f"old/{n}.dcm" for n in SHUFFLED], "label": labels(SHUFFLED)})[0] == TRUTH
    codes = [n * 104729 for n in SHUFFLED]
    table = {"id": codes, "original": [f"DSC{n}.jpg" for n in COUNTER], "label": labels(SHUFFLED)}
    assert list(join(table, files=codes)[0].values()) == labels(SHUFFLED)


@pytest.mark.parametrize("header", ["age", "Age (years)", "pulse"])
def test_a_measurement_alone_is_no_key(join, header):
    with pytest.raises(UserError, match=r"No row of t0\.csv names an image.*--data\.id_column"):
        join({"name": ["Ann", "Bo", "Cy"], header: [31, 25, 38], "label": list("abc")})


@pytest.mark.parametrize(("counter", "files"), [(range(40), COUNTER), (COUNTER, range(40))])
def test_a_counter_that_is_one_off_is_refused(join, counter, files):
    with pytest.raises(UserError, match="each row may be one off"):
        join({"index": counter, "label": labels(COUNTER)}, files=files)


def test_a_counter_is_not_the_patients_that_the_files_give(join):
    table = {"No": COUNTER, "file": ["x", *NAMES[1:]], "label": labels(SHUFFLED)}
    assert join(table, patient=str)[0] == without(SHUFFLED[0])
    table = {"No": COUNTER, "patient": [n + 100 for n in SHUFFLED], "label": labels(SHUFFLED)}
    assert join(table, patient=lambda n: str(n + 100))[0] == TRUTH


def test_a_table_of_more_or_fewer_files_has_no_mistyped_row(join):
    table = {"No": COUNTER, "file": NAMES, "label": labels(SHUFFLED)}
    assert join(table, files=range(1, 11))[:2] == (without(*range(11, 41)), [])
    assert join(table, files=range(1, 101))[:2] == (TRUTH, [])
    assert join(table, files=range(31, 44))[:2] == (without(*range(1, 31)), [])
    table["file"] = [name.replace("png", "pgn") if name == "7.png" else name for name in NAMES]
    assert join(table, files=range(1, 11))[1] == [f"t0.csv, row {SHUFFLED.index(7) + 2}: 7.pgn"]


def test_a_row_of_totals_does_not_hide_a_mistyped_row(join):
    table = {"file": ["99", *SHUFFLED[1:], "Total"], "label": [*labels(SHUFFLED), ""]}
    assert join(table)[1] == ["t0.csv, row 2: 99"]


def test_full_width_digits_match(join):
    assert join({"file": ["１", "２.png"], "label": ["c1", "c2"]})[0] == {1: "c1", 2: "c2"}


def test_a_mistyped_row_is_found_though_another_table_lists_its_image(join):
    patients = {"file": NAMES, "patient": COUNTER}
    assert join(patients, {"file": ["x", *NAMES[1:]], "label": labels(SHUFFLED)})[1] == ["t1.csv, row 2: x"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("counter", [None, "No", "id"])
@pytest.mark.parametrize(("link", "form"), [("patient", "{}"), ("patient", "P{}"), ("study_id", "{}")])
def test_a_link_through_another_table_beats_numbers_that_match_files(join, order, counter, link, form):
    own = {counter: COUNTER} if counter else {}
    files = own | {"file": NAMES, link: [form.format(n) for n in OTHERWISE]}
    diagnoses = own | {link: [form.format(n) for n in OTHERWISE[::-1]], "label": labels(SHUFFLED[::-1])}
    assert join(*[files, diagnoses][::order])[0] == TRUTH


def test_an_id_that_is_both_a_link_and_a_file_is_refused(join):
    with pytest.raises(UserError, match=rf"id 1 may be the file 1\.png, or {NAMES[0]} as another table has it"):
        join({"id": COUNTER, "file": NAMES}, {"id": COUNTER, "label": labels(SHUFFLED)})
    assert join({"id": COUNTER[:30], "site": "a"}, {"id": SHUFFLED, "label": labels(SHUFFLED)})[0] == TRUTH


def test_an_id_column_that_no_table_has_is_refused_before_any_other_doubt(join):
    with pytest.raises(UserError, match=r"--data\.id_column fiel: no table has this column. Choose from id, patient"):
        join({"id": COUNTER, "patient": SHUFFLED}, id_column="fiel")
    found, _, notes = join({"No": COUNTER, "file": NAMES, "label": labels(SHUFFLED)}, id_column="old", strict=False)
    assert found == TRUTH and "--data.id_column old" in notes
