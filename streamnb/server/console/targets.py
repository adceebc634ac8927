"""Finding the events that a request to label is about."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamnb.errors import EventError
from streamnb.pipeline.cases.terms import fact, terms_of
from streamnb.schema.values import as_text
from streamnb.sections import Table
from streamnb.server.console.desk import Desk, Visit
from streamnb.server.console.event import remembered, unknown_event
from streamnb.server.console.lists import matches
from streamnb.server.console.requests import Filters, Labels, conditions
from streamnb.state.case_lists import Filter, Listing
from streamnb.state.casebook import MOST_AT_ONCE

_MOST_FOUND = 5 * MOST_AT_ONCE  # some may have the label already
_EVENTS_SEARCHED = 1000  # at a time
_OTHER_WORKERS = (
    "Of other workers' events, this reaches only the alerts and review items. `streamnb label --where` reaches all."
)


class Target(NamedTuple):
    key: str
    label: str | None
    by: str | None


class Bounds(NamedTuple):
    """Of what had come when the events were counted."""

    seq: int  # in the casebook
    number: int  # in the ledger


class Found(NamedTuple):
    targets: list[Target]
    not_exact: int = 0  # members of a fold that are left out
    note: str | None = None


def too_many() -> EventError:
    return EventError("too_many", f"at most {MOST_AT_ONCE:,} events can be labeled at once; narrow it, as by time")


def known(visit: Visit, key: str) -> Target | None:
    if case := visit.lists.case_of(key):
        return Target(key, case.label, case.by)
    if entry := remembered(visit, key):
        by = next((last.by for last in visit.lists.labels_of(key, 1)), None)
        return Target(key, entry.applied.label if entry.applied else None, by)
    return None


def present_labels(desk: Desk, names: list[str]) -> list[Table]:
    """Leave out the events that have expired or been erased."""
    found = [(name, known(visit, visit.key_of(name))) for visit, name in desk.one_by_one(names)]
    return [{"key": name, "label": target.label, "by": target.by} for name, target in found if target]


def find(desk: Desk, request: Labels, bounds: Bounds) -> Found:
    if request.key is not None:
        return _of_a_fold(desk, request, request.key, bounds)
    if request.where is not None:
        return _with_fields(desk, request.where, bounds)
    wanted = request.filter if request.listing else Filters(episode=request.episode)
    listing = request.listing or "alerts"
    return Found([target for target, _ in _listed(desk, listing, wanted.read(listing == "review"), bounds)])


def _listed(desk: Desk, listing: Listing, wanted: Filter, bounds: Bounds) -> list[tuple[Target, bytes | None]]:
    """Return them oldest first, each with its wording."""
    found = list(matches(desk, listing, wanted, bounds.seq, _MOST_FOUND + 1))
    if len(found) > _MOST_FOUND:
        raise too_many()
    cases = (visit.lists.case(seq) for visit, (_, seq) in desk.one_by_one(found[::-1]))
    return [(Target(case.key, case.label, case.by), case.wording) for case in cases if case]


def _of_a_fold(desk: Desk, request: Labels, name: str, bounds: Bounds) -> Found:
    wanted = Filters(fold=request.fold).read()
    with desk.visit() as visit:
        alert = visit.pipeline.settings.alert
        item = visit.lists.case_of(visit.key_of(name))
        if item is None:
            raise unknown_event(desk, visit, name)
    if item.fold != wanted.fold:
        raise EventError("changed", "this event is not in that fold; look at the queue again")
    members = _listed(desk, "review", wanted, bounds)
    if request.text is None or (alert and alert.watches(request.text)):
        return Found([target for target, _ in members])
    not_exact = sum(wording != item.wording and target.label is None for target, wording in members)
    return Found([target for target, wording in members if wording == item.wording], not_exact)


def _with_fields(desk: Desk, where: list[str], bounds: Bounds) -> Found:
    found: dict[str, Target] = {}
    for target in _in_the_ledger(desk, conditions(where), bounds.number):
        found[target.key] = target
        if len(found) > _MOST_FOUND:
            raise too_many()
    if not desk.is_in_a_cluster:
        return Found(list(found.values()))
    for listing in "alerts", "review":
        found |= {each.key: each for each, _ in _listed(desk, listing, Filters(where=where).read(), bounds)}
    return Found(list(found.values()), note=_OTHER_WORKERS)


def _in_the_ledger(desk: Desk, wanted: list[tuple[str, str]], end: int) -> Iterator[Target]:
    """Only the events whose bytes hold a *clue* are decoded: a part of a value that JSON spells in just one way."""
    facts = [fact(*each) for each in wanted]
    clues = [part for _, value in wanted for part in re.findall(r"[A-Za-z0-9_ @.-]+", as_text(value) or "")]
    clue = max(clues, key=len, default="").encode()
    with desk.visit() as visit:
        starts = range(visit.ledger.oldest_number, end, _EVENTS_SEARCHED)
    for visit, start in desk.one_by_one(starts):
        candidates = visit.store.containing(clue, range(start, min(start + _EVENTS_SEARCHED, end)))
        events = visit.pipeline.codec.decode_stored([value for _, value in candidates])
        for (key, _), event in zip(candidates, events):
            own = terms_of(event).facts
            if all(each in own for each in facts) and (target := known(visit, key)):
                yield target
