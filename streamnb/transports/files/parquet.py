"""Parquet, as JSON events. A row's number, from 1, stands for its line."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import orjson
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from streamnb.errors import InputError, shown
from streamnb.transports.files.blocks import BLOCK_BYTES, Snapshot
from streamnb.transports.files.chunk import CHUNK_ROWS, Chunk, FileRecord, Layout, in_chunks
from streamnb.transports.files.header import Names

_BATCH_BYTES = 2**22
_WORST_BATCH_BYTES = 2**26
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class _Part(NamedTuple):
    """One file of a data set."""

    source: Snapshot | Path
    name: str = ""  # within its directory
    keys: Mapping[str, object] = {}  # the columns that its folders stand for, as in `shift=late/`

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        """Read a page at a time, and not a whole column of a row group, which may be gigabytes."""
        with (
            _explaining_errors(self.name),
            self.source.open("rb") if isinstance(self.source, Path) else self.source.stored() as file,
        ):
            yield pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)


class Parquet:
    """A file, or a directory of them. Each is read by its own columns, since a data set may gain some over time."""

    def __init__(self, source: Snapshot | Path, layout: Layout) -> None:
        self._parts = _parts(source) if isinstance(source, Path) else [_Part(source)]
        self._max_event_bytes = layout.max_event_bytes
        self._names = Names(layout.names)
        self._rows = 0
        self.fraction_read = 0.0
        for part in self._parts:  # so that a damaged one is refused before anything is learned
            with part.opened() as file:
                self._names.columns(file.schema_arrow.names)
                self._rows += file.metadata.num_rows

    def chunks(self) -> Iterator[Chunk]:
        return in_chunks(self._records(), self._max_event_bytes)

    def _records(self) -> Iterator[FileRecord]:
        number = 0
        for part in self._parts:
            with part.opened() as file:
                own = file.schema_arrow.names
                keys = {name: value for name, value in part.keys.items() if name not in own}
                stored_names = [*own, *keys]
                names = self._names.columns(stored_names)
                for row in _rows(file):
                    number += 1
                    self.fraction_read = number / max(self._rows, 1)
                    cells = *row, *keys.values()
                    value = content = _json(dict(zip(stored_names, cells)))
                    if names != stored_names:
                        value = _json({name: cell for name, cell in zip(names, cells) if name})
                    yield FileRecord(number, value, content)


def _parts(directory: Path) -> list[_Part]:
    """List a data set's files in order of name, 9 before 10. pyarrow passes over names that begin with _ or a dot."""
    for log, kind in _TABLE_LOGS.items():
        if (directory / log).exists():
            raise InputError(f"this is a {kind} table, whose files also hold its deleted rows. Export it as Parquet")
    with _explaining_errors():
        # With a schema, no file is opened yet.
        paths = map(Path, ds.dataset(directory.resolve(), pa.schema([]), format="parquet").files)
    parts = []
    for path in paths:
        relative = path.relative_to(directory.resolve())
        folders = [unquote(name).partition("=") for name in relative.parts[:-1] if "=" in name]
        parts.append(_Part(path, str(relative), {key: None if text == _NULL_KEY else text for key, _, text in folders}))
    if not parts:
        raise InputError("the directory has no Parquet files")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.name))


def _rows(file: pq.ParquetFile) -> Iterator[tuple[object, ...]]:
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(_rows_at_once(file.metadata.row_group(group)), [group], use_threads=False):
            yield from zip(*map(_plain_values, batch.columns))


def _rows_at_once(group: pq.RowGroupMetaData) -> int:
    """A text that is stored once, in a column's dictionary, may stand in every row and be nearly as long as that."""
    dictionaries = 1.0
    for column in map(group.column, range(group.num_columns)):
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            stored = column.data_page_offset - column.dictionary_page_offset
            dictionaries += stored * column.total_uncompressed_size / max(column.total_compressed_size, 1)
    usual = _BATCH_BYTES * group.num_rows / max(group.total_byte_size, 1)
    return max(int(min(CHUNK_ROWS, usual, _WORST_BATCH_BYTES / dictionaries)), 1)


def _plain_values(column: pa.Array) -> list[object]:
    """Times become text, since Python's own stop at microseconds.

    A 32-bit float goes through text too, which makes it the 176.9 that was written and not 176.89999389648438.
    """
    stored = column.type
    as_text = _retyped(stored, _as_text)
    if as_text != stored:
        final = _retyped(stored, lambda leaf: pa.float64() if leaf == pa.float32() else _as_text(leaf))
        column = column.cast(as_text).cast(final)
    values: list[object] = column.to_pylist(maps_as_pydicts="lossy" if pa.types.is_nested(stored) else None)
    return values


def _as_text(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_temporal(kind) or kind == pa.float32() else kind


def _retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type in which each innermost type is changed."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_retyped(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _retyped(kind.item_type, change))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        listed = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return listed(_retyped(kind.value_type, change))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_retyped(kind.value_type, change), kind.list_size)
    return change(kind)


def _json(row: dict[str, object]) -> bytes:
    return orjson.dumps(row, default=_as_json_value, option=orjson.OPT_NON_STR_KEYS)


def _as_json_value(value: object) -> object:
    if isinstance(value, Decimal):
        if value != value.to_integral_value():
            return float(value)
        return int(value) if abs(value) < 2**63 else str(int(value))  # a long id keeps its digits
    if isinstance(value, bytes):  # some writers do not mark their text as such
        return value.decode(errors="backslashreplace")
    return str(value)


@contextmanager
def _explaining_errors(part: str = "") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if part:
            raise InputError(
                f"a directory is read as Parquet, and its file {part!r} cannot be ({shown(str(error))}). It is of "
                "another kind, is damaged, or is still being written"
            ) from None
        raise InputError(
            f"the Parquet file cannot be read ({shown(str(error))}). It is damaged, or is still being written"
        ) from None
