"""Reading what a client asks for: a list's filters, and the body of a request to label."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from streamnb.errors import EventError, shown
from streamnb.pipeline.cases.clerk import LONGEST_NAME
from streamnb.pipeline.cases.terms import fact
from streamnb.schema.times import milliseconds
from streamnb.schema.values import as_text, folded, label_text
from streamnb.state.case_lists import Filter
from streamnb.state.casebook import MOST_AT_ONCE

_MOST_TERMS = 20
Name = Annotated[str, Meta(max_length=LONGEST_NAME)]
Body = TypeVar("Body", bound=Struct)


class Filters(Struct, forbid_unknown_fields=True):
    """A list's parameters."""

    since: str | float | None = None
    until: str | float | None = None
    q: str | None = None
    labeled: bool | None = None
    label: str | None = None
    where: list[str] = []
    episode: str | int | None = None
    fold: str | None = None

    def read(self, is_review: bool = False) -> Filter:
        """The review queue is of the events that lack a label, unless it is asked for others."""
        words = folded(self.q or "").split()
        if len(words) > _MOST_TERMS:
            raise EventError("bad_parameter", f"q may have at most {_MOST_TERMS} words")
        if self.fold is not None and not (self.fold.isascii() and self.fold.isdigit() and len(self.fold) < 19):
            raise EventError("bad_parameter", f"{shown(self.fold)} is not the id of a fold")
        labeled = False if is_review and self.labeled is None and self.label is None else self.labeled
        facts = [fact(*each) for each in conditions(self.where)]
        fold = None if self.fold is None else int(self.fold)
        since, until = _moment("since", self.since), _moment("until", self.until)
        return Filter(since, until, words, facts, labeled, self.label, as_text(self.episode), fold)


class Labels(Struct, forbid_unknown_fields=True):
    label: str | int | bool | None
    by: Name | None = None
    keys: Annotated[list[str], Meta(min_length=1, max_length=MOST_AT_ONCE)] | None = None
    seen: dict[str, str | None] = {}
    episode: str | int | None = None
    fold: str | None = None
    key: str | None = None
    where: Annotated[list[str], Meta(min_length=1)] | None = None
    listing: Literal["alerts", "review"] | None = msgspec.field(default=None, name="list")
    filter: Filters = msgspec.field(default_factory=Filters)
    overwrite: bool = False
    dry_run: bool = False
    confirm: str | None = None

    def __post_init__(self) -> None:
        if [self.keys, self.episode, self.fold, self.where, self.listing].count(None) != 4:
            raise ValueError("give exactly one of keys, episode, fold, where and list")
        if (self.fold is None) != (self.key is None):
            raise ValueError("fold and key go together")
        if self.listing is None and self.filter != Filters():
            raise ValueError("filter needs list")
        if self.label is not None and label_text(self.label) is None:
            raise ValueError("label is empty; to take one back, send null")

    @property
    def text(self) -> str | None:
        """The label's."""
        return label_text(self.label)


class Undo(Struct, forbid_unknown_fields=True):
    by: Name | None = None


class SignIn(Struct, forbid_unknown_fields=True):
    token: str


def read_body(body: bytes, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise EventError("bad_parameter", str(error)[:300]) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise EventError("bad_json", f"the body is not JSON: {error}") from None


def conditions(where: Sequence[str]) -> list[tuple[str, str]]:
    """Return the field and the value of each."""
    if len(where) > _MOST_TERMS:
        raise EventError("bad_parameter", f"where may be given at most {_MOST_TERMS} times")
    found = []
    for each in where:
        field, _, value = each.partition("=")
        if not (field and as_text(value)):
            raise EventError("bad_parameter", f"where must be FIELD=VALUE, not {shown(each)}")
        found.append((field, value))
    return found


def _moment(name: str, given: str | float | None) -> int | None:
    try:
        return milliseconds(given)
    except EventError as error:
        hint = " (in a URL, write + as %2B)" if " " in str(given) else ""
        raise EventError("bad_parameter", f"{name}: {error.message}{hint}") from None
