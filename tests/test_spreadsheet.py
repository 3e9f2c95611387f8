import csv
import random

import numpy as np
import pandas as pd
import pytest

from medkin import spreadsheet
from medkin.errors import UserError
from medkin.spreadsheet import escape, unescape, write_table


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_become_text_and_numbers_stay(tmp_path):
    formulas, others = ["=1+1", "+a", "-1+2", "@SUM(A1)", "\tx", "\rx", " =1"], ["-1", "+2.5e3", "<b>", 'a,"b"\nü']
    write_table(pd.DataFrame({"=head": formulas + others, "score": -1.5}), tmp_path / "t.csv")
    header, *rows = cells(tmp_path / "t.csv")
    assert header == ["'=head", "score"]
    assert rows == [["'" + text, "-1.5"] for text in formulas] + [[text, "-1.5"] for text in others]


def test_a_semicolon_cannot_start_a_cell_where_it_is_the_separator(tmp_path):
    write_table(pd.DataFrame({"label": ["a;=1+1"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == 'label\n"a;=1+1"\n'


def test_unescape_undoes_escape():
    rng = random.Random(0)
    texts = ["".join(rng.choices("'=-+@1a. \t", k=rng.randrange(5))) for _ in range(5000)]
    assert [unescape(escape(text)) for text in texts] == texts


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_values_survive_exactly(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(spreadsheet, "CELLS_AT_ONCE", 40)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"single": rng.normal(size=50).astype("f4"), "double": rng.normal(size=50) * 1e-9})
    frame = frame.assign(rank=range(50), own=[True, False] * 25, label=["a", None] * 25)
    frame.loc[3, "double"] = np.nan
    path = tmp_path / f"t{suffix}"
    write_table(frame, path)
    read = (
        pd.read_csv(path, converters={"double": lambda text: float(text or "nan")})
        if suffix == ".csv"
        else pd.read_parquet(path)
    )
    pd.testing.assert_frame_equal(read.astype({"single": "f4"}), frame, check_exact=True)


def test_empty_tables_and_lone_blank_cells_keep_their_rows(tmp_path):
    write_table(pd.DataFrame({"a": [], "b": []}), tmp_path / "empty.csv")
    write_table(pd.DataFrame({"a": pd.Categorical([None, "=x"])}), tmp_path / "blank.csv")
    assert cells(tmp_path / "empty.csv") == [["a", "b"]]
    assert cells(tmp_path / "blank.csv") == [["a"], [""], ["'=x"]]


def test_other_suffixes_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"t\.xlsx.*\.csv or \.parquet"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())
