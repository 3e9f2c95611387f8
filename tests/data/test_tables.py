import openpyxl
import pytest

from medkin.data.tables import table as tables
from medkin.data.tables.table import read_tables
from medkin.errors import UserError

CLEAN = "image,finding,site\n007,NA,Zürich\n7,None,\n8,a b,Oslo\n"
COLUMNS = {"image": ("007", "7", "8"), "finding": ("NA", "None", "a b"), "site": ("Zürich", "", "Oslo")}
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Study 12, chest; final\n\n" + CLEAN,
    "padded title": "Study 12,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short rows": CLEAN.replace("None,", "None"),
    "row names": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


def named_columns(table):
    return {header: cells for header, cells in zip(table.headers, table.columns, strict=True) if header}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_as_the_same_text(tmp_path, way):
    (tmp_path / "t.csv").write_bytes(SAVED[way].encode())
    (table,) = read_tables(str(tmp_path / "t.csv"))
    assert named_columns(table) == COLUMNS


def test_a_workbook_reads_as_it_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], [None, "Title"], [None, "id", "label", "age"], [None, "007", 1.0, 60.5], [None, 7, "NA", None]):
        book.active.append(row)
    book.create_sheet("empty")
    hidden = book.create_sheet("old")
    hidden.append(["id"])
    hidden.append(["9"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    (table,) = read_tables(str(tmp_path / "t.xlsx"))
    assert named_columns(table) == {"id": ("007", "7"), "label": ("1", "NA"), "age": ("60.5", "")}
    assert table.rows == [4, 5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN.encode("cp1252"), "not UTF-8.*CSV UTF-8"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8.*CSV UTF-8"),
        ("t.csv", b"", "no rows"),
        ("t.csv", b"id,label\n", "no rows"),
        ("t.csv", b'id,label\na,"x\nb,y\n', "row 2.*quotation"),
        ("t.csv", b"id,label\na,x\nb,y,z\nc,x\n", "row 3, has 3 cells under 2"),
        ("t.csv", b'id,label\na,"' + b"x" * 200_000, "row 2"),
        ("t.xlsx", CLEAN.encode(), "as a workbook"),
        ("t.csv", None, "No such file"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused_by_name(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_tables(str(tmp_path / name))


@pytest.mark.parametrize(("limit", "value"), [("MAX_TABLE_BYTES", 20), ("MAX_CELLS", 5)])
def test_tables_over_the_limit_are_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(tables, limit, value)
    (tmp_path / "t.csv").write_bytes(CLEAN.encode())
    with pytest.raises(UserError, match="over the limit"):
        read_tables(str(tmp_path / "t.csv"))


def test_a_repeated_header_is_refused_only_when_used(tmp_path):
    (tmp_path / "t.csv").write_text("ID,label,Label\na,x,y\n")
    (table,) = read_tables(str(tmp_path / "t.csv"))
    assert table.find("id") == 0
    with pytest.raises(UserError, match="2 columns called label"):
        table.find("label")


def test_a_cell_merged_down_fills_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], ["patient", "file"], ["p1", "a"], [None, "b"], [None, "c"]):
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4", "F2:F90"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    (table,) = read_tables(str(tmp_path / "t.xlsx"))
    assert named_columns(table) == {"patient": ("p1", "p1", ""), "file": ("a", "b", "c")}
