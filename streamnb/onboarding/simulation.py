"""Simulated streams for the demo. Labels come a little after their events, and only for some of them."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

Event = dict[str, Any]
_LABELED_SHARE, _LABEL_DELAY = 0.25, 40


class Scenario(NamedTuple):
    title: str
    config: dict[str, Any]
    draw: Callable[[random.Random, int], tuple[Event, str]]


def _part(rng: random.Random, number: int) -> tuple[Event, str]:
    shift = ("morning", "evening", "night")[number // 300 % 3]
    weight, temperature, wear = rng.gauss(500, 6), rng.gauss(182, 3), number * 7 % 240
    vibration = rng.lognormvariate(0.3 + wear / 600, 0.3)
    risk = -9.5 + 0.055 * (weight - 500) ** 2 * (weight < 500) + 0.9 * max(temperature - 184, 0) + 1.9 * vibration
    defective = rng.random() < 1 / (1 + math.exp(-1.6 * (risk + 0.8 * (shift == "night"))))
    readings = {"weight": round(weight, 1), "temperature": round(temperature, 1), "vibration": round(vibration, 2)}
    return {"id": f"part-{number}", **readings, "shift": shift}, "defective" if defective else "good"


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


def _message(rng: random.Random, number: int) -> tuple[Event, str]:
    label, other = ("spam", "ham") if rng.random() < 0.15 else ("ham", "spam")
    sources = rng.choices([label, "either", other], [0.62, 0.35, 0.03], k=rng.randint(2, 4))
    text = ", ".join(dict.fromkeys(rng.choice(_PHRASES[source].split("|")) for source in sources))
    return {"id": f"message-{number}", "text": text, "known_sender": rng.random() < (0.8, 0.15)[label == "spam"]}, label


_COMMON = {"feedback": {"window": 10_000}, "output": {"explain": 2}}
SCENARIOS = {
    "line": Scenario(
        "A simulated production line",
        _COMMON
        | {
            "events": {"classes": ["good", "defective"]},
            "features": {"weight": "number", "temperature": "number", "vibration": "number", "shift": "categorical"},
            "alert": {"class": "defective", "costs": {"miss": 4, "false_alarm": 1}},
        },
        _part,
    ),
    "spam": Scenario(
        "Simulated text messages",
        _COMMON
        | {
            "events": {"classes": ["ham", "spam"]},
            "features": {"text": "text", "known_sender": "bernoulli"},
            "alert": {"class": "spam", "threshold": 0.9},
        },
        _message,
    ),
}


def stream(scenario: Scenario, seed: int | None = 0, first: int = 1) -> Iterator[Event]:
    """Events without end, and among them labels that carry only an id."""
    rng, pending = random.Random(seed), deque[Event | None]()
    for number in count(first):
        event, label = scenario.draw(rng, number)
        yield event
        pending.append({"id": event["id"], "label": label} if rng.random() < _LABELED_SHARE else None)
        if len(pending) > _LABEL_DELAY and (feedback := pending.popleft()):
            yield feedback
