"""Labeling from the console. The rules, and why:

1. **Labels go through the inbox like any other.** Each carries the name of its *action*, by which the casebook tells
   what became of it. That name ends in the count of its labels, so any worker can tell when all have been dealt with.
2. **A label is refused if its event's is not the one that its sender saw**, counting those still on their way. Another
   worker's console cannot know of those, so an action also says whose labels it turned out to replace.
3. **Labeling many takes two steps**, and the second reaches no event that the first did not count.
4. **Near-copies can be marked bad together, but only exact copies cleared**: a spammer can copy a harmless text and
   add a link.
5. **An undo is an action too.** It leaves alone an event that someone has labeled since.
"""

import re
import secrets
import time
from collections import Counter
from typing import NamedTuple

import orjson

from streamnb.errors import EventError, shown
from streamnb.pipeline.cases.clerk import Sender
from streamnb.pipeline.cases.notes import LEARNED, UNCHANGED
from streamnb.schema.event_settings import RETRACT
from streamnb.schema.sources import SOURCE, id_of, source_of
from streamnb.schema.values import class_key, is_digest
from streamnb.sections import Table
from streamnb.server.console import targets
from streamnb.server.console.desk import Desk, Visit
from streamnb.server.console.event import remembered, unknown_event
from streamnb.server.console.lists import failure
from streamnb.server.console.requests import Labels
from streamnb.server.console.targets import Bounds, Target
from streamnb.state.casebook import MOST_AT_ONCE

_ACTION = re.compile(r"[0-9a-f]{16}-([1-9][0-9]{0,4})")
_ON_ITS_WAY_SECONDS = 120
_MOST_LISTED = 100


class Conflict(EventError):
    def __init__(self, conflicts: list[Table]) -> None:
        first = conflicts[0]
        state = f"was labeled {first['label']}" if first["label"] else "had its label taken back"
        more = f", and {len(conflicts) - 1:,} more have changed" if len(conflicts) > 1 else ""
        by = f" by {first['by']}" if first["by"] else ""
        super().__init__("conflict", f"{first['key']} {state}{by}{more}")
        self.conflicts = conflicts[:_MOST_LISTED]


class Plan(NamedTuple):
    answer: Table
    action: str | None = None
    records: list[bytes] | None = None  # to be put in the inbox


class _Sent(NamedTuple):
    action: str
    label: str | None
    by: str | None
    time: float


class Labeler:
    """But for `forget`, its methods run on the desk's thread."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._on_their_way: dict[str, _Sent] = {}  # by key, oldest first

    def plan(self, request: Labels) -> Plan:
        return self._plan_many(request) if request.keys is None else self._plan_named(request, request.keys)

    def plan_undo(self, action: str, by: str | None) -> Plan:
        if not self.receipt(action)["done"]:
            raise EventError("pending", "some of this action's labels have not been applied yet")
        with self._desk.visit() as visit:
            learned = [each for each in visit.lists.outcomes(action) if each.outcome == LEARNED]
        changes = []
        for visit, verdict in self._desk.one_by_one(learned):
            said = verdict.label, verdict.by  # its sender may have corrected it since, and undone that
            is_last = [(last.label, last.by) for last in visit.lists.labels_of(verdict.key, 1)] == [said]
            target = targets.known(visit, verdict.key) or Target(verdict.key, verdict.label, verdict.by)
            if is_last and self._as_it_will_be(visit, target) == target:
                changes.append((target, verdict.earlier))
        plan = self._plan(changes, by)
        return plan._replace(answer=plan.answer | {"skipped": len(learned) - len(changes)})

    def forget(self, action: str) -> None:
        """Its labels could not be sent."""
        self._on_their_way = {key: sent for key, sent in self._on_their_way.copy().items() if sent.action != action}

    def receipt(self, action: str) -> Table:
        if not (name := _ACTION.fullmatch(action)):
            raise EventError("unknown_action", f"{shown(action)} is not the name of an action")
        with self._desk.visit() as visit:
            verdicts = visit.lists.outcomes(action)
            overruled: list[Table] = []
            for each in [each for each in verdicts if each.earlier and not _is_same(each.earlier, each.seen)]:
                if len(overruled) < _MOST_LISTED:
                    before = visit.lists.label_before(each)
                    overruled.append({"key": each.key, "label": each.earlier, "by": before and before.by})
            labels_seen = visit.pipeline.model.labels_seen
        outcomes = Counter(each.outcome for each in verdicts)
        failed = [each for each in verdicts if each.outcome not in (LEARNED, UNCHANGED)]
        pending = max(int(name[1]) - len(verdicts), 0)
        return {
            "action": action,
            "count": int(name[1]),
            "done": not pending,
            "pending": pending,
            "learned": outcomes[LEARNED],
            "unchanged": outcomes[UNCHANGED],
            "failed": len(failed),
            "labels_seen": labels_seen,
            "failures": list(map(failure, failed[:_MOST_LISTED])),
            "overruled": overruled,
        }

    def _plan_named(self, request: Labels, names: list[str]) -> Plan:
        found: dict[str, Target] = {}
        conflicts: list[Table] = []
        for visit, name in self._desk.one_by_one(names):
            if (target := targets.known(visit, visit.key_of(name))) is None:
                raise unknown_event(self._desk, visit, name)
            found[target.key] = target = self._as_it_will_be(visit, target)
            if not (
                _is_same(target.label, request.seen.get(name, target.label)) or _is_same(target.label, request.text)
            ):
                conflicts.append({"key": name, "label": target.label, "by": target.by})
        if conflicts:
            raise Conflict(conflicts)
        if request.dry_run:
            return Plan(_counts(list(found.values()), request.text, overwrites=True)[1])
        return self._plan([(target, request.text) for target in found.values()], request.by)

    def _plan_many(self, request: Labels) -> Plan:
        if request.dry_run:
            with self._desk.visit() as visit:
                bounds, counted = Bounds(visit.lists.newest + 1, visit.ledger.next_number), MOST_AT_ONCE
        elif confirmed := re.fullmatch(r"(\d{1,18})\.(\d{1,18})\.(\d{1,5})", request.confirm or ""):
            bounds, counted = Bounds(int(confirmed[1]), int(confirmed[2])), int(confirmed[3])
        else:
            raise EventError(
                "not_confirmed", "to label many, ask with dry_run first, and then send the confirm that it gives"
            )
        found, not_exact, note = targets.find(self._desk, request, bounds)
        found = [self._as_it_will_be(visit, target) for visit, target in self._desk.one_by_one(found)]
        chosen, counts = _counts(found, request.text, request.overwrite)
        if len(chosen) > MOST_AT_ONCE:
            raise targets.too_many()
        if request.dry_run:
            confirm = f"{bounds.seq}.{bounds.number}.{len(chosen)}"
            return Plan(counts | {"not_exact": not_exact, "note": note, "confirm": confirm})
        labeled = [target for target in chosen if target.label is not None]
        lasts = [
            last for visit, target in self._desk.one_by_one(labeled) for last in visit.lists.labels_of(target.key, 1)
        ]
        if len(chosen) > counted or any(last.seq >= bounds.seq for last in lasts):
            raise EventError("changed", "someone has labeled some of these events since they were counted; count again")
        return self._plan([(target, request.text) for target in chosen], request.by)

    def _plan(self, changes: list[tuple[Target, str | None]], by: str | None) -> Plan:
        if not changes:
            return Plan({"action": None, "count": 0, "href": None})
        action = f"{secrets.token_hex(8)}-{len(changes)}"
        records = []
        for visit, (target, label) in self._desk.one_by_one(changes):
            said = {RETRACT: True} if label is None else {visit.pipeline.settings.events.label_field: label}
            records.append(
                orjson.dumps(_identity(visit, target.key) | said | Sender(by, action, target.label).as_field())
            )
        now = time.monotonic()
        self._on_their_way = {
            k: sent for k, sent in self._on_their_way.items() if now - sent.time < _ON_ITS_WAY_SECONDS
        }
        self._on_their_way |= {target.key: _Sent(action, label, by, now) for target, label in changes}
        return Plan({"action": action, "count": len(changes), "href": f"/v1/labels/{action}"}, action, records)

    def _as_it_will_be(self, visit: Visit, target: Target) -> Target:
        sent = self._on_their_way.get(target.key)
        if sent is None or time.monotonic() - sent.time > _ON_ITS_WAY_SECONDS:
            return target
        return target if visit.lists.has_outcome(sent.action, target.key) else Target(target.key, sent.label, sent.by)


def _counts(found: list[Target], label: str | None, overwrites: bool) -> tuple[list[Target], Table]:
    """Return those that would change. To take labels back is to overwrite them."""
    others = [each for each in found if not _is_same(each.label, label)]
    chosen = others if overwrites or label is None else [each for each in others if each.label is None]
    labeled_otherwise = sum(each.label is not None for each in others)
    return chosen, {"count": len(chosen), "already": len(found) - len(others), "labeled_otherwise": labeled_otherwise}


def _identity(visit: Visit, key: str) -> Table:
    """Return the fields by which a record names an event. Most keys are the id itself."""
    id_field = visit.pipeline.settings.events.id_field
    if not (source_of(key) or is_digest(id_of(key))):
        return {id_field: key}
    case, entry = visit.lists.case_of(key), remembered(visit, key)
    values = [case.event] if case else [entry.value] if entry else []
    identity: Table = {id_field: None if is_digest(id_of(key)) else id_of(key)}
    for event in visit.pipeline.codec.decode_stored(values):
        identity |= {name: each for name in (id_field, SOURCE) if (each := event.get(name)) is not None}
    if identity[id_field] is None and case:
        identity[id_field] = orjson.loads(case.prediction)["id"]
    if identity[id_field] is None:
        raise EventError(
            "missing_id", "an event's id is a long Kafka key, which is not kept; send its label to the topic"
        )
    return identity


def _is_same(label: str | None, other: str | None) -> bool:
    return label is other or (label is not None and other is not None and class_key(label) == class_key(other))
