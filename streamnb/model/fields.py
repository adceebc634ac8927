"""Which fields of an event are features: plain names, dotted paths and `*` patterns."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from typing import Any

from streamnb.errors import EventError, shown
from streamnb.model.features.block import Event, Options, Problems
from streamnb.model.spec import Spec
from streamnb.settings import did_you_mean

_NAMES_KEPT = 10_000
_LONGEST_MATCH = 256


class Fields:
    def __init__(self, spec: Spec, known: Iterable[str] = ()) -> None:
        self._features = spec.features
        self._reserved = set(spec.reserved_fields)
        self.plain = [name for name in spec.features if "*" not in name]
        self.patterns = {name: _compile(name) for name in spec.features if "*" in name}
        self.known = frozenset(known)
        self._settled = set(self.known) | self._reserved  # names that can never be a new feature
        self.paths = [name for name in [*spec.features, *self._reserved] if "." in name]

    def source(self, name: str) -> str | None:
        """The key of `[features]` that governs a field: its own name, or else the first pattern that fits."""
        if name in self._features and "*" not in name:
            return name
        if name in self._reserved or not isinstance(name, str) or len(name) > _LONGEST_MATCH:
            return None
        return next((pattern for pattern, compiled in self.patterns.items() if compiled.match(name)), None)

    def options(self, name: str) -> Options | None:
        source = self.source(name)
        return None if source is None else self._features[source]

    def flatten(self, event: Event) -> Event:
        """A copy in which nested values also stand under their dotted names. A literal dotted key wins."""
        flat = dict(event)
        for path in self.paths:
            for name, value in reach(event, path):
                flat.setdefault(name, value)
        return flat

    def newcomers(self, event: Event) -> list[str]:
        """Fields with a good value that a pattern asks for and the model does not have yet."""
        return [name for name, options in self._candidates(event) if options.has_value(event[name])]

    def check_newcomers(self, events: list[Event], problems: Problems) -> None:
        """Validate fields ahead of their first label, so that a verdict never depends on where a batch begins."""
        for row, event in enumerate(events):
            for name, options in self._candidates(event):
                options.convert([event[name]], name, problems, first_row=row)

    def present(self, event: Event) -> bool:
        return not self.known.isdisjoint(event) or any(self._candidates(event))

    def none_present(self, event: Event) -> EventError:
        wanted = next(iter(self._features))
        others = [str(name)[:_LONGEST_MATCH] for name, _ in zip(event, range(200)) if name not in self._reserved]
        hint = did_you_mean(wanted, others) if others else " (a label or retraction alone needs [feedback])"
        return EventError("no_features", f"the event has none of the configured fields, such as {shown(wanted)}{hint}")

    def _candidates(self, event: Event) -> list[tuple[str, Options]]:
        if not self.patterns or self._settled.issuperset(event):
            return []
        found = []
        for name in [name for name in event if name not in self._settled]:
            options = self.options(name)
            if options is None:
                if len(self._settled) < _NAMES_KEPT and len(str(name)) <= _LONGEST_MATCH:
                    self._settled.add(name)
            elif not (self.paths and isinstance(event[name], dict) and options.type != "multinomial"):
                found.append((name, options))
        return found


def reach(value: Any, path: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values at a dotted path, with their full names. A step with a `*` stands for every key."""
    if not isinstance(value, dict):
        return
    if path in value:
        yield prefix + path, value[path]
    step, dot, rest = path.partition(".")
    for key in value if "*" in step else [step] if step in value else []:
        if dot:
            yield from reach(value[key], rest, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value[key]


def _compile(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: real column names are full of brackets, as in "Torque [Nm]".
    return re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", pattern)))
