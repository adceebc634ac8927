"""A simulated historian's stream that uses all of the past, and what must hold of it whenever its labels come."""

import random
from collections import Counter
from datetime import datetime

import orjson

from streamnb.deployment.choice import deployment_of
from streamnb.schema.times import iso

_LOT = 4  # periods
_BURST_SECONDS = 27  # from one of a machine's bursts to its next
START = 1_772_352_000
DERIVED = ["flow~~short", "flow~~long", "flow~~step", "runs", "copies"]
# No label ever says "jam", so alerts come from `alert_at` alone, whatever a worker has learned by then.
TABLES = {
    "features": {
        "flow": "number",
        "remark": "text",
        "runs": {"type": "count", "per": "machine", "within": "5s", "alert_at": 4},
        "copies": {"type": "copies", "from": "remark", "within": "4s"},
    },
    "events": {"time": "at"},
    "tags": {"every": "1s", "per": "machine"},
    "history": {"per": "machine"},
    "feedback": {"lot": "lot", "lot_verdict": "all"},
    "alert": {"class": "jam", "threshold": 0.9},
    "episodes": {"per": "machine", "quiet": 2},
    "output": {"copy": ["flow", "remark", *DERIVED]},
}
# For a heavy stream, since each copied field costs time. Every reading of the flow shows in its long mean.
BRIEF_TABLES = TABLES | {"output": {"copy": ["flow~~long", "runs", "copies"]}}
_CREWS = ["red fox den ash", "blue jay sky elm", "grey owl barn oak", "gold eel reef fir", "pink ant hill yew"]


class Plant:
    """Each machine runs in bursts, which `alert_at` takes for floods. Labels come later, by id or by lot."""

    def __init__(self, seed=0, machines=3):
        self._rng = random.Random(seed)
        self._seconds = dict.fromkeys(range(machines), 0)
        self._open = dict.fromkeys(range(machines), 0)  # each one's count of periods
        self._unlabeled = []
        self._lots = {}
        self.labels = {}

    def records(self, periods):
        """Yields each with its key."""
        rng = self._rng
        for _ in range(periods):
            machine = rng.choice(list(self._seconds))
            self._open[machine] += 1
            self._seconds[machine] += 1 if self._open[machine] % 9 < 6 else 7
            at, name = START + self._seconds[machine], f"m{machine}"
            lot, into_lot = divmod(self._open[machine], _LOT)
            reading = {"at": at, "machine": name, "lot": f"{name}-{lot}"}
            yield name, reading | {"tag": "remark", "value": f"{_CREWS[machine]} {at}"}
            if self._open[machine] % 3:  # or else it is held
                yield name, reading | {"tag": "flow", "value": round(rng.gauss(30, 2), 2)}
            self._lots.setdefault(reading["lot"], []).append(f"{name}@{iso(1000 * at)}")
            if into_lot == 0 and lot % 2 == 0:  # the odd lot before this one is tested whole
                tested = f"{name}-{lot - 1}"
                self.labels |= dict.fromkeys(self._lots.pop(tested), verdict := rng.choice(["good", "bad"]))
                yield f"{tested}@", {"lot": tested, "label": verdict}
            elif into_lot == 0:
                self._unlabeled += self._lots.pop(f"{name}-{lot - 1}")
            if len(self._unlabeled) > 3 and rng.random() < 0.6:
                key = self._unlabeled.pop(rng.randrange(3))
                self.labels[key] = rng.choice(["good", "bad"])
                yield key, {"id": key, "label": self.labels[key]}


def facts(lines):
    """What the past gave each prediction."""
    found = [orjson.loads(line) for line in lines]
    return sorted((each["id"], each["alert"], "episode" in each, orjson.dumps(each["fields"])) for each in found)


def episodes(lines):
    """Their records, but for the ids, which differ from partition to partition. Each id is used once or twice."""
    found = [orjson.loads(line) if isinstance(line, bytes) else dict(line) for line in lines]
    assert set(Counter((each["episode"], each["state"]) for each in found).values()) == {1}
    return sorted(
        (each["group"]["machine"], each["state"], each["first"], each["last"], each["alerts"]) for each in found
    )


def is_near(moment, others):
    """Whether it is within a burst of one of the others. Each is a time, or an event's id."""

    def seconds(text):
        return datetime.fromisoformat(text.rpartition("@")[2]).timestamp()

    return any(abs(seconds(moment) - seconds(other)) < _BURST_SECONDS for other in others)


def taught(store):
    """Each label of a ledger, with the derived fields from which it was learned."""
    found = {}
    for number, key, applied in store.standing_labels():
        if "@" in key:
            _, changes, *_ = orjson.loads(store.recall([number], 1)[number].labeled_value)
            found[key] = applied.label, [changes[name] for name in DERIVED]
    return found


def taught_under(config):
    with deployment_of(config) as deployment, deployment.ledger() as (_, store):
        return taught(store)
