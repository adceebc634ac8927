"""An Excel workbook's values and merged ranges, through openpyxl.

openpyxl holds most of a workbook in memory, chiefly the texts that cells share, and one row at a time. A workbook is a
zip file, which can unpack to a thousand times its size, so both are measured first.
"""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from xml.parsers import expat

from openpyxl import Workbook as Book
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from streamnb.errors import InputError, shown
from streamnb.transports.files.blocks import BLOCK_BYTES, Snapshot
from streamnb.transports.files.decimals import Exact
from streamnb.transports.files.merges import Merge

MAX_HELD_BYTES = 2**27
MAX_ROW_BYTES = 2**24
MAX_ROWS = 2**20  # as in Excel


class _Reader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Keep the shared texts as stored. openpyxl undoes one escape, and a literal `_x000D_` then looks like one."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


def open_book(file: Snapshot, with_formulas: bool = False) -> Book:
    """Open a workbook for streaming. A formula gives its saved result, unless its own text is asked for."""
    with _explaining_errors():
        _check_sizes(file.stored())
        reader = _Reader(file.stored(), read_only=True, data_only=not with_formulas, keep_links=False)
        reader.read()
    return reader.wb


def values(book: Book, title: str) -> Iterator[tuple[object, ...]]:
    sheet = book[title]
    sheet.reset_dimensions()  # some programs state too small a size, which would cut it
    rows = sheet.iter_rows(values_only=True)
    while True:
        with _explaining_errors():
            row = next(rows, None)
        if row is None:
            return
        yield row


def merges(book: Book, title: str) -> list[Merge]:
    """Return a sheet's merged ranges. They follow its last row, and openpyxl leaves them out when it streams."""
    found = []

    def see(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            left, top, right, bottom = range_boundaries(attributes["ref"])
            found.append(Merge(top or 1, (left or 1) - 1, bottom or MAX_ROWS, (right or 1) - 1))

    parser = expat.ParserCreate()
    parser.StartElementHandler = see
    with _explaining_errors(), book[title]._get_source() as xml:
        parser.ParseFile(xml)
    return found


def unescaped(cell: str) -> str:
    r"""Decode the escapes with which a workbook holds what XML cannot. Each is a UTF-16 code unit.

    >>> unescaped("one_x000D_\ntwo _x005F_x000D_ _xD83D__xDE00__x000D_")
    'one\r\ntwo _x000D_ 😀'
    """
    if "_x" not in cell:
        return cell
    return str(unescape(cell)).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def text(value: object) -> str:
    """A cell as Excel would write it in a CSV file, but with every digit, and times in ISO form."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return Exact(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def _check_sizes(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if not any(member.filename.endswith("workbook.xml") for member in members):
            raise InputError(
                "this is a zip archive, but no .xlsx workbook. Unpack it, or if it is another kind of spreadsheet "
                "(.ods, .xlsb, .numbers), save it as .xlsx"
            )
        sheets = {
            member for member in members if "/worksheets/" in member.filename and "/_rels/" not in member.filename
        }
        held = [member for member in members if member not in sheets and member.filename.endswith((".xml", ".rels"))]
        if sum(member.file_size for member in held if "/pivotCache/" not in member.filename) > MAX_HELD_BYTES:
            raise InputError(f"the workbook's texts and styles take over {MAX_HELD_BYTES >> 20} MiB. Save it as CSV")
        for member in sheets:
            if member.file_size > MAX_ROW_BYTES:
                with archive.open(member) as xml:
                    _check_rows(xml)


def _check_rows(xml: IO[bytes]) -> None:
    since_last_row = 0
    while block := xml.read(BLOCK_BYTES):
        since_last_row = 0 if b"row>" in block or b"<row " in block else since_last_row + len(block)
        if since_last_row > MAX_ROW_BYTES:
            raise InputError(f"a row of the workbook takes over {MAX_ROW_BYTES >> 20} MiB. Save it as CSV")


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """openpyxl has no error of its own for a damaged file, and warns of styles and such that do not matter here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"the workbook cannot be read ({shown(str(error))}). It is damaged, or is still being written"
        ) from None
