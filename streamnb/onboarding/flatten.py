"""A sample's documents as fields, each under the path by which a config would name it."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from streamnb.errors import EventError, InputError, counted, shown
from streamnb.onboarding.names import listed, may_be_an_id, short_name, words
from streamnb.onboarding.sample import Sample
from streamnb.schema.envelopes import Contents, recognise, unwrap
from streamnb.schema.event_settings import Envelope, Limits
from streamnb.schema.events import Document
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.values import as_text, trimmed
from streamnb.sections import did_you_mean

Fields = dict[str, list[object]]  # by path, a value for each record: None if it is null or empty, or ABSENT
_MOST_FIELDS = 2_000
_MOST_VALUES = 8_000_000
_DEEPEST = Limits().max_depth
_MOST_POSITIONS = 20
_TAG_WORDS = frozenset({"id", "name", "tag", "key", "alias", "n", "k"})
_INSIDES = ("payload.after.", "payload.", "after.", "data.")


class Records(NamedTuple):
    name: str
    fields: Fields
    updates: list[bool]  # for each record, whether it is a later version of a database's row
    envelope: Envelope | None
    warnings: list[str]

    def path(self, name: str) -> str | None:
        """The field that a user means by a name, which may be its short name, or start outside the envelope."""
        spellings = [name, *(name.removeprefix(inside) for inside in _INSIDES if self.envelope)]
        if exact := next((each for each in spellings if each in self.fields), None):
            return exact
        wanted = name.casefold()
        alike = [path for path in self.fields if wanted in (path.casefold(), short_name(path).casefold())]
        alike = alike or [path for path in self.fields if short_name(path).casefold().endswith(f".{wanted}")]
        return alike[0] if len(alike) == 1 else None

    def needed(self, name: str) -> str:
        if path := self.path(name):
            return path
        hint = did_you_mean(name, self.fields) or f"; it has {listed(self.fields, 12) or 'none'}"
        raise InputError(". ".join([f"{self.name} has no field {shown(name)}{hint}", *self.warnings]))


def read_records(sample: Sample, label: str | None) -> Records:
    """Out of their envelope, unless the `label` is on the envelope itself."""
    found: Counter[Envelope] = Counter() if sample.is_table else Counter(filter(None, map(_envelope, sample.documents)))
    records = _records(sample, max(found, key=found.__getitem__, default=None))
    if label and records.envelope and not records.path(label) and (wrapped := _records(sample, None)).path(label):
        wrapped.warnings.append(
            f"{shown(label)} is not in the event that the {records.envelope} envelope holds, so the envelope's own "
            "fields are drafted too. Remove those that are not about the event"
        )
        return wrapped
    return records


def _envelope(document: Document) -> Envelope | None:
    """Debezium's rows may have been flattened, and then bear its marks."""
    payload = document.get("payload")
    row = payload if isinstance(payload, dict) and recognise(document) == "connect" else document
    return "debezium" if "__op" in row or "__deleted" in row else recognise(document)


def _records(sample: Sample, envelope: Envelope | None) -> Records:
    documents: list[Document] = []
    updates = []
    errors = []
    for document in sample.documents:
        try:
            contents = unwrap(document, envelope, Unpacker(Limits())) if envelope else Contents(document)
        except EventError as error:
            errors.append(error)
            continue
        if contents.document is not None:
            documents.append(contents.document)
            updates.append(contents.is_update)
    warnings = [f"{counted(len(errors), 'record')} cannot be unwrapped: {errors[0]}"] if errors else []
    most = min(_MOST_FIELDS, _MOST_VALUES // max(len(documents), 1))
    fields = dict(islice(_members(list(documents), "", warnings), most + 1))
    if len(fields) > most:
        warnings.append(f"only the first {most:,} fields are drafted, up to {shown(fields.popitem()[0])}")
    if envelope == "debezium":
        fields = {path: values for path, values in fields.items() if not path.startswith("__")}
    if lost := [path for path, values in fields.items() if not _is_reachable(path, values, documents)]:
        warnings.append(f"no path can name {listed(lost)}, since a key on the way has a dot or a bracket in it")
        fields = {path: values for path, values in fields.items() if path not in lost}
    return Records(sample.name, fields, updates, envelope, warnings)


def _is_reachable(path: str, values: list[object], documents: list[Document]) -> bool:
    row = next((row for row, value in enumerate(values) if value is not ABSENT), None)
    return row is None or find(documents[row], path, Unpacker()) is not ABSENT


def _members(objects: list[object], prefix: str, warnings: list[str]) -> Iterator[tuple[str, list[object]]]:
    for key in dict.fromkeys(key for each in objects if isinstance(each, dict) for key in each):
        values = [each.get(key, ABSENT) if isinstance(each, dict) else ABSENT for each in objects]
        yield from _fields(prefix + key, values, warnings)


def _fields(path: str, values: list[object], warnings: list[str]) -> Iterator[tuple[str, list[object]]]:
    """An object with a fixed set of keys is a group of fields. One of counts under many keys is a single field."""
    values = [trimmed(value) or None if isinstance(value, str) else value for value in values]
    count = sum(value is not None and value is not ABSENT for value in values)
    may_nest = path.count(".") < _DEEPEST and not {str, dict, list}.isdisjoint(map(type, values))
    opened = [_opened(value) for value in values] if may_nest else []
    objects = [value for value in opened if isinstance(value, dict)]
    lists = [value for value in opened if isinstance(value, list)]
    if 2 * len(objects) > count and not (_are_counts(objects) and any(isinstance(value, dict) for value in values)):
        yield from _members(opened, f"{path}.", warnings)
    elif 2 * len(lists) > count and any(lists) and all(isinstance(item, dict) for each in lists for item in each):
        yield from _items(path, [value if isinstance(value, list) else [] for value in opened], warnings)
    else:
        yield path, values


def _opened(value: object) -> object:
    if isinstance(value, str) and value[0] in "[{":
        held = Unpacker().unpack(value, 0)
        return value if held is None else held
    return value


def _are_counts(objects: list[Document]) -> bool:
    keys = {key for each in objects for key in each}
    is_sparse = sum(map(len, objects)) < 0.5 * len(keys) * len(objects)
    return is_sparse and all(type(item) in (int, float) for each in objects for item in each.values())


def _items(path: str, lists: list[list[Document]], warnings: list[str]) -> Iterator[tuple[str, list[object]]]:
    """Lists of objects: by the field that tells their items apart, or else by position."""
    sizes = {len(each) for each in lists} - {0}
    if field := _tag_field(lists):
        tagged = [{_tag(item, field): item for item in reversed(each)} for each in lists]
        if any(len(by_tag) < len(each) for by_tag, each in zip(tagged, lists)):
            warnings.append(f"some lists in {shown(path)} have one {shown(field)} twice, and only the first is read")
        for tag in dict.fromkeys(_tag(item, field) for each in lists for item in each):
            prefix = f"{path}[{field}={tag}]."
            members = _members([by_tag.get(tag) for by_tag in tagged], prefix, warnings)
            # A gateway that reports only changes leaves a tag out, which is no sign of a default value.
            for name, values in members:
                if name != prefix + field:
                    yield name, [None if value is ABSENT else value for value in values]
        return
    positions = max(sizes) if len(sizes) == 1 and max(sizes) <= _MOST_POSITIONS else 1
    if max(sizes) > 1:
        read = "each is read by its position" if positions > 1 else "only the first is read"
        warnings.append(
            f"{shown(path)} holds up to {max(sizes):,} objects that no field tells apart, and {read}. If they are "
            "separate events, send each as a record of its own"
        )
    for position in range(positions):
        yield from _members([each[position] if each else None for each in lists], f"{path}.{position}.", warnings)


def _tag_field(lists: list[list[Document]]) -> str | None:
    """A field that every item has, and whose values recur from record to record."""
    items = [item for each in lists for item in each]
    filled = [each for each in lists if each]
    has_several = len(items) > len(filled)
    found = []
    for field in items[0]:
        tags = [_tag(item, field) for item in items]
        if None in tags or len(set(tags)) > max(len(tags) / 2, len(filled[0])) or any(c in field for c in ".=[]"):
            continue
        is_text = all(isinstance(item[field], str) for item in items)
        is_named = not _TAG_WORDS.isdisjoint(words(field)) or may_be_an_id(field)
        is_distinct = all(len({_tag(item, field) for item in each}) == len(each) for each in filled)
        is_a_pair = len(items[0]) <= 5 and any(key.lower() in ("v", "val", "value") for key in items[0])
        if (is_named and is_a_pair) or (has_several and is_distinct and (is_named or is_text)):
            found.append((not is_named, not is_text, field))
    return min(found, key=lambda each: each[:2])[2] if found else None


def _tag(item: Document, field: str) -> str | None:
    value = item.get(field)
    return as_text(value) if type(value) in (str, int) else None
