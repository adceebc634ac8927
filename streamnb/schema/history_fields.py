"""The derived fields in which an event carries its readings' recent past, under `[history]`.

A reading has one for each *aspect* of its past. Each says how far the reading is above something: its mean over the
last few events, its mean over a longer while, or the reading before it.
"""

ASPECTS = "short", "long", "step"
SHORT, LONG, STEP = range(len(ASPECTS))
_MARK = "~~"
_ENDINGS = tuple(_MARK + aspect for aspect in ASPECTS)


def history_fields(name: str) -> list[str]:
    """Return the names of a reading's derived fields, in the order of `ASPECTS`.

    >>> history_fields("flow")
    ['flow~~short', 'flow~~long', 'flow~~step']
    """
    return [name + ending for ending in _ENDINGS]


def is_history_field(name: str) -> bool:
    return name.endswith(_ENDINGS)


def reading_and_aspect(field: str) -> tuple[str, int]:
    """Take a history field's name apart."""
    name, _, aspect = field.rpartition(_MARK)
    return name, ASPECTS.index(aspect)
