"""A field whose whole value is one token."""

from streamnb.model.text import documents
from streamnb.schema.events import EventBatch
from streamnb.schema.values import as_text, folded

_SPELLINGS_KEPT = 4096


class CategoryReader:
    def __init__(self, name: str, case_sensitive: bool = False) -> None:
        self._name = name
        self._case_sensitive = case_sensitive
        self._tokens: dict[object, bytes] = {None: b""}  # for strings only: to a dict, 1 and True are one key

    def read(self, events: EventBatch) -> list[bytes]:
        """Each event's token, which is empty if the value is missing."""
        return events.look_up(self._name, self._tokens) or [
            token or b"" for token in events.parse(self._name, self._token)
        ]

    def _token(self, value: object) -> bytes | None:
        if type(value) is str and value in self._tokens:
            return self._tokens[value]
        text = as_text(value)
        if text is None:
            return None
        token = documents.token_bytes(text if self._case_sensitive else folded(text))
        if type(value) is str and len(self._tokens) < _SPELLINGS_KEPT and len(value) <= documents.LONGEST_TOKEN:
            self._tokens[value] = token
        return token
