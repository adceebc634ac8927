"""`per`: the fields whose values put an event in a group, such as its machine or its community."""

from typing import cast

from streamnb.errors import ConfigError
from streamnb.model.features.base import Context
from streamnb.model.text import documents
from streamnb.model.text.categories import CategoryReader
from streamnb.model.text.documents import BETWEEN_FIELDS
from streamnb.schema.events import EventBatch


def check_per(per: list[str] | None, context: Context) -> None:
    if per and not context.weighted:
        raise ConfigError('per needs method = "weighted"')


class GroupReader:
    """Groups are compared as categories are. Events that lack the fields are a group too."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._readers = [CategoryReader(name) for name in names]

    def column(self, events: EventBatch) -> bytes:
        """Documents of one token each."""
        if self not in events.columns:
            events.columns[self] = self._read(events)
        return cast(bytes, events.columns[self])

    def by_row(self, events: EventBatch) -> list[bytes]:
        return self.column(events).split(documents.AFTER)[: len(events)]

    def _read(self, events: EventBatch) -> bytes:
        columns = [reader.read(events) for reader in self._readers]
        between = BETWEEN_FIELDS.encode()
        tokens = [between.join(values) or between for values in zip(*columns)]
        longest = documents.LONGEST_TOKEN
        return documents.join(
            [each if len(each) <= longest else documents.token_bytes(each.decode(errors="replace")) for each in tokens]
        )

    def values(self, token: str) -> dict[str, object]:
        """The fields of an event in the group."""
        return {name: value or None for name, value in zip(self.names, token.split(BETWEEN_FIELDS))}
