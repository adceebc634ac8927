"""The lists: alerts, episodes, the review queue, and the labels that could not be applied."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson

from streamnb.pipeline.cases.clerk import text_features
from streamnb.schema.values import class_key
from streamnb.sections import Table
from streamnb.server.console.desk import Desk, Visit, shown_key
from streamnb.server.console.event import Describer, score, shown_time
from streamnb.state.case_lists import END, Filter, Listing, StoredCase, StoredVerdict

MOST_ITEMS = 1000
_PAGE_BYTES = 2**23
_ITEMS_PER_VISIT = 50
_BYTES_PER_VISIT = 2**16
_TO_LABEL = Filter(labeled=False)


class Page(NamedTuple):
    items: list[Table]
    before: int | None  # the next page's cursor
    total: int | None  # where it is cheap to count


def matches(desk: Desk, listing: Listing, wanted: Filter, before: int, most: int) -> Iterator[tuple[int, int]]:
    """Yield up to `most` matches below `before`, newest first: each one's place in that order, and its `seq`."""
    start: int | None = before
    while start is not None and most > 0:
        with desk.visit() as visit:
            found: list[tuple[int, int]] = []
            while start is not None and len(found) < most and visit.has_time:
                more, start = visit.lists.search(listing, wanted, start, most - len(found))
                found += more
        most -= len(found)
        yield from found


def page(desk: Desk, listing: Listing, wanted: Filter, before: int | None, limit: int, with_reasons: bool) -> Page:
    found = list(matches(desk, listing, wanted, END if before is None else before, limit + 1))
    items: list[Table] = []
    size = taken = 0
    while taken < min(len(found), limit) and size < _PAGE_BYTES:
        seqs = [seq for _, seq in found[taken : min(taken + _ITEMS_PER_VISIT, limit)]]
        with desk.visit() as visit:
            if listing == "episodes":
                episodes = filter(None, map(visit.lists.episode, seqs))
                items += [orjson.loads(record) | {"labeled": labeled} for record, labeled in episodes]
                taken += len(seqs)
                continue
            cases = _first_cases(visit, seqs)
            taken += len(cases)
            size += sum(len(case.event) for case in cases if case)
            items += _items(visit, list(filter(None, cases)), with_reasons, listing == "folds")
    total = None
    if before is None and taken == len(found):
        total = len(items)
    elif wanted.is_cheap:
        with desk.visit() as visit:
            total = visit.lists.count(listing, wanted)
    return Page(items, found[taken - 1][0] if taken < len(found) else None, total)


def failures(desk: Desk, before: int | None, limit: int) -> Page:
    with desk.visit() as visit:
        found = visit.lists.failures(END if before is None else before, limit + 1)
        total = visit.lists.failure_count()
    return Page(list(map(failure, found[:limit])), found[limit - 1].seq if len(found) > limit else None, total)


def failure(verdict: StoredVerdict) -> Table:
    message = verdict.message or "its event is not in the ledger, so it waits for one with this id"
    said = {"key": verdict.key, "label": verdict.label, "by": verdict.by, "time": shown_time(verdict.time)}
    return said | {"reason": verdict.outcome, "message": message}


def overview(desk: Desk, has_sign_in: bool) -> Table:
    """Describe the set-up, and count what is in each list."""
    with desk.visit() as visit:
        settings, model, lists = visit.pipeline.settings, visit.pipeline.model, visit.lists
        named = [*(settings.declared_classes or ()), *model.visible.values()]
        named += settings.alert.named if settings.alert else ()
        classes = list({class_key(name): name for name in reversed(named)}.values())
        classes.sort(key=named.index)
        features = {each.name: each.options.type for part in model.feature_models for each in part.features}
        features = {
            name: kind for name, kind in features.items() if name in settings.features or model.fields.config_key(name)
        }
        counts = {
            "alerts": lists.count("alerts", Filter()),
            "unlabeled_alerts": lists.count("alerts", _TO_LABEL),
            "episodes": lists.count("episodes", Filter()),
            "open_episodes": lists.open_episodes(),
            "review": lists.count("folds", _TO_LABEL),
            "failed_labels": lists.failure_count(),
        }
        return {
            "name": desk.status.name,
            "classes": classes,
            "alert_classes": list(filter(settings.alert.watches, classes)) if settings.alert else [],
            "id_field": settings.events.id_field,
            "time_field": settings.events.time_field,
            "features": features,
            "text_fields": text_features(model),
            "has": {
                "alerts": settings.alert is not None,
                "episodes": settings.episodes is not None,
                "review": settings.review is not None,
                "fixed_classes": settings.events.classes is not None,
                "sign_in": has_sign_in,
                "cluster": desk.is_in_a_cluster,
            },
            "labels_seen": model.labels_seen,
            "counts": counts,
        }


def _first_cases(visit: Visit, seqs: list[int]) -> list[StoredCase | None]:
    """Return as many as one visit has time for. None stands for one that has just gone."""
    cases = []
    size = 0
    for case in map(visit.lists.case, seqs):
        cases.append(case)
        size += len(case.event) if case else 0
        if size > _BYTES_PER_VISIT:
            break
    return cases


def _items(visit: Visit, cases: list[StoredCase], with_reasons: bool, with_folds: bool) -> list[Table]:
    pipeline = visit.pipeline
    items = [orjson.loads(case.prediction) for case in cases]
    if with_reasons:
        describer = Describer(pipeline)
        events, _ = pipeline.codec.read_again([case.event for case in cases])
        for item, event, reasons in zip(items, events, describer.reasons(events, items)):
            item |= {"texts": describer.texts(event), "reasons": reasons}
    for item, case in zip(items, cases):
        item |= {
            "key": shown_key(case.key, item["id"]),
            "time": shown_time(case.time),
            "score": score(pipeline, item["probabilities"]),
            "event": pipeline.codec.document(case.event),
            "label": case.label,
            "by": case.by,
        }
        if with_folds:
            item["fold"] = _fold(visit, case)
    return items


def _fold(visit: Visit, case: StoredCase) -> Table | None:
    size, exact, others = visit.lists.fold(case)
    variants = []
    for key, prediction, text, count in others:
        identifier = orjson.loads(prediction)["id"]
        variants.append({"key": shown_key(key, identifier), "id": identifier, "text": text, "count": count})
    fold = {"id": str(case.fold), "size": size, "exact": exact, "text": case.text, "variants": variants}
    return fold if size > 1 else None
