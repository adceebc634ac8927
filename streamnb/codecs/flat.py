"""Predictions as flat records, for a database's table: every record has the same fields, of the same simple types.

They are made from the predictions' JSON, so that a value can never differ between the formats.
"""

import re
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Literal, NamedTuple, TypedDict

import orjson

from streamnb.errors import missing_extra, shown
from streamnb.sections import Table

Format = Literal["json", "flat", "connect", "avro"]
Encoder = Callable[[bytes, int], bytes]  # from a prediction's JSON, and the timestamp of its event's record
_AVRO_TYPES = {
    "id": "string",
    "timestamp": "long",
    "model": "string",
    "prediction": "string",
    "probability": "double",
    "score": "double",
    "alert": "boolean",
    "review": "boolean",
    "label": "string",
    "flags": "string",
    "reasons": "string",
    "labels_seen": "long",
}
_CONNECT_TYPES = {"long": "int64"}  # where they differ
_NEVER_NULL = "model", "labels_seen"
_RECORD_NAME = "streamnb.Prediction"


class _Reason(TypedDict):
    feature: str
    value: object
    weight: float


class Column(NamedTuple):
    name: str
    path: str  # in the event


def copied_columns(paths: Sequence[str]) -> list[Column]:
    """Under names that Avro allows. Raises ValueError if two are the same.

    >>> [column.name for column in copied_columns(["Torque [Nm]", "oven.top", "2nd"])]
    ['Torque__Nm_', 'oven_top', '_2nd']
    """
    owners = dict.fromkeys(_AVRO_TYPES, "one of the format's own fields")
    columns = []
    for path in dict.fromkeys(paths):
        name = re.sub(r"^(?=\d|$)", "_", re.sub(r"[^A-Za-z0-9_]", "_", path))
        if name in owners:
            raise ValueError(f"copy: {shown(path)} would be written as {name!r}, and so clash with {owners[name]}")
        owners[name] = shown(path)
        columns.append(Column(name, path))
    return columns


class FlatRecords:
    """
    >>> line = b'{"id":7,"prediction":"ok","probabilities":{"ok":0.75,"bad":0.25},"labels_seen":8,"alert":false}'
    >>> record = FlatRecords("line", [], "bad".__eq__).record(line, 0)
    >>> record["id"], record["probability"], record["score"], record["label"]
    ('7', 0.75, 0.25, None)
    """

    def __init__(
        self,
        model: str,
        copied: Sequence[str],
        watches: Callable[[str], bool] | None,
        reviews: bool = False,
        has_episodes: bool = False,
    ) -> None:
        """`watches` says whether a class is one of the alert's."""
        self._not_chosen = False if reviews else None
        self._model = model
        self._columns = copied_columns(copied)
        self._has_episodes = has_episodes
        self._types = _AVRO_TYPES | ({"episode": "string"} if has_episodes else {})
        self._types |= {column.name: "string" for column in self._columns}
        self._watches = watches
        self._is_alert_class: dict[str, bool] = {}

    @property
    def avro_schema(self) -> str:
        """Nullable fields have defaults, so that editing `output.copy` is a compatible change."""
        fields = [
            {"name": name, "type": kind}
            if name in _NEVER_NULL
            else {"name": name, "type": ["null", kind], "default": None}
            for name, kind in self._types.items()
        ]
        namespace, _, name = _RECORD_NAME.partition(".")
        return orjson.dumps({"type": "record", "name": name, "namespace": namespace, "fields": fields}).decode()

    def record(self, line: bytes, timestamp: int) -> Table:
        prediction = orjson.loads(line)
        probabilities = prediction["probabilities"] or {}
        record = {
            "id": _text(prediction["id"]),
            "timestamp": timestamp if timestamp > 0 else None,  # a file's records have none
            "model": self._model,
            "prediction": prediction["prediction"],
            "probability": probabilities.get(prediction["prediction"]),
            "score": self._score(probabilities, self._watches) if self._watches else None,
            "alert": prediction.get("alert"),
            "review": prediction.get("review", self._not_chosen),
            "label": prediction.get("label"),
            "flags": ",".join(prediction.get("flags", ())) or None,
            "reasons": "; ".join(map(_reason_text, prediction.get("because") or ())) or None,
            "labels_seen": prediction["labels_seen"],
        }
        if self._has_episodes:
            record["episode"] = prediction.get("episode")
        copied = prediction.get("fields") or {}
        for name, path in self._columns:
            record[name] = _text(copied.get(path))
        return record

    def as_json(self) -> Encoder:
        return lambda line, timestamp: orjson.dumps(self.record(line, timestamp))

    def as_connect(self) -> Encoder:
        """In the envelope of Kafka Connect's JsonConverter, with `schemas.enable=true`."""
        fields = [
            {"field": name, "type": _CONNECT_TYPES.get(kind, kind), "optional": name not in _NEVER_NULL}
            for name, kind in self._types.items()
        ]
        schema = orjson.dumps({"type": "struct", "name": _RECORD_NAME, "optional": False, "fields": fields})
        opening = b'{"schema":%b,"payload":' % schema
        return lambda line, timestamp: opening + orjson.dumps(self.record(line, timestamp)) + b"}"

    def as_avro(self, schema_id: int) -> Encoder:
        """Framed, under the id that the registry gave `avro_schema`."""
        try:
            import fastavro
        except ImportError:
            raise missing_extra('output.format = "avro"', "avro", "fastavro") from None
        schema = fastavro.parse_schema(orjson.loads(self.avro_schema))
        prefix = b"\0" + schema_id.to_bytes(4)

        def encode(line: bytes, timestamp: int) -> bytes:
            stream = BytesIO()
            fastavro.schemaless_writer(stream, schema, self.record(line, timestamp))
            return prefix + stream.getvalue()

        return encode

    def _score(self, probabilities: dict[str, float], watches: Callable[[str], bool]) -> float | None:
        """None until the model has one of the alert's classes."""
        score = None
        for name, probability in probabilities.items():
            if name not in self._is_alert_class:
                self._is_alert_class[name] = watches(name)
            if self._is_alert_class[name]:
                score = probability + (score or 0.0)
        return score


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _reason_text(reason: _Reason) -> str:
    value = _text(reason["value"])
    return f"{reason['feature']}{'' if value is None else '=' + value} ({reason['weight']:+.2f})"
