"""The console's part of the API's specification."""

from typing import cast

from streamnb.pipeline.cases.clerk import LONGEST_NAME
from streamnb.sections import Table
from streamnb.server.console.lists import MOST_ITEMS
from streamnb.server.spec_parts import from_to, json, named, parameter, responses
from streamnb.state.casebook import MOST_AT_ONCE

_REFUSALS = "400", "401", "403", "404", "503"
_BODY_REFUSALS = *_REFUSALS, "409", "413", "415", "422"


def _of(kind: str, description: str = "", or_null: bool = False) -> Table:
    return {"type": [kind, "null"] if or_null else kind} | ({"description": description} if description else {})


def _list(items: Table, description: str = "") -> Table:
    return _of("array", description) | {"items": items}


def _object(optional: Table | None = None, **required: Table) -> Table:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _page(items: Table) -> Table:
    return _object(
        items=_list(items),
        next=_of("string", "The next page's path.", or_null=True),
        total=_of("integer", "How many match. Null if q or where is given and there are several pages.", or_null=True),
    )


_TEXT, _COUNT, _FLAG, _NUMBER = _of("string"), _of("integer"), _of("boolean"), _of("number")
_TEXT_OR_NULL, _NUMBER_OR_NULL = _of("string", or_null=True), _of("number", or_null=True)
_KEY = _of("string", "What names the event in other routes. It is its id, unless that has a source.")
_TIME = _of("string", "ISO 8601. Null for a file's event with no time field.", or_null=True)
_SCORE = _of("number", "The probability of the alert's classes, or else of the likeliest.", or_null=True)
_BY = _of("string", "Who gives it.", or_null=True) | {"maxLength": LONGEST_NAME}
_REASONS = _list(_TEXT, "In words. They are today's model's, unless the prediction has because.")
_TEXTS = _of("object", "The text features, as they were read.")
_TERMS = _list(_object(feature=_TEXT, value={}, weight=_NUMBER))
_LABELED = _object(key=_KEY, label=_TEXT_OR_NULL, by=_TEXT_OR_NULL)
_FOLD = _object(
    id=_TEXT,
    size=_of("integer", "How many near-copies lack a label, with this item."),
    exact=_of("integer", "How many of them have just its text."),
    text=_TEXT,
    variants=_list(_object(key=_KEY, id={}, text=_TEXT, count=_COUNT), "A few other wordings."),
) | {"type": ["object", "null"], "description": "Only with folded. Null for an item that has no near-copy."}
_FILTERS: dict[str, tuple[str, Table]] = {
    "limit": ("How many. Default: 100. A page of large events may have fewer.", from_to(1, MOST_ITEMS)),
    "before": ("The cursor, as the previous page gave it.", _COUNT),
    "since": ("From this time: ISO 8601, or seconds or ms since 1970.", _TEXT),
    "until": ("Before this time.", _TEXT),
    "q": ("Words that must each occur in some value, in any letter case.", _TEXT),
    "labeled": ("Whether it has a label. For the review queue, the default is false.", _FLAG),
    "label": ("The class that it is labeled as.", _TEXT),
    "where": ("FIELD=VALUE, exactly. It may be repeated.", _list(_TEXT)),
}
_PARAMETERS = _FILTERS | {
    "episode": ("Only this episode's.", _TEXT),
    "folded": ("Show near-copies as one item, the oldest of them.", _FLAG),
    "fold": ("Only this fold's.", _TEXT),
    "reasons": ("Add reasons and texts to each item.", _FLAG),
    "key": ("An event's key or id. It may be given 100 times.", _list(_TEXT)),
}
SCHEMAS: Table = {
    "Item": {
        "allOf": [
            named("Prediction"),
            _object(
                {"reasons": _REASONS, "texts": _TEXTS, "fold": _FOLD},
                key=_KEY,
                time=_TIME,
                score=_SCORE,
                event=named("Record"),
                label=_TEXT_OR_NULL,
                by=_TEXT_OR_NULL,
            ),
        ]
    },
    "Episode": _object(
        episode=_TEXT,
        state={"enum": ["open", "closed"]},
        kind={"enum": ["alerts", "sensor"]},
        group=_of("object", "Its values of episodes.per."),
        first=_TIME,
        last=_TIME,
        alerts=_COUNT,
        peak_score=_NUMBER_OR_NULL,
        reasons=_list(_object({"weight": _NUMBER, "fault": _TEXT}, feature=_TEXT)),
        labeled=_of("integer", "How many of its alerts have a label."),
    ),
    "Event": _object(
        key=_KEY,
        time=_TIME,
        event=named("Record"),
        values=_of("object", "Its features, as they are read."),
        texts=_TEXTS,
        prediction={"oneOf": [named("Prediction"), {"type": "null"}], "description": "As far as it is remembered."},
        score=_SCORE,
        reasons=_REASONS,
        label=_TEXT_OR_NULL,
        labels=_list(_object(label=_TEXT_OR_NULL, by=_TEXT_OR_NULL, time=_TIME), "Oldest first. Null is a retraction."),
        now=_object(
            score=_SCORE,
            probabilities=_of("object"),
            toward=_of("string", "The class for which a positive weight argues.", or_null=True),
            because=_TERMS,
            words=_of("object", "By text feature.")
            | {"additionalProperties": _list(_object(word=_TEXT, weight=_NUMBER))},
            readings=_list(
                _object(
                    feature=_TEXT,
                    value=_NUMBER,
                    weight=_NUMBER,
                    **dict.fromkeys(["low", "median", "high"], _NUMBER_OR_NULL),
                ),
                "With the middle 90% of their usual values.",
            ),
        ),
    ),
    "Failure": _object(key=_TEXT, label=_TEXT_OR_NULL, by=_TEXT_OR_NULL, time=_TIME, reason=_TEXT, message=_TEXT),
    "Labels": _object(
        {
            "by": _BY,
            "keys": _list(_KEY, "These events. Give this, episode, fold, where or list.") | {"maxItems": MOST_AT_ONCE},
            "seen": _of(
                "object", "By key, the label or the null that the sender saw. If that has changed, it is a 409."
            ),
            "episode": {"description": "This episode's alerts."},
            "fold": _of("string", "This fold, or for a class that is not the alert's, only the exact copies of key."),
            "key": _KEY,
            "where": _list(_TEXT, "Every remembered event with each FIELD=VALUE."),
            "list": {"enum": ["alerts", "review"], "description": "Those of this list that match filter."},
            "filter": _of("object", "The list's parameters."),
            "overwrite": _of("boolean", "Of many, also change those that have another label."),
            "dry_run": _of("boolean", "Only count. For many, this must come first."),
            "confirm": _of("string", "What the dry run gave."),
        },
        label={"type": ["string", "integer", "boolean", "null"], "description": "Null takes a label back."},
    ),
    "Action": _object(
        {"skipped": _of("integer", "Of an undo: those that have been labeled since.")},
        action=_of("string", "Null if there was nothing to send.", or_null=True),
        count=_COUNT,
        href=_of("string", "Where to see what becomes of them.", or_null=True),
    ),
}


def _read(name: str, summary: str, schema: Table, *parameters: str, path: str | None = None) -> Table:
    listed = [parameter(each, *_PARAMETERS[each]) for each in parameters]
    if path:
        listed.append({"name": path, "in": "path", "required": True, "schema": _TEXT})
    answers = responses("200", summary, schema, *_REFUSALS, "422")
    return {"operationId": name, "summary": summary, "parameters": listed, "responses": answers}


def paths() -> Table:
    overview = _object(
        name=_TEXT,
        classes=_list(_TEXT),
        alert_classes=_list(_TEXT),
        id_field=_TEXT,
        time_field=_TEXT_OR_NULL,
        features=_of("object", "Their types."),
        text_fields=_list(_TEXT),
        has=_of("object") | {"additionalProperties": _FLAG},
        labels_seen=_COUNT,
        counts=_of("object") | {"additionalProperties": _COUNT},
    )
    receipt = _object(
        action=_TEXT,
        done=_FLAG,
        **dict.fromkeys(["count", "pending", "learned", "unchanged", "failed", "labels_seen"], _COUNT),
        failures=_list(named("Failure"), "The first 100."),
        overruled=_list(_LABELED, "Labels that came just before, unseen, and were replaced. The first 100."),
    )
    counted = _object(
        {"not_exact": _COUNT, "note": _TEXT_OR_NULL, "confirm": _TEXT},
        count=_of("integer", "How many would change."),
        already=_COUNT,
        labeled_otherwise=_COUNT,
    )
    queue = "The events chosen for review that lack a label, newest first."
    review = _read("review", queue, _list(named("Item")), *_FILTERS, "folded", "fold", "reasons")
    cast(dict[str, Table], review["responses"])["200"]["headers"] = {
        "Link": {"description": 'The next page, as rel="next", if there is one.', "schema": _TEXT},
        "X-Total-Count": {"description": "How many match, where that is known.", "schema": _COUNT},
    }
    stored = responses("202", "The labels are in the inbox.", named("Action"), *_BODY_REFUSALS)
    label = {
        "operationId": "label",
        "summary": "Label events, or take their labels back.",
        "requestBody": {"required": True, **json(named("Labels"))},
        "responses": responses("200", "What a dry run counted.", counted) | stored,
    }
    undo = _read("undo", "Give an action's events the labels that they had before.", {}, path="action")
    undo |= {"requestBody": json(_object({"by": _BY})), "responses": stored}
    sign_in = {
        "operationId": "signIn",
        "summary": "Trade the token for a session's cookie.",
        "security": [],
        "requestBody": {"required": True, **json(_object(token=_TEXT))},
        "responses": responses("200", "The cookie is set.", _of("object"), "400", "401", "403", "413", "415"),
    }
    sign_out = {
        "operationId": "signOut",
        "summary": "End the session.",
        "responses": responses("200", "The cookie is cleared.", _of("object"), "400", "403"),
    }
    alerts = _read("alerts", "The alerts, newest first.", _page(named("Item")), *_FILTERS, "episode", "reasons")
    failed = _read("failedLabels", "Labels that could not be applied.", _page(named("Failure")), "limit", "before")
    present = _read("presentLabels", "The labels of those that are remembered.", _object(items=_list(_LABELED)), "key")
    return {
        "/v1/console": {"get": _read("overview", "The set-up, and how long each list is.", overview)},
        "/v1/alerts": {"get": alerts},
        "/v1/episodes": {"get": _read("episodes", "The episodes, newest first.", _page(named("Episode")), *_FILTERS)},
        "/v1/review": {"get": review},
        "/v1/events/{id}": {"get": _read("event", "A remembered event.", named("Event"), path="id")},
        "/v1/labels": {"get": present, "post": label},
        "/v1/labels/failed": {"get": failed},
        "/v1/labels/{action}": {"get": _read("action", "What has become of its labels.", receipt, path="action")},
        "/v1/labels/{action}/undo": {"post": undo},
        "/v1/session": {"post": sign_in, "delete": sign_out},
    }
