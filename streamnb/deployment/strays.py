"""Telling a stray record from a stream that this worker is not allowed, or not set up, to read.

A registry says "no such schema" (error 40403) of an id that is junk. Karapace says the same of a schema that the user
may not read, and so does the wrong registry. Pausing for junk would let one record stop a stream, and rejecting the
others would make dead letters of a whole topic. So records are strays only while their id has few of them, and only in
a topic that has readable records too.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from streamnb.codecs.framed.unframer import Wanted
from streamnb.records import Record, RegisteredSchema

_MOST_STRAYS = 10  # records, for each id
_IDS_KEPT = 10_000


class Strays:
    """The records that this process has rejected for want of a schema."""

    def __init__(self) -> None:
        self._places: dict[int, set[tuple[str, int, int]]] = {}  # by id; a set, since a record may be offered again
        self._sound_topics: set[str] = set()

    def note_sound(self, records: Sequence[Record]) -> None:
        """Take note of a batch that names no unknown schema."""
        self._sound_topics.update(map(attrgetter("topic"), records))

    def admit(
        self, wanted: Wanted, records: Sequence[Record], unreadable: set[int], kept: Iterable[RegisteredSchema]
    ) -> bool:
        """Say whether the records of an unknown schema are strays, and count them if so. `unreadable` are rows."""
        use = wanted.use
        is_sound = (
            use.topic in self._sound_topics
            or any(each.topic == use.topic and each.value and row not in unreadable for row, each in enumerate(records))
            or any(schema.subject == use.subject for schema in kept)
        )
        places = self._places.get(use.schema_id, set()) | {records[row][:3] for row in wanted.rows}
        if not is_sound or len(places) > _MOST_STRAYS:
            return False
        if len(self._places) >= _IDS_KEPT:
            self._places.clear()
        self._places[use.schema_id] = places
        return True
