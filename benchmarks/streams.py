"""The public streams that the benchmarks and some tests read. They are not part of this repository."""

import gzip
import os
import random
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import orjson

DATA = Path(os.environ.get("STREAMNB_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
ABSENT = f"the public data sets are not in {DATA}; set STREAMNB_DATA (see docs/benchmarks.md)"


def require_data():
    if not DATA.exists():
        raise SystemExit(ABSENT)


class Stream(NamedTuple):
    name: str
    texts: tuple = ()
    categories: tuple = ()

    def events(self):
        with gzip.open(DATA / f"{self.name}.jsonl.gz") as file:
            events = [orjson.loads(line) for line in file]
        if self.name == "steel-plates":  # sorted by class
            random.Random(0).shuffle(events)
        return events

    def numbers(self, events):
        return [name for name in events[0] if name not in ("id", "label", "timestamp", *self.texts, *self.categories)]

    def config(self, events):
        features = dict.fromkeys(self.texts, "text") | dict.fromkeys(self.categories, "categorical")
        features |= dict.fromkeys(self.numbers(events), "number")
        return {"features": features, "events": {"classes": classes_of(events)}}

    def example_config(self, events):
        """The example for its kind of event, with its own fields, an alert on its rarest class, and three reasons."""
        tables = tomllib.loads((EXAMPLES / ("spam.toml" if self.texts else "line.toml")).read_text())
        del tables["name"], tables["kafka"]
        tables["alert"]["class"] = Counter(event["label"] for event in events).most_common()[-1][0]
        tables["output"]["explain"] = 3
        return tables | self.config(events)


_ADULT_CATEGORIES = (
    *("workclass", "education", "marital_status", "occupation"),
    *("relationship", "race", "sex", "native_country"),
)
STREAMS = {
    stream.name: stream
    for stream in (
        Stream("sms-spam", texts=("text",)),
        Stream("youtube-spam", texts=("text",), categories=("video", "author")),
        Stream("spamassassin", texts=("subject", "body"), categories=("from_domain",)),
        Stream("ai4i2020", categories=("type",)),
        Stream("secom"),
        Stream("steel-plates", categories=("steel_type",)),
        Stream("elec2"),
        Stream("20news-train", texts=("text",)),
        Stream("bananas"),
        Stream("adult", categories=_ADULT_CATEGORIES),
        Stream("letter"),
        Stream("weather"),
        Stream("tennessee"),
        Stream("chess", categories=tuple(f"f{number}" for number in range(36))),
        Stream("skab"),
    )
}
# The most log loss that the default method may have on each, after the first tenth.
TARGETS = {
    "sms-spam": 0.041,
    "youtube-spam": 0.145,
    "spamassassin": 0.035,
    "ai4i2020": 0.072,
    "secom": 0.219,
    "steel-plates": 0.635,
    "elec2": 0.146,
    "20news-train": 0.920,
    "bananas": 0.258,
    "adult": 0.327,
    "letter": 0.205,
    "weather": 0.420,
    "tennessee": 0.390,
    "chess": 0.052,
    "skab": 0.105,
}
IN_TIME_ORDER = ("spamassassin", "ai4i2020", "secom", "elec2", "weather", "skab")


def classes_of(events):
    return sorted({event["label"] for event in events})


def as_lines(events, labeled_share):
    """JSON, with the label removed from all but a share of the events."""
    rng = random.Random(0)
    return [
        orjson.dumps(event if rng.random() < labeled_share else {k: v for k, v in event.items() if k != "label"})
        for event in events
    ]


def with_late_labels(events, delay):
    """Yield the events without their labels, and each label by id, `delay` events later or else at the end."""
    due = {}
    for number, event in enumerate(events):
        yield {name: value for name, value in event.items() if name != "label"}
        if "label" in event:
            due[number + delay] = {"id": event["id"], "label": event["label"]}
        if number in due:
            yield due.pop(number)
    yield from due.values()
