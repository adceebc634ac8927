"""Parquet, as JSON events. A row's number, from 1, stands for its line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from streamnb.errors import InputError, shown
from streamnb.transports.files.blocks import BLOCK_BYTES, Snapshot
from streamnb.transports.files.chunk import CHUNK_ROWS, Chunk, FileRecord, Layout, in_chunks
from streamnb.transports.files.header import Names

_BATCH_BYTES = 2**22
_WORST_BATCH_BYTES = 2**26


class Parquet:
    def __init__(self, file: Snapshot, layout: Layout) -> None:
        self._file = file
        self._max_event_bytes = layout.max_event_bytes
        self.fraction_read = 0.0
        with _explaining_errors():
            self._stored_names: list[str] = self._open().schema_arrow.names
        self._names = Names(layout.names).columns(self._stored_names)

    def chunks(self) -> Iterator[Chunk]:
        return in_chunks(self._records(), self._max_event_bytes)

    def _open(self) -> pq.ParquetFile:
        """Read a page at a time, and not a whole column of a row group, which may be gigabytes."""
        return pq.ParquetFile(self._file.stored(), buffer_size=BLOCK_BYTES, pre_buffer=False)

    def _records(self) -> Iterator[FileRecord]:
        for number, cells in enumerate(self._rows(), 1):
            content = _json(dict(zip(self._stored_names, cells)))
            if self._names == self._stored_names:
                yield FileRecord(number, content, content)
            else:
                yield FileRecord(number, _json({name: cell for name, cell in zip(self._names, cells) if name}), content)

    def _rows(self) -> Iterator[tuple[object, ...]]:
        done = 0
        with _explaining_errors():
            file = self._open()
            for group in range(file.num_row_groups):
                size = _rows_at_once(file.metadata.row_group(group))
                for batch in file.iter_batches(size, [group], use_threads=False):
                    yield from zip(*map(_plain_values, batch.columns))
                    done += batch.num_rows
                    self.fraction_read = done / max(file.metadata.num_rows, 1)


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
    as_text = _retyped(stored, lambda leaf: pa.string() if _is_time(leaf) or leaf == pa.float32() else leaf)
    if as_text != stored:
        final = _retyped(stored, lambda leaf: pa.string() if _is_time(leaf) else _widened(leaf))
        column = column.cast(as_text).cast(final)
    values: list[object] = column.to_pylist(maps_as_pydicts="lossy" if pa.types.is_nested(stored) else None)
    return values


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind))


def _widened(kind: pa.DataType) -> pa.DataType:
    return pa.float64() if kind == pa.float32() else kind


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
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"the Parquet file cannot be read ({shown(str(error))}). It is damaged, or is still being written"
        ) from None
