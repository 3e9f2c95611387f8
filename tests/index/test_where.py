"""Conditions on an index's columns."""

import numpy as np
import pandas as pd
import pytest

from medkin import UserError
from medkin.data.tables.dates import read_dates

TABLE = {
    "sex": ["F", "m", "f", None, "M", "F"],
    "age": [61, 60, None, 75, 9, 100],
    "days in hospital": [1.5, 2, 3, 4, 5, 6],
    "site": ["St. Mary's", "A, B", "A", "B", "x > y", "NA"],
    "label": ["Edema|Mass", "Mass", "Edema", "(none)", None, "Mass"],
    "stage": ["1", "2", ">3", "10", "3", None],
    "seen": ["31/01/2020", "01/02/2020", "02/01/2020", None, "15/12/2019", "01/02/2020 10:30"],
    "dicom": [20200131, 20200201, 20200102, None, 20191215, 20200201],
    "score": [6, 5, 4, 3, 2, 1],
    "code": ["007", "7", "070", "7", "1", "2"],
}


@pytest.fixture
def index(imported):
    return imported(np.eye(6) + 1, TABLE)


CASES = {
    "sex = F": [0, 2, 5],
    "SEX==f": [0, 2, 5],
    "sex != F": [1, 4],
    "sex is missing": [3],
    "age > 60": [0, 3, 5],
    "age>=60": [0, 1, 3, 5],
    "age ≤ 60,0": [1, 4],
    "age != 60": [0, 3, 4, 5],
    "age in 9, 100": [4, 5],
    "age is not missing": [0, 1, 3, 4, 5],
    "days in hospital < 2": [0],
    "days_in_hospital in [2, 3]": [1, 2],
    "site = St. Mary's": [0],
    "site = 'St. Mary''s'": [0],
    'site in "A, B", b': [1, 3],
    "site not in A, B": [0, 1, 4],
    '"site" = "x > y"': [4],
    "site = NA": [5],
    "site contains MARY": [0],
    "site contains .": [0],
    "label = edema": [0, 2],
    "label != Edema": [1, 3, 5],
    "label = Edema|Mass": [0],
    "stage > 2": [3, 4],
    "seen > 2020-01-31": [1, 5],
    "seen <= 20200102": [2, 4],
    "seen = 1 Feb 2020": [1, 5],
    "dicom > 2020-01-31": [1, 5],
    "score > 4": [0, 1],
    "code = 007": [0],
    "id in v1, v3": [1, 3],
    "sex = X": [],
}


def test_each_form_selects_the_rows_worked_out_by_hand(index):
    assert {text: np.flatnonzero(index.matching(text).mask).tolist() for text in CASES} == CASES
    assert np.flatnonzero(index.matching(["sex = F", "age > 60"]).mask).tolist() == [0, 5]


def test_what_a_condition_cannot_read_or_find_is_said(index):
    assert "'>3'" not in str(index.matching("stage = 2").notes)
    assert ">3" in index.matching("stage > 2").notes[0]
    assert "No item has sex female. It has F, m" in index.matching("sex != female").notes[0]


def test_anything_else_is_refused_and_never_run(index, tmp_path):
    marker = tmp_path / "ran"
    refused = {
        f"__import__('pathlib').Path('{marker}').touch() == 1": "no column",
        f"age > __import__('pathlib').Path('{marker}').touch()": "holds numbers",
        "agee > 3": "Did you mean age",
        "age": "no condition",
        "age >": "needs values",
        "age => 3": "not one plain",
        "sex = F and age > 60": "not one plain",
        "sex = F, age > 60": "not one plain",
        "sex = F or M": "not one plain",
        "sex > F": "compares numbers",
        "seen > 2020": "compares numbers",
        "seen > 01/02/2020": "day or the month",
        "pixels = 1": "no column",
    }
    for text, words in refused.items():
        with pytest.raises(UserError, match=words):
            index.matching(text)
    assert not marker.exists()


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%S"]
)
def test_every_spelling_of_a_column_of_dates_gives_the_same_days(form):
    days = pd.date_range("1999-12-25", periods=30, freq="37D")
    assert read_dates(days.strftime(form), "x").tolist() == [day.toordinal() for day in days]


@pytest.mark.parametrize("seed", range(3))
def test_a_filter_comes_before_the_top_k(seed, imported, small_parts):
    random = np.random.default_rng(seed)
    vectors, queries = random.normal(size=(200, 6)).astype("f4"), random.normal(size=(4, 6))
    table = pd.DataFrame({"age": random.integers(90, size=200), "sex": random.choice(["F", "M"], 200)})
    hits = imported(vectors, table).search_vectors(queries, 7, where=["age > 70", "sex = F"])
    allowed = table.query("age > 70 and sex == 'F'").index.to_numpy()
    cosines = queries @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))[allowed].T
    assert hits["row"].tolist() == allowed[np.argsort(-cosines)[:, :7]].ravel().tolist()
    assert hits["age"].tolist() == table["age"][hits["row"]].tolist()
