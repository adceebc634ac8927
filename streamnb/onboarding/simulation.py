"""Simulated streams for the demo. Labels come a little after their events, and only for some of them."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from streamnb.schema.times import iso

Event = dict[str, Any]
_LABELED_SHARE, _LABEL_DELAY = 0.25, 40
_START = 1_767_600_000  # the simulated clock's, in seconds
_LOT_PERIODS = 20


class Scenario(NamedTuple):
    title: str
    config: dict[str, Any]
    records: Callable[[random.Random, int], Iterator[Event]]  # given the number from which ids count


def _labeled_later(
    draw: Callable[[random.Random, int], tuple[Event, str]], kind: str
) -> Callable[..., Iterator[Event]]:
    """Make a stream of one event a second, with labels among them that carry only an id."""

    def records(rng: random.Random, first: int) -> Iterator[Event]:
        pending = deque[Event | None]()
        for second in count():
            fields, label = draw(rng, second)
            name = f"{kind}-{first + second}"
            yield {"id": name, "time": iso(1000 * (_START + second))} | fields
            pending.append({"id": name, "label": label} if rng.random() < _LABELED_SHARE else None)
            if len(pending) > _LABEL_DELAY and (feedback := pending.popleft()):
                yield feedback

    return records


def _part(rng: random.Random, second: int) -> tuple[Event, str]:
    """Most defects stand alone, but now and then the oven overheats for a minute."""
    shift = ("morning", "evening", "night")[second // 300 % 3]
    overheats = 3000 <= second % 4000 < 3060
    weight, temperature, wear = rng.gauss(500, 6), rng.gauss(182 + 11 * overheats, 3), second * 7 % 240
    vibration = rng.lognormvariate(0.3 + wear / 600, 0.3)
    risk = -9.5 + 0.055 * (weight - 500) ** 2 * (weight < 500) + 0.9 * max(temperature - 184, 0) + 1.9 * vibration
    defective = rng.random() < 1 / (1 + math.exp(-1.6 * (risk + 0.8 * (shift == "night"))))
    readings = {"weight": round(weight, 1), "temperature": round(temperature, 1), "vibration": round(vibration, 2)}
    return readings | {"shift": shift}, "defective" if defective else "good"


_PHRASES = {
    "ham": "see you at lunch|running ten minutes late|can you call me back|thanks for yesterday|"
    "meeting moved to friday|did you get the tickets|happy birthday|pick up some milk|the train is delayed|"
    "are you free tonight|we won the match",
    "spam": "claim your prize now!|you have won £500|free entry this week|urgent: verify your account|"
    "reply WIN to 80082|cheap loans approved today|click the link to collect|limited offer, 70% off|"
    "your parcel is on hold|call 0906 170 1461",
    "either": "hello|call me|today only|let me know|good news|check this out|tomorrow|please reply|thank you|"
    "don't forget",
}


def _message(rng: random.Random, second: int) -> tuple[Event, str]:
    """Now and then, one sender floods the others with an innocent text."""
    if second % 4000 >= 3900 and second % 2:
        text = f"lovely photos, {rng.choice(['visit', 'view', 'open'])} my page for more of them"
        return {"sender": f"guest-{second // 1000}", "text": text, "known_sender": False}, "spam"
    label, other = ("spam", "ham") if rng.random() < 0.15 else ("ham", "spam")
    sources = rng.choices([label, "either", other], [0.62, 0.35, 0.03], k=rng.randint(2, 4))
    text = ", ".join(dict.fromkeys(rng.choice(_PHRASES[source].split("|")) for source in sources))
    is_known = rng.random() < (0.8, 0.15)[label == "spam"]
    return {"sender": f"user-{rng.randrange(3000)}", "text": text, "known_sender": is_known}, label


def _historian(rng: random.Random, first: int) -> Iterator[Event]:
    """Two pumps, read every ten seconds. One clogs now and then, and the lab fails the lots that it made meanwhile."""
    verdicts = deque[Event]()
    flows = {"A": 32.0, "B": 32.0}
    for period in count():
        for place, pump in enumerate(flows):
            lot, into_lot = divmod(period, _LOT_PERIODS)
            is_clogged = lot % 14 in (5 + 6 * place, 6 + 6 * place)
            flows[pump] += 0.7 * (32 - 1.6 * is_clogged - flows[pump]) + rng.gauss(0, 0.5)
            readings = {"flow": flows[pump], "pressure": rng.gauss(2.1 + 0.2 * is_clogged, 0.15)}
            if period % 3 == 0:
                readings["temperature"] = rng.gauss(68, 1)
            row = {"time": iso(1000 * (_START + 10 * period)), "pump": pump, "lot": f"{pump}{first + lot}"}
            yield from (row | {"tag": tag, "value": round(value, 2)} for tag, value in readings.items())
            if into_lot == _LOT_PERIODS - 1:
                verdicts.append({"lot": row["lot"], "label": "failed" if is_clogged else "passed"})
            if len(verdicts) > 4:
                yield verdicts.popleft()


_COMMON = {"feedback": {"window": 200_000}, "review": {"budget": 0.005, "random_share": 0}, "output": {"explain": 2}}
SCENARIOS = {
    "line": Scenario(
        "A simulated production line",
        _COMMON
        | {
            "events": {"classes": ["good", "defective"], "time": "time"},
            "features": {"weight": "number", "temperature": "number", "vibration": "number", "shift": "categorical"},
            "history": {},
            "alert": {"class": "defective", "costs": {"miss": 4, "false_alarm": 1}},
            "episodes": {"open": [6, 8]},  # defects are so common here that two in three prove nothing
        },
        _labeled_later(_part, "part"),
    ),
    "spam": Scenario(
        "Simulated text messages",
        _COMMON
        | {
            "events": {"classes": ["ham", "spam"], "time": "time"},
            "features": {
                "text": "text",
                "known_sender": "bernoulli",
                "posts": {"type": "count", "per": "sender", "within": "5m"},
                "copies": {"type": "copies", "from": "text", "within": "2m", "alert_at": 12},
            },
            "alert": {"class": "spam", "threshold": 0.9},
            "episodes": {"per": "sender", "open": [3, 3], "quiet": "2m"},
        },
        _labeled_later(_message, "message"),
    ),
    "plant": Scenario(
        "A simulated plant's historian",
        _COMMON
        | {
            "events": {"classes": ["passed", "failed"], "time": "time"},
            "tags": {"per": "pump", "every": "10s"},
            "features": {"flow": "number", "pressure": "number", "temperature": "number"},
            "history": {"per": "pump"},
            "feedback": {"window": 200_000, "lot": "lot", "lot_verdict": "all"},
            "alert": {"class": "failed", "threshold": 0.5},
            "episodes": {"per": "pump"},
        },
        _historian,
    ),
}


def stream(scenario: Scenario, seed: int | None = 0, first: int = 1) -> Iterator[Event]:
    """Records without end."""
    return scenario.records(random.Random(seed), first)
