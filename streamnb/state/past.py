"""The storage of `pipeline.past`, in the ledger's database. Only a config that keeps a past has the table."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator

import orjson
from crc32c import crc32c

from streamnb.pipeline.slots import Change

_SCHEMA = """
CREATE TABLE IF NOT EXISTS past (
    partition TEXT, part TEXT, slot INTEGER, checksum INTEGER, data BLOB, PRIMARY KEY (partition, part, slot)
)
"""


class SqlitePast:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def keep_only(self, parts: Collection[str]) -> list[Change]:
        execute = self._database.execute
        if not parts and not self._has_table():
            return []
        execute(_SCHEMA)
        others = f"part NOT IN ({', '.join('?' * len(parts))})"
        slots = execute(f"SELECT partition, part, slot FROM past WHERE {others}", list(parts)).fetchall()
        execute(f"DELETE FROM past WHERE {others}", list(parts))
        return [Change(partition, part, slot, None) for partition, part, slot in slots]

    def keep_only_partitions(self, partitions: Collection[str]) -> None:
        self._database.execute(_SCHEMA)
        query = "DELETE FROM past WHERE partition NOT IN (SELECT value FROM json_each(?))"
        self._database.execute(query, (orjson.dumps(list(partitions)).decode(),))

    def load(self, partition: str, part: str, slot: int | None = None) -> Iterator[tuple[int, bytes]]:
        query = "SELECT slot, checksum, data FROM past WHERE partition = ? AND part = ? AND slot BETWEEN ? AND ?"
        slots = (0, 2**62) if slot is None else (slot, slot)
        for number, checksum, data in self._database.execute(query, (partition, part, *slots)):
            yield number, _checked(checksum, data)

    def save(self, changes: Iterable[Change]) -> None:
        for *place, data in changes:
            if data is None:
                self._database.execute("DELETE FROM past WHERE partition = ? AND part = ? AND slot = ?", place)
            else:
                self._database.execute("REPLACE INTO past VALUES (?, ?, ?, ?, ?)", (*place, crc32c(data), data))

    def everything(self) -> Iterator[Change]:
        rows = self._database.execute("SELECT * FROM past") if self._has_table() else ()
        for partition, part, slot, checksum, data in rows:
            yield Change(partition, part, slot, _checked(checksum, data))

    def _has_table(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'past'").fetchone())


def _checked(checksum: int, data: bytes) -> bytes:
    if type(data) is not bytes or checksum != crc32c(data):
        raise sqlite3.DatabaseError("a page of the past does not match its checksum")
    return data
