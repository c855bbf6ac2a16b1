"""The rows of a spreadsheet: an Excel workbook, or text with commas, semicolons or tabs."""

import csv
import io
import itertools
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

MAX_BYTES = 16 * 2**20
MAX_ROWS = 100_000
MAX_TITLE_ROWS = 20

Row = tuple[int, list[str]]  # its line, and its cells


def read_table(path: Path, encoding: str, known: Callable[[Sequence[str]], int]) -> list[Row]:
    """The header and the rows under it. The header is the row with most `known` headings.

    It may follow a title, and it shows what the delimiter is.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB for a roster")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path} is a {path.suffix} workbook; save it as .xlsx")
    if path.suffix.lower() == ".xlsx":
        rows = _workbook(path)
        top = rows[:MAX_TITLE_ROWS]
        rows = rows[max(range(len(top)), key=lambda n: known(top[n][1]), default=0) :]
    else:
        rows = _delimited(path, encoding, known)
    return [(line, [" ".join(cell.split()) for cell in cells]) for line, cells in rows]


def _delimited(path: Path, encoding: str, known: Callable[[Sequence[str]], int]) -> list[Row]:
    try:
        lines = io.StringIO(path.read_text(encoding=encoding)).readlines()
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding}") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Open it where it was made, and "
            "save it as .xlsx or as 'CSV UTF-8'. If you know its encoding, give it as --encoding"
        ) from None
    if not lines:
        return []
    start, delimiter = max(
        itertools.product(range(len(lines[:MAX_TITLE_ROWS])), ",;\t"),
        key=lambda at: (known(cells := lines[at[0]].split(at[1])), -at[0], len(cells)),
    )
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [(start + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from None


def _workbook(path: Path) -> list[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > 8 * MAX_BYTES:
                raise ValueError(f"it unpacks to more than {8 * MAX_BYTES // 2**20} MB")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {
            sheet.title: [
                [_shown(cell) for cell in row] for row in itertools.islice(sheet.rows, MAX_ROWS + 1)
            ]
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise ValueError(f"{path} cannot be read as an Excel workbook: {error}") from None
    filled = [title for title, rows in sheets.items() if any(map(any, rows))]
    if len(filled) > 1:
        raise ValueError(f"{path} has several sheets ({', '.join(filled)}); save the list alone")
    rows = sheets[filled[0]] if filled else []
    if any(map(any, rows[MAX_ROWS:])):
        raise ValueError(f"{path} is over the limit of {MAX_ROWS:,} rows for a roster")
    return list(enumerate(rows, start=1))


def _shown(cell: Any) -> str:
    """A cell as Excel shows it, where the format 0000 keeps an id's leading zeros."""
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    if cell.value is not None and cell.is_date and "h" not in cell.number_format.lower():
        return str(cell.value).removesuffix(" 00:00:00")  # a day, which is not its midnight
    return "" if cell.value is None else str(cell.value)
