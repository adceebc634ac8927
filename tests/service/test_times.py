"""An event's time: how it may be spelled, and what becomes of an event whose time is bad."""

import pytest

from streamnb import ConfigError, EventError
from streamnb.schema.times import milliseconds
from tests.support.pipelines import Driven, sent

MOMENT = 1_772_352_000_000  # 2026-03-01T08:00:00Z
POSTS = {"text": "text", "posts": {"type": "count", "per": "author", "within": "1m"}}


@pytest.mark.parametrize(
    "spelled",
    [
        *("2026-03-01T08:00:00Z", "2026-03-01 08:00", "2026-03-01t08:00:00z", "2026-03-01T09:00:00.000+01:00"),
        *("2026-03-01 08:00:00 UTC", "2026/03/01 08:00:00", "2026-3-1 8:00", "01.03.2026 08:00:00", " 1772352000 "),
        *("01-Mar-2026 08:00:00", "01-MAR-26 8:00 AM", "Sun, 01 Mar 2026 08:00:00 +0000", "1.772352e9"),
        *(MOMENT // 1000, MOMENT / 1000, MOMENT, MOMENT * 1000, MOMENT * 10**6, {"$date": "2026-03-01T08:00:00Z"}),
    ],
)
def test_each_spelling_gives_the_same_moment(spelled):
    assert milliseconds(spelled) == MOMENT


@pytest.mark.parametrize(
    ("spelled", "cause"),
    [
        ("03/01/2026 08:00", "day or the month"),
        ("13/01/2026", "day or the month"),
        ("soon", "ISO 8601"),
        ("2026-02-30", "ISO 8601"),
        (True, "ISO 8601"),
        ([MOMENT], "ISO 8601"),
        (1e300, "ISO 8601"),
        ("1e999", "ISO 8601"),
        (-5, "between the years"),
        ("0001-01-01T00:00:00+05:00", "between the years"),
    ],
)
def test_a_bad_one_names_its_cause(spelled, cause):
    with pytest.raises(EventError, match=cause):
        milliseconds(spelled)


@pytest.mark.parametrize("feedback", [None, {}])
def test_it_rejects_an_event_and_leaves_no_trace(feedback):
    run = Driven(POSTS, events={"time": "at"}, feedback=feedback, output={"copy": ["posts"]})
    post = {"text": "hello", "author": "ann"}
    answers = run.feed([post | {"id": 1, "at": "soon"}, post | {"id": 2}, post | {"id": 3, "at": 5}])
    assert run.reasons == ["bad_time", "missing_time"]
    assert "'at'" in run.dead[1].message
    assert [each["fields"] for each in answers] == [{"posts": 1}]


def test_a_label_needs_no_time_and_may_have_any():
    run = Driven(POSTS, events={"time": "at"}, feedback={})
    run.feed([{"id": n, "text": "hello", "at": 5} for n in (1, 2)])
    run.feed([{"id": 1, "label": "ham"}, {"id": 2, "label": "ham", "at": "last Tuesday"}])
    assert run.outcomes == {"predicted": 2, "joined": 2}


def test_with_no_time_field_it_is_the_records_and_a_file_has_none():
    run = Driven(POSTS, output={"copy": ["posts"]})
    posts = [sent({"text": "hi", "author": "ann"})._replace(timestamp=MOMENT + 40_000 * n) for n in range(3)]
    assert [each["fields"]["posts"] for each in run.feed([*posts, {"text": "hi"}])] == [1, 2, 2]
    assert run.reasons == ["missing_time"]
    assert "under [events]" in run.dead[0].message


def test_no_pattern_takes_it_and_it_may_be_nested_or_have_two_names():
    run = Driven({"*": "number"}, events={"time": ["meta.at", "at"]})
    run.feed([{"x": 1, "at": 5, "label": "a"}, {"x": 2, "meta": {"at": "soon"}}])
    assert run.pipeline.model.fields.known == {"x"}
    assert run.reasons == ["bad_time"]


@pytest.mark.parametrize("within", ["10", "0s", "ten minutes", "5w", 10])
def test_a_bad_length_is_refused(within):
    with pytest.raises(ConfigError, match="within"):
        Driven({"text": "text", "posts": {"type": "count", "within": within}})
