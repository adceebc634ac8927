"""A simulated forum, on which one author's words appear nowhere else."""

import random

from tests.support.commands import write_config

TABLES = {
    "features": {
        "text": "text",
        "author": "categorical",
        "length": {"type": "number", "per": "author"},
        "age": "number",
    },
    "events": {"classes": ["ham", "spam"]},
    "alert": {"class": "spam", "threshold": 0.8},
    "feedback": {},
}
SECRETS = [b"zorblax", b"Quentin", b"quentin", b"q-17"]
_WORDS = {
    "ham": ["lunch", "song", "video", "great", "thanks", "friday", "really", "nice"],
    "spam": ["win", "free", "prize", "click", "cash", "now", "nice"],
}


def comments(count, seed=0, labeled=True, prefix="c"):
    rng = random.Random(seed)
    for number in range(count):
        label = "spam" if rng.random() < 0.3 else "ham"
        text = " ".join(rng.choices(_WORDS[label], k=rng.randint(2, 6)))
        event = {"id": f"{prefix}{number}", "author": f"user{rng.randrange(8)}", "text": text, "length": len(text)}
        yield event | {"age": round(rng.gauss(30, 5), 3)} | ({"label": label} if labeled else {})


def quentins():
    """One that is labeled, one that was, one that was corrected, and one that never was."""
    for number in range(4):
        yield {
            "id": f"q-17{number}",
            "author": "Quentin",
            "text": f"buy zorblax{'abcd'[number]} now",
            "length": 9,
            "age": 31.4159,
        }
    yield from ({"id": f"q-17{number}", "label": "spam"} for number in range(3))
    yield {"id": "q-171", "retract": True}
    yield {"id": "q-172", "label": "ham"}


def secrets_in(*paths):
    files = [each for path in paths for each in ([path] if path.is_file() else path.iterdir()) if each.is_file()]
    return {(file.name, secret) for file in files for secret in SECRETS if secret in file.read_bytes()}


def config(path, **tables):
    return write_config(path, **{name: table for name, table in (TABLES | tables).items() if table is not None})
