"""The config that says what an event is, how its fields are read, and how large things may get."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from streamnb import raw_mail
from streamnb.schema.sources import SOURCE
from streamnb.schema.times import Length, length
from streamnb.schema.values import class_key, label_text
from streamnb.sections import ONE_OR_MORE, Section

ClassName = Annotated[str, BeforeValidator(label_text)]
_PERIODS_HELD = 60
RETRACT = "retract"
DERIVED = "streamnb_derived"  # in an export: the names of an event's derived fields. Only `evaluate` heeds it
BY = "by"  # who gave a label. Not a reserved field, since it may be a feature
ACTION = "streamnb_action"  # on the console's labels; see `pipeline.cases.clerk`
ERASE = "erase"  # not a reserved field, since it may be a feature


def distinct_classes(names: list[str]) -> list[str]:
    if len(set(map(class_key, names))) < len(names):
        raise ValueError("a class is named twice (letter case and surrounding space do not count)")
    return names


def _one_or_more(names: object) -> object:
    listed = names if isinstance(names, list) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ValueError("should be a field's name, or a list of them")
    return names


def _words_and_numbers(listed: object) -> object:
    if not isinstance(listed, list) or not all(type(each) in (str, int, float) for each in listed):
        raise ValueError('should be a list of words and numbers, as in ["#N/A", -9999]')
    if any(isinstance(each, float) and not math.isfinite(each) for each in listed):
        raise ValueError("nan and inf are always missing, and need not be listed")
    return list(map(_storable, listed))


def _storable(value: object) -> object:
    """JSON's integers have 64 bits, and TOML's need not."""
    return str(value) if type(value) is int and abs(value) >= 2**63 else value


Names = Annotated[str | list[str], BeforeValidator(_one_or_more)]  # of several, the first that has a value counts
Missing = Annotated[list[str | int | float], BeforeValidator(_words_and_numbers)]
Per = Annotated[list[Annotated[str, Field(pattern=r"^[^*]+$")]], Field(min_length=1, max_length=8), ONE_OR_MORE]
Envelope = Literal["connect", "debezium", "cloudevents", "mail"]
_WAYS_IN = {"connect": ["payload."], "debezium": ["payload.after.", "after."], "cloudevents": ["data."]}


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


class FieldOptions(Section):
    """The options of a feature that say how its value is read. What is learned never depends on them."""

    source: Annotated[Names | None, Field(alias="from")] = None
    missing: Missing | None = None
    default: Annotated[JsonValue, BeforeValidator(_storable)] = None
    cell: ClassVar[Literal["text", "number", "json"]] = "text"  # what a spreadsheet's cell holds
    is_numeric: ClassVar[bool] = False
    is_derived: ClassVar[bool] = False  # the pipeline works its value out from the past, and no record sends it
    takes_objects: ClassVar[bool] = False  # a JSON object is one value, rather than a group of fields

    def parse(self, value: object) -> object | None:
        """A value in the feature's own type, or None if it is missing. Raises ValueError with what was expected."""
        raise NotImplementedError

    @property
    def other_fields(self) -> list[str]:
        """Those that the feature reads beside its own."""
        return []

    @property
    def fields_of_the_past(self) -> list[str]:
        """Those from which a derived feature is worked out."""
        return []

    def sources(self, name: str) -> list[str]:
        """Where the feature `name` is looked for, in order."""
        return _listed(self.source or name)

    def check_reading(self, name: str, events: "EventSettings") -> None:
        """Raises ValueError if the feature `name` cannot be read in this way."""
        if self.source is not None:
            if any("*" in each for each in [name, *self.sources(name)]):
                raise ValueError(f"{name!r}: from names one field for one feature, so neither may hold a *")
            if name in events.reserved_fields:
                raise ValueError(f"{name!r} has a meaning under [events], so a feature with from needs another name")
        for source in set(events.places(self.sources(name))) & set(events.label_fields):
            raise ValueError(f"{source!r} is the label, so it cannot also be a feature")
        if self.default is not None:
            if "*" in name:
                raise ValueError(f"{name!r}: default needs a feature with a name of its own, not a pattern")
            try:
                self.parse(self.default)
            except ValueError as expected:
                raise ValueError(f"{name!r}: default must be {expected}") from None


class EventSettings(Section):
    id: Names = "id"
    label: Names = "label"
    label_weight: str | None = None
    time: Names | None = None
    classes: Annotated[list[ClassName], Field(min_length=1), AfterValidator(distinct_classes)] | None = None
    on_bad_value: Literal["reject", "skip"] = "reject"
    unwrap: Envelope | None = None
    missing: Missing | None = None

    @model_validator(mode="after")
    def _keep_senders_out(self) -> Self:
        for name in [*self.id_fields, *self.label_fields, self.label_weight or ""]:
            if self.unwrap == "mail" and name.partition(".")[0] in raw_mail.FIELDS:
                raise ValueError(f"{name!r} is written by a mail's sender, so it cannot be an id, a label or a weight")
        return self

    def places(self, paths: list[str]) -> list[str]:
        """Where `paths` lead once the envelope is off. They start inside it, but may spell the way in as well.

        >>> EventSettings(unwrap="debezium").places(["Torque", "after.torque"])
        ['Torque', 'after.torque', 'torque']
        """
        if not self.unwrap:
            return paths
        if self.unwrap == "mail":  # a header's name has no case
            return [path.lower() if path.startswith("headers.") else path for path in paths]
        found = (path.removeprefix(way_in) for path in paths for way_in in ["", *_WAYS_IN[self.unwrap]])
        return list(dict.fromkeys(found))

    @property
    def id_fields(self) -> list[str]:
        return self.places(_listed(self.id))

    @property
    def label_fields(self) -> list[str]:
        return self.places(_listed(self.label))

    @property
    def time_fields(self) -> list[str]:
        return self.places(_listed(self.time)) if self.time else []

    @property
    def time_field(self) -> str | None:
        return _listed(self.time)[0] if self.time else None

    @property
    def id_field(self) -> str:
        """The name under which an event holds its id, whichever field that came from."""
        return _listed(self.id)[0]

    @property
    def label_field(self) -> str:
        """Likewise."""
        return _listed(self.label)[0]

    @property
    def reserved_fields(self) -> list[str]:
        """The fields that are about an event, and that no wildcard may take as a feature."""
        names = *self.id_fields, *self.label_fields, *self.time_fields, self.label_weight, RETRACT, self.source_field
        return [name for name in names if name]

    @property
    def source_field(self) -> str | None:
        """The field that says within what an id is unique, if ids have such a scope."""
        return SOURCE if self.unwrap == "cloudevents" else None


class TagSettings(Section):
    """How a historian's rows, each with one reading, become events."""

    name: str = "tag"
    value: str = "value"
    per: Per | None = None
    every: Length
    hold: Length | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if len({self.name, self.value, *(self.per or ())}) < 2 + len(self.per or ()):
            raise ValueError("name, value and per must be different fields")
        return self

    @property
    def hold_milliseconds(self) -> int:
        return length(self.hold) if self.hold else _PERIODS_HELD * length(self.every)


class Limits(Section):
    max_event_bytes: Annotated[int, Field(ge=1, le=2**28)] = 4 * 2**20
    max_depth: Annotated[int, Field(ge=1, le=250)] = 64
    max_classes: Annotated[int, Field(ge=1, le=10_000)] = 256
    max_tokens: Annotated[int, Field(ge=1, le=10**7)] = 20_000
    max_features: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    max_fields: Annotated[int, Field(ge=1, le=100_000)] = 2_000
    max_model_bytes: Annotated[int, Field(ge=1)] = 384 * 2**20
