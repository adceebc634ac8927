"""The logical types of Kafka Connect and Debezium, whose meaning is in the schema and not in the JSON value.

A decimal is sent as its unscaled integer, big-endian and in base64, and a time as a count since the epoch.
"""

import base64
from collections.abc import Callable, Container
from functools import partial

from streamnb.errors import EventError, shown
from streamnb.schema import logical_types
from streamnb.schema.paths import LONGEST_NAME, Unpacker

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_SCALED_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_TIMES: dict[str, Callable[[int], str | int]] = {
    "org.apache.kafka.connect.data.Timestamp": partial(logical_types.timestamp, per_second=10**3),
    "org.apache.kafka.connect.data.Date": logical_types.date,
    "org.apache.kafka.connect.data.Time": partial(logical_types.time_of_day, per_second=10**3),
    "io.debezium.time.Timestamp": partial(logical_types.timestamp, per_second=10**3),
    "io.debezium.time.MicroTimestamp": partial(logical_types.timestamp, per_second=10**6),
    "io.debezium.time.NanoTimestamp": partial(logical_types.timestamp, per_second=10**9),
    "io.debezium.time.Date": logical_types.date,
    "io.debezium.time.Time": partial(logical_types.time_of_day, per_second=10**3),
    "io.debezium.time.MicroTime": partial(logical_types.time_of_day, per_second=10**6),
    "io.debezium.time.NanoTime": partial(logical_types.time_of_day, per_second=10**9),
}
_IsNumeric = Callable[[str], bool]  # whether a feature reads the field at a path as a number
_Converter = Callable[[object], object]  # it passes a value of another shape on as it is


def typed(value: object, schema: object, unpacker: Unpacker, numeric: Container[str] = ()) -> object:
    """`value` with decimals as numbers, and times as ISO 8601 text, except in the fields that are read as `numeric`.

    Those are given as paths without their steps into lists. Raises EventError.

    >>> typed("R9w=", {"type": "bytes", "name": _DECIMAL, "parameters": {"scale": "2"}}, Unpacker())
    183.96
    >>> typed(1772352000000, {"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"}, Unpacker())
    '2026-03-01T08:00:00Z'
    """
    convert = converter(schema, "", unpacker, numeric.__contains__)
    return convert(value) if convert else value


def is_named_in(text: str) -> bool:
    """Whether a schema's text names any of these types."""
    return any(name in text for name in (_DECIMAL, _SCALED_DECIMAL, *_TIMES))


def members(schema: object) -> dict[str, dict[str, object]]:
    """The schemas of a struct's fields, by name."""
    fields = schema.get("fields") if isinstance(schema, dict) else None
    if not isinstance(fields, list):
        return {}
    return {each["field"]: each for each in fields if isinstance(each, dict) and isinstance(each.get("field"), str)}


def scaled_decimal(value: object) -> object:
    """Read Debezium's VariableScaleDecimal, which carries its own scale and so is known with no schema."""
    if isinstance(value, dict) and len(value) == 2 and type(value.get("scale")) is int and "value" in value:
        return _decimal(None, value["scale"], value["value"])
    return value


def converter(schema: object, path: str, unpacker: Unpacker, numeric: _IsNumeric) -> _Converter | None:
    """Make the function that does what `typed` does, for many values. None if nothing needs converting."""
    if not isinstance(schema, dict):
        return None
    name = schema.get("name")
    if name == _DECIMAL:
        parameters = schema.get("parameters")
        scale = parameters.get("scale") if isinstance(parameters, dict) else None
        return partial(_decimal, path if numeric(path) else None, scale)
    if name == _SCALED_DECIMAL:
        return scaled_decimal
    if isinstance(name, str) and name in _TIMES:
        return None if numeric(path) else partial(_time, _TIMES[name], unpacker)
    if "fields" in schema:
        prefix = f"{path[:LONGEST_NAME]}." if path else ""
        fields = members(schema).items()
        converters = {key: found for key, each in fields if (found := converter(each, prefix + key, unpacker, numeric))}
        return partial(_struct, converters) if converters else None
    convert = converter(schema.get("items") or schema.get("values"), path, unpacker, numeric)
    return convert and partial(_items if "items" in schema else _map, convert)


def _struct(converters: dict[str, _Converter], value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: converters[key](item) if key in converters else item for key, item in value.items()}


def _items(convert: _Converter, value: object) -> object:
    return list(map(convert, value)) if isinstance(value, list) else value


def _map(convert: _Converter, value: object) -> object:
    return {key: convert(item) for key, item in value.items()} if isinstance(value, dict) else value


def _time(as_text: Callable[[int], str | int], unpacker: Unpacker, value: object) -> object:
    if type(value) is not int:
        return value
    text = as_text(value)
    unpacker.add_bytes(len(str(text)))
    return text


def _decimal(feature: str | None, scale: object, value: object) -> object:
    """Read a decimal in base64. A damaged one is an error only if a numeric `feature` reads it.

    With `decimal.format=NUMERIC`, Connect sends a number, which needs nothing.
    """
    if not isinstance(value, str):
        return value
    try:
        unscaled = base64.b64decode(value, validate=True)
        places = int(scale) if isinstance(scale, str | int) else None
    except ValueError:
        places = None
    if places is not None:
        return logical_types.decimal(unscaled, places) if unscaled else None
    if feature is None:
        return value
    message = f"{shown(feature)} must be a decimal in base64 with a scale, as its schema says, not {shown(value)}"
    raise EventError("bad_value", message)
