"""A batch's lessons as a parcel for the lessons topic, and back into a plan."""

from typing import Any, NamedTuple

import numpy as np

from streamnb.model.model import Model
from streamnb.model.plan import Plan, Taught
from streamnb.pipeline.parse import loads
from streamnb.pipeline.pipeline import Results
from streamnb.records import Record
from streamnb.transports.kafka.chunked import ChunkedMessage


class Lesson(NamedTuple):
    key: str | None  # the id, with [feedback]
    partition: int
    offset: int
    label: str | None  # None in a retraction
    weight: float
    age: float
    undo: tuple[str, float, int, float] | None  # the label that it replaces: class, weight, era and age
    size: int  # of its event in the parcel's body; 0 if the model has it already
    saved: tuple[int, ...] | None  # for a late label, the shape of what follows its event; () if nothing


def notes(lessons: list[Any], waits: list[Any]) -> dict[str, Any]:
    """A parcel's head. A worker adds the input's offsets and the era."""
    return {"kind": "lessons", "lessons": lessons, "waits": waits, "offsets": [], "era": 0}


def write_lessons(results: Results, records: list[Record], model: Model) -> tuple[dict[str, Any], bytes] | None:
    work, join, plan = results.work, results.join, results.work.plan
    rows = [row for row, label in enumerate(plan.labels) if label is not None or row in plan.undo]
    lessons, body, weighted, age = [], [], model.spec.weighted, model.age()
    for row in rows:
        record = records[work.rows[row]]
        key, value = (join.lessons[row][0], join.lessons[row][1].value) if join else (None, record.value or b"")
        undo = plan.undo.get(row)
        body.append(value)
        shape: tuple[int, ...] | None = () if row in plan.late else None
        if row in plan.late and weighted:
            scored = next(each for each in reversed(results.stretches) if each.start <= row)
            saved = scored.saved(weighted, row - scored.start)
            shape = saved.shape
            body.append(saved.tobytes())
        replaced = (undo.label, undo.weight, undo.clock, undo.age) if undo else None
        weight = plan.weights[row] if plan.weights else 1.0
        lessons.append(
            (key, record.partition, record.offset, plan.labels[row], weight, age, replaced, len(value), shape)
        )
    waits = [
        (key, waiting.partition, waiting.label, waiting.weight, record and record.as_json())
        for key, waiting, record in (join.waits if join else [])
    ]
    return (notes(lessons, waits), b"".join(body)) if lessons or waits else None


def read_lessons(parcel: ChunkedMessage, model: Model, eras: list[int]) -> Plan:
    """`eras` holds the model's clock at each change of config or model.

    The sender has checked the limits. Labels in flight may take the model a little past them, but none is lost.
    """
    plan, weights, at = Plan([], []), list[float](), 0
    for _, _, _, label, weight, _, undo, size, shape in parcel.head["lessons"]:
        if not size:
            continue
        event, at = loads(parcel.body[at : at + size]), at + size
        event = model.fields.flatten(event) if model.fields.paths else event
        if shape is not None:
            saved = np.frombuffer(parcel.body, np.float32, shape[0] * shape[1], at).reshape(shape) if shape else None
            plan.late[len(weights)], at = saved, at + (0 if saved is None else saved.nbytes)
        if undo:
            # A label from before a change must not be taken out of the features that the change added.
            clock = eras[undo[2]] - 1 if undo[2] < len(eras) else model.clock + len(parcel.head["lessons"]) * 2
            plan.undo[len(weights)] = Taught(undo[0], undo[1], clock, undo[3])
        plan.events.append(event)
        plan.labels.append(label)
        weights.append(weight)
    plan.weights = weights
    return plan
