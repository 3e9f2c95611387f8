"""CSV files and workbooks, read as text."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from medkin.errors import UserError
from medkin.io.formats import GZIP, IMAGE_SUFFIXES
from medkin.spreadsheet import unescape

MAX_TABLE_BYTES = 256 * 2**20
MAX_CELLS = 30_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LISTS = (".txt", ".lst", ".list")  # These may be separated by spaces.
SEPARATORS = ",;\t|"
TOP_ROWS = 50  # The separator and the header are judged on these.
KNOWN_HEADERS = {"label", "split", "id", "filename"}

COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
LEADING_PATH = re.compile(rf'^[^"\n]+?({"|".join(map(re.escape, IMAGE_SUFFIXES))})(?= )', re.IGNORECASE | re.MULTILINE)

Rows = list[list[str]]


def normalise_header(header: str) -> str:
    """A header as it is compared: without letter case, spaces or word separators."""
    return re.sub(r"[\s_.\-]", "", header).casefold()


def header_words(header: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)]


@dataclass
class Table:
    """One CSV file or worksheet.

    Attributes:
        name: The file, and the sheet if there are several, for messages.
        columns: Each header's cells, without outer spaces. A blank cell is the empty string.
        rows: Each row's number, as a spreadsheet shows it.
        top: The header and any titles above it, by their numbers. A table with no header has none.
        implied: In a table with no header, the position of the `label` or `split`.
    """

    name: str
    path: Path
    headers: list[str]
    columns: list[tuple[str, ...]]
    rows: list[int]
    separator: str = ""
    top: dict[int, list[str]] = field(default_factory=dict)
    implied: dict[str, int] = field(default_factory=dict)

    def find(self, *names: str) -> int | None:
        """The position of the column with the first of `names` that the table has."""
        for name in names:
            wanted = normalise_header(name)
            found = [i for i, header in enumerate(self.headers) if header and normalise_header(header) == wanted]
            if len({self.columns[i] for i in found}) > 1:
                raise UserError(f"{self.name} has {len(found)} columns called {name}. Rename or delete all but one.")
            if found:
                return found[0]
            if wanted in self.implied:
                return self.implied[wanted]
        return None

    @cached_property
    def decimal_comma(self) -> bool:
        """Whether numbers are written as 1,5. On its own, 1,500 shows this only between semicolons."""
        numbers = (cell for column in self.columns for cell in column if "," in cell and COMMA_NUMBER.fullmatch(cell))
        return any(self.separator == ";" or not GROUPED.fullmatch(number) for number in numbers)


def read_tables(file: str) -> list[Table]:
    """The table in a CSV file, or one for each visible worksheet that has rows under a header."""
    path = Path(file).expanduser()
    separator = ""
    try:
        _check_size(file, path.stat().st_size)
        if path.suffix.lower() in WORKBOOKS:
            sheets = _read_workbook(file, path)
        else:
            rows, separator = _read_csv(file, path, _read_text(file, path))
            sheets = {"": rows}
    except OSError as error:
        raise UserError(f"Cannot read the table {file}: {error.strerror or error}. Check --data.table.") from error
    names = [file if len(sheets) == 1 else f"{file} (sheet {sheet})" for sheet in sheets]
    tables = [_table(name, path, rows, separator) for name, rows in zip(names, sheets.values(), strict=True)]
    if not any(tables):
        raise UserError(f"{file} has no rows under a header. Give it a header row, then one row a file or case.")
    return [table for table in tables if table]


def read_top(file: str) -> Table:
    """The first rows of a CSV file of any length."""
    path = Path(file).expanduser()
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        text = "".join(islice(lines, 20 * TOP_ROWS))
    text += '"' * (text.count('"') % 2)  # The last line may end inside a cell.
    if (table := _table(file, path, *_read_csv(file, path, text))) is None:
        raise UserError(f"{file} has no rows under a header. Give it a header row, then one row an item.")
    return table


def _check_size(name: str, size: int = 0, cells: int = 0) -> None:
    if size > MAX_TABLE_BYTES or cells > MAX_CELLS:
        limit = f"{MAX_TABLE_BYTES // 2**20} MiB" if size else f"{MAX_CELLS:,} cells"
        raise UserError(f"{name} is over the limit of {limit} for a table. Keep only the rows and columns in use.")


def _read_text(name: str, path: Path) -> str:
    content = path.read_bytes()
    try:
        if content.startswith(GZIP):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_TABLE_BYTES + 1)
            _check_size(name, len(content))
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name} is a damaged gzip file ({error}). Download or pack it again.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, or as a workbook named .xlsx.") from error


def _read_csv(name: str, path: Path, text: str) -> tuple[Rows, str]:
    if declared := re.match(r'"?sep=(.)"?[,;\t]*$', text[:200].partition("\n")[0], re.IGNORECASE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(SEPARATORS, key=lambda candidate: _regularity(text[:100_000], candidate))
        is_list = path.name.lower().removesuffix(".gz").endswith(LISTS)
        if is_list and _regularity(text[:100_000], " ")[0] > 2 * _regularity(text[:100_000], separator)[0]:
            separator = " "
    if separator == " " and len({len(line.split()) for line in text.splitlines()} - {0}) > 1:
        text = LEADING_PATH.sub(r'"\g<0>"', text)  # Some paths hold spaces.
    _check_size(name, cells=text.count(separator) + text.count("\n"))
    rows: Rows = []
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True):
            rows.append([(unescape(cell) if "'" in cell else cell).strip() for cell in row])
    except csv.Error as error:
        raise UserError(
            f"{name}, row {len(rows) + 1}, is not valid CSV ({error}). Check its quotation marks."
        ) from error
    return rows, separator


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the top rows this separator cuts into one number of cells, and that number."""
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    widths = Counter(len(row) for row in islice(filter(None, rows), TOP_ROWS) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _read_workbook(name: str, path: Path) -> dict[str, Rows]:
    sheets = {}
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(name, sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    sheets[about.name] = _read_sheet(name, book, about.name, path.suffix.lower() != ".ods")
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {name} as a workbook ({error}). Save it again as .xlsx or CSV UTF-8.") from error
    return sheets


def _read_sheet(name: str, book: CalamineWorkbook, title: str, merges: bool) -> Rows:
    sheet = book.get_sheet_by_name(title, load_merged_cells=merges)
    if not sheet.end:
        return []
    _check_size(name, cells=(sheet.end[0] + 1) * (sheet.end[1] + 1))
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A patient's cell merged down over their scans is stored in its first row alone.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        if left <= sheet.end[1]:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _text(cell: object) -> str:
    """A workbook stores every number as a float, and shows 1.0 as 1."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _table(name: str, path: Path, rows: Rows, separator: str) -> Table | None:
    numbers = [number for number, row in enumerate(rows, 1) if any(row)]
    start = _header_position([rows[number - 1] for number in numbers[:TOP_ROWS]])
    if len(numbers) < start + 2:
        return None
    top = {number: rows[number - 1] for number in numbers[: start + 1]}
    headers, numbers = rows[numbers[start] - 1], numbers[start + 1 :]
    width = len(headers)
    _check_size(name, cells=width * len(numbers))
    body = [rows[number - 1] for number in numbers]
    for number, row in zip(numbers, body, strict=True):
        if len(row) != width:
            if any(row[width:]):
                raise UserError(
                    f"{name}, row {number}, has {len(row)} cells under {width} headers. "
                    f"Name every column, and put quotation marks around any cell that holds {separator!r}."
                )
            row[:] = row[:width] + [""] * (width - len(row))
    return Table(name, path, headers, list(zip(*body, strict=True)), numbers, separator, top)


def _header_position(top: Rows) -> int:
    """The header is the first row that spans the columns in use, which a title does not.

    It may leave one column unnamed, as pandas and R do with their row names.
    """
    filled = [{i for i, cell in enumerate(row) if cell} for row in top]
    wide = [cells for cells in filled if len(cells) > 1]
    in_use = {i for i, count in Counter(i for cells in wide for i in cells).items() if 2 * count > len(wide)}
    has_known = [bool(KNOWN_HEADERS & set(map(normalise_header, row))) for row in top]
    known = (i for i, cells in enumerate(filled) if has_known[i] and len(in_use - cells) <= 1)
    first = min(in_use, default=0)
    spanning = (i for i, cells in enumerate(filled) if in_use - {first} <= cells)
    return next(known, next(spanning, 0))
