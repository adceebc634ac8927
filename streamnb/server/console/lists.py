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
_LARGEST_SCORED = 2**16  # bytes of an event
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
            found, start = visit.lists.search(listing, wanted, start, most)
        most -= len(found)
        yield from found


def page(desk: Desk, listing: Listing, wanted: Filter, before: int | None, limit: int, with_reasons: bool) -> Page:
    found = list(matches(desk, listing, wanted, END if before is None else before, limit + 1))
    items: list[Table] = []
    size = taken = 0
    describer = None
    for visit, (_, seq) in desk.one_by_one(found[:limit]):
        if size >= _PAGE_BYTES:
            continue
        taken += 1
        if listing == "episodes" and (episode := visit.lists.episode(seq)):
            items.append(orjson.loads(episode[0]) | {"labeled": episode[1]})
        elif listing != "episodes" and (case := visit.lists.case(seq)):  # unless it has just gone
            if with_reasons and not (describer and describer.pipeline is visit.pipeline):
                describer = Describer(visit.pipeline)
            items.append(_item(visit, case, describer, listing == "folds"))
            size += len(case.event) + len(case.prediction)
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


def _item(visit: Visit, case: StoredCase, describer: Describer | None, with_fold: bool) -> Table:
    prediction: Table = orjson.loads(case.prediction)
    item = prediction | {
        "key": shown_key(case.key, prediction["id"]),
        "time": shown_time(case.time),
        "score": score(visit.pipeline, prediction["probabilities"]),
        "event": visit.pipeline.codec.document(case.event),
        "label": case.label,
        "by": case.by,
    }
    if describer:
        (event,), _ = visit.pipeline.codec.read_again([case.event])
        item["texts"] = describer.texts(event)
        item["reasons"] = describer.reasons(event, prediction, may_score=len(case.event) <= _LARGEST_SCORED)
    if with_fold:
        item["fold"] = _fold(visit, case)
    return item


def _fold(visit: Visit, case: StoredCase) -> Table | None:
    size, exact, others = visit.lists.fold(case)
    variants = []
    for key, prediction, text, count in others:
        identifier = orjson.loads(prediction)["id"]
        variants.append({"key": shown_key(key, identifier), "id": identifier, "text": text, "count": count})
    fold = {"id": str(case.fold), "size": size, "exact": exact, "text": case.text, "variants": variants}
    return fold if size > 1 else None
