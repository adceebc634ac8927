"""A sample's events, each with its label, wherever that came: on the event, in a later record, or in a second file."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streamnb.errors import EventError, InputError, shown
from streamnb.model.classes import Classes
from streamnb.onboarding import names
from streamnb.onboarding.columns import IDENTIFIER, Column, classify
from streamnb.onboarding.flatten import Fields, Records, read_records
from streamnb.onboarding.sample import Sample
from streamnb.onboarding.verdicts import Verdicts, find_verdicts
from streamnb.schema.event_settings import RETRACT, Envelope, Limits
from streamnb.schema.paths import ABSENT
from streamnb.schema.values import as_text, label_text
from streamnb.transports.files.damage import RoundedIds

_MOST_JOIN_FIELDS = 20
_MOST_EDITED = 0.01  # of a sample's rows. If more share an id and differ, it names something else


class Labeled(NamedTuple):
    columns: list[Column]  # all but the label's
    labels: list[str | None]
    label_field: str
    id_fields: list[str]  # the events' own, and then the labels' if that is another
    envelope: Envelope | None
    needs_feedback: bool
    has_ids: bool  # that are good enough for feedback
    warnings: list[str]
    verdicts: Verdicts | None  # if the labels came in that way


class _Join(NamedTuple):
    """The fields by which labels name their events."""

    in_events: str
    in_labels: str


def labeled_events(sample: Sample, label: str, identifier: str | None, label_file: Sample | None) -> Labeled:
    records = read_records(sample, None if label_file else label)
    apart = read_records(label_file, label) if label_file else None
    label = (apart or records).needed(label)
    identifier = given_id = records.needed(identifier) if identifier else None
    warnings = [*sample.warnings, *records.warnings, *(label_file.warnings if label_file else ())]
    is_debezium = records.envelope == "debezium"

    def classified(fields: Fields) -> list[Column]:
        is_from_a_database = is_debezium or records.envelope == "connect"
        return [classify(path, fields[path], is_from_a_database) for path in fields if path not in (label, RETRACT)]

    events, verdicts = _split(records, label)
    columns = classified(events)
    join = _find_join(columns, apart.fields if apart else verdicts, label, identifier)
    wide = find_verdicts(columns, apart.fields if apart else verdicts, label)
    if join and not (wide and join.in_labels in (wide.span or ())):  # a span's end may be spelled as a period's id is
        wide = None
    join = None if wide else join
    if verdicts and not (join or wide or is_debezium):  # those were events after all
        events, verdicts = records.fields, {}
        columns = classified(events)
    identifier = join.in_events if join else identifier or _choose_id(columns, warnings)
    if is_debezium and any(records.updates):
        verdicts = records.fields
        events = _versions_to_predict(records.fields, identifier, label) if identifier else records.fields
        columns = classified(events)
        join = join or (_Join(identifier, identifier) if identifier and not apart else None)
    verdicts = apart.fields if apart else verdicts
    labels = events.get(label, [None] * _count(events))
    if join:
        given = {key: each for key, each in zip(_keys(verdicts[join.in_labels]), verdicts[label]) if key and _has(each)}
        labels = [given.get(key or "", own) for key, own in zip(_keys(events[join.in_events]), labels)]
    elif wide:
        labels = [own if _has(own) else each for own, each in zip(labels, wide.labels)]
    elif label_file:
        labels = _by_position(sample, label_file, _count(events), verdicts[label], warnings)
    if identifier:
        warnings += _id_warnings(identifier, events[identifier])
    elif is_debezium:
        warnings.append("no field looks like the rows' key. On Kafka the record's key serves; in a file, give --id")
    classes = _classes(label, labels)
    warnings += _one_class_warnings(classes, is_left_out=any(each is ABSENT for each in labels) and not verdicts)
    id_fields = list(dict.fromkeys(join or filter(None, [identifier])))
    needs_feedback = is_debezium or bool(join and not apart)
    has_ids = records.envelope == "cloudevents"
    if identifier:
        is_sure = bool(given_id or join) or names.may_be_an_id(identifier)  # or it may be a reading
        has_ids = is_sure and _names_each_event(events[identifier], columns)
    return Labeled(columns, classes, label, id_fields, records.envelope, needs_feedback, has_ids, warnings, wide)


def _names_each_event(ids: list[object], columns: list[Column]) -> bool:
    """Feedback rejects an event with no id, and takes two that share one as the same. A repeated row does no harm."""
    keys = _keys(ids)
    if not all(keys):
        return False
    sizes = Counter(keys)
    shared = [row for row, key in enumerate(keys) if sizes[key] > 1]
    versions = {(keys[row], repr([each.values[row] for each in columns if each.type])) for row in shared}
    return len(versions) - len({key for key, _ in versions}) <= _MOST_EDITED * len(keys)


def _split(records: Records, label: str) -> tuple[Fields, Fields]:
    """The events, and the records that may only bring a label: updates, or those that lack the events' fields."""
    fields = records.fields
    is_late = records.updates
    if label in fields and not any(is_late):
        unlabeled = [row for row, value in enumerate(fields[label]) if not _has(value)]
        usual = [each for each in fields.values() if 2 * sum(_has(each[row]) for row in unlabeled) > len(unlabeled)]
        most = min((len(usual) + 1) // 2, len(usual) - 1)  # an id, and perhaps a time
        is_late = [
            _has(value) and sum(_has(each[row]) for each in usual) <= most for row, value in enumerate(fields[label])
        ]
    if all(is_late) or not any(is_late):
        return fields, {}
    events = [row for row, late in enumerate(is_late) if not late]
    return _rows(fields, events), _rows(fields, [row for row, late in enumerate(is_late) if late])


def _versions_to_predict(fields: Fields, identifier: str, label: str) -> Fields:
    """Of each row of a database, the last version before its label, or else the first."""
    chosen: dict[str | None, int] = {}
    for row, key in enumerate(_keys(fields[identifier])):
        if key not in chosen or label not in fields or not _has(fields[label][row]):
            chosen[key] = row
    return _rows(fields, list(chosen.values()))


def _rows(fields: Fields, rows: list[int]) -> Fields:
    return {path: [values[row] for row in rows] for path, values in fields.items()}


def _count(fields: Fields) -> int:
    return len(next(iter(fields.values()), []))


def _find_join(columns: list[Column], verdicts: Fields, label: str, identifier: str | None) -> _Join | None:
    """By their values, since the two sides may name the field differently."""
    if label not in verdicts:
        return None
    candidates = [column for column in columns if column.name == identifier] or [
        column for column in columns if column.left_out or column.type == "categorical" or column.name in verdicts
    ]
    candidates.sort(key=lambda column: (column.left_out != IDENTIFIER, not names.may_be_an_id(column.name)))
    theirs = {
        path: keys for path, values in verdicts.items() if path != label and (keys := _distinct_keys(values, 0.3))
    }
    found = []
    for column in candidates[:_MOST_JOIN_FIELDS]:
        own = _distinct_keys(column.values, 0 if identifier else 0.9)
        for path, keys in theirs.items():
            is_namesake = path.casefold() == column.name.casefold()
            is_id = column.left_out == IDENTIFIER or column.name == identifier or names.may_be_an_id(column.name)
            shared = len(own & keys)
            if shared and (is_namesake or is_id) and ((is_namesake and is_id) or 2 * shared > min(len(own), len(keys))):
                found.append((not is_id, not is_namesake, _Join(column.name, path)))
    return min(found, key=lambda each: each[:2])[2] if found else None


def _keys(values: Sequence[object]) -> list[str | None]:
    return [as_text(value) if isinstance(value, str | int | float) else None for value in values]


def _distinct_keys(values: Sequence[object], least_share: float) -> set[str]:
    """None at all, if they repeat too much to be ids, or have fractions."""
    keys = list(filter(None, _keys(values)))
    are_readings = any(isinstance(value, float) and value % 1 for value in values)
    return set() if are_readings or len(set(keys)) < least_share * len(keys) else set(keys)


def _by_position(
    sample: Sample, label_file: Sample, count: int, given: list[object], warnings: list[str]
) -> list[object]:
    if sample.whole and label_file.whole and len(given) != count:
        raise InputError(
            f"no field of {label_file.name} holds ids of {sample.name}, and they cannot be paired row by row: they "
            f"have {len(given):,} and {count:,} rows"
        )
    warnings.append(f"no field of {label_file.name} holds ids of {sample.name}, so they are paired row by row")
    return [*given, *[None] * count][:count]


def _choose_id(columns: list[Column], warnings: list[str]) -> str | None:
    if any(column.name == "id" for column in columns):
        return "id"
    found = [column.name for column in columns if column.left_out == IDENTIFIER and None not in column.values]
    found = [name for name in found if names.may_be_an_id(name)] or found
    if len(found) > 1:
        found.sort(key=lambda name: not name.count(".") and "message" in names.words(name))  # the transport's own
        warnings.append(f"the id could be {' or '.join(map(shown, found[:5]))}; taking the first. Choose with --id")
    return found[0] if found else None


def _id_warnings(name: str, values: list[object]) -> list[str]:
    ids = RoundedIds(name)
    for value in values:
        ids.see(str(value))
    if rounded := ids.warning():
        return [rounded]
    keys = list(filter(None, _keys(values)))
    if len(set(keys)) < 0.8 * len(keys):
        return [
            f"the id {shown(name)} repeats: {len(keys):,} rows have {len(set(keys)):,} different ones. Under "
            "[feedback], rows that share an id are one event"
        ]
    return []


def _classes(field: str, values: list[object]) -> list[str | None]:
    classes = Classes()
    try:
        texts = [None if value is ABSENT else label_text(value) for value in values]
    except EventError as error:
        raise InputError(f"{shown(field)} cannot be the label: {error}") from None
    labels = [classes.names[classes.add(text)] if text else None for text in texts]
    most = Limits().max_classes
    if not 0 < len(classes) <= most:
        raise InputError(
            f"{shown(field)} cannot be the label: it has {len(classes):,} different values, not 1 to {most}"
        )
    return labels


def _one_class_warnings(labels: list[str | None], is_left_out: bool) -> list[str]:
    if len(set(filter(None, labels))) > 1:
        return []
    hint = ". If the label is left out at its usual value, as in Protobuf's JSON, have the producer send it"
    return ["the sample has only one class" + hint * is_left_out]


def _has(value: object) -> bool:
    return value is not None and value is not ABSENT
