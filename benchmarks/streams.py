"""The public streams that the benchmarks and some tests read. They are not part of this repository."""

import gzip
import os
import random
from pathlib import Path
from typing import NamedTuple

import orjson

DATA = Path(os.environ.get("STREAMNB_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
ABSENT = f"the public data sets are not in {DATA}; set STREAMNB_DATA (see docs/benchmarks.md)"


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
    )
}
# The most log loss that the default method may have on each, after the first tenth.
TARGETS = dict(zip(STREAMS, (0.052, 0.220, 0.050, 0.085, 0.222, 0.790, 0.160, 0.950)))


def classes_of(events):
    return sorted({event["label"] for event in events})


def as_lines(events, labeled_share):
    """JSON, with the label removed from all but a share of the events."""
    rng = random.Random(0)
    return [
        orjson.dumps(event if rng.random() < labeled_share else {k: v for k, v in event.items() if k != "label"})
        for event in events
    ]
