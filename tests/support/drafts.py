"""Simulated parts, and what `init` drafts for them."""

import random
import tomllib
from pathlib import Path


def drafted(cli, *arguments):
    """The config, which is also saved as draft.toml, and the command's outcome."""
    outcome = cli("init", *arguments)
    Path("draft.toml").write_text(outcome.out, encoding="utf-8")
    return tomllib.loads(outcome.out), outcome


def parts(count=120):
    rng = random.Random(0)
    labels = ["bad" if rng.random() < 0.3 else "ok" for _ in range(count)]
    return [
        {"part": 101 + number, "temp": round(rng.gauss(186 if label == "bad" else 180, 3), 1)}
        | {"speed": rng.randrange(1400, 1600), "verdict": label}
        for number, label in enumerate(labels)
    ]


def write_table(path, rows, delimiter=",", header=True):
    lines = [list(rows[0])] * header + [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
    Path(path).write_text("".join(delimiter.join(line) + "\n" for line in lines), encoding="utf-8")
    return path


def measures(cli, *arguments):
    """What draft.toml achieves, without the counts of records, which depend on how they are sent."""
    figures = cli("evaluate", "draft.toml", *arguments, "--json").json
    assert figures["rejected"] == 0
    return figures["scored"], round(figures["roc_auc"], 6), round(figures["log_loss"], 6)
