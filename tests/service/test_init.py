import random
from pathlib import Path

import pytest

from benchmarks.streams import DATA
from tests.support.commands import write_events
from tests.support.drafts import drafted
from tests.support.needs import needs_data


def test_each_kind_of_column(cli):
    rng = random.Random(0)

    def event(number):
        bad = rng.random() < 0.2
        return {
            "orderId": f"o-{number}",
            "created": f"2026-01-{1 + number % 28:02} 10:00",
            "sent_at": 1_700_000_000 + rng.randrange(10**6),
            "plant": "north",
            "weight": rng.choice([round(rng.gauss(5 + bad, 1), 2)] * 9 + ["N/A"]),
            "machine_id": rng.randrange(4),
            "rush": rng.choice(["yes", "no"]),
            'odd "name"\n': rng.choice("abc"),
            "note": " ".join(rng.choices(["late", "dented", "fine", "box", "wet"], k=6)),
            "embedding": [rng.random() for _ in range(3)],
            "tags": rng.sample("abcdef", rng.randrange(3)),
            "probe": {"volts": rng.random()},
            "scrap_code": rng.choice("XY") if bad else None,
            "verdict": "${BAD}" if bad else "Good",
        }

    config, outcome = drafted(cli, write_events("orders.jsonl", map(event, range(300))), "--label", "verdict")
    assert config["events"] == {"id": "orderId", "label": "verdict", "classes": ["Good", "$${BAD}"]}
    assert config["features"] == {
        "weight": "number",
        "machine_id": "categorical",
        "rush": "bernoulli",
        'odd "name"\n': "categorical",
        "note": "text",
        "embedding": {"type": "vector", "size": 3},
        "tags": "multinomial",
        "probe.volts": "number",
    }
    assert "'scrap_code' may give the label away" in outcome.err
    assert cli("evaluate", "draft.toml", "orders.jsonl", "--json").json["scored"] == 300


def test_a_wrong_label_field_is_named_with_the_nearest(cli):
    path = write_events("in.jsonl", [{"x": 1, "verdict": "a"}])
    assert "did you mean 'verdict'" in cli("init", path, "--label", "verdikt", code=2).err


READINGS = [
    "Air temperature [K]",
    "Process temperature [K]",
    "Rotational speed [rpm]",
    "Torque [Nm]",
    "Tool wear [min]",
]


@needs_data
@pytest.mark.parametrize(
    ("name", "label", "options", "identifier", "features"),
    [
        ("raw/ai4i2020.csv", "Machine failure", [], "UDI", {"Type": "categorical"} | dict.fromkeys(READINGS, "number")),
        ("raw/spam.csv", "v1", ["--encoding", "latin-1"], None, {"v2": "text"}),
        ("raw/SMSSpamCollection", "label", ["--columns", "label,text"], None, {"text": "text"}),
        ("raw/Youtube01-Psy.csv", "class", [], "COMMENT_ID", {"AUTHOR": "categorical", "CONTENT": "text"}),
        ("spamassassin.jsonl.gz", "label", [], "id", {"subject": "text", "from_domain": "categorical", "body": "text"}),
        ("secom.jsonl.gz", "label", [], "id", {"sensor_*": "number"}),
    ],
)
def test_public_files_as_found(cli, name, label, options, identifier, features):
    config, _ = drafted(cli, DATA / name, "--label", label, *options)
    assert (config["events"].get("id"), config["features"]) == (identifier, features)
    figures = cli("evaluate", "draft.toml", DATA / name, "--json", *options).json
    assert figures["rejected"] == 0 and figures["log_loss"] < figures["baselines"]["base_rate"]["log_loss"]


def test_a_spreadsheets_error_cells_units_and_placeholders(cli):
    rows = [
        f"{n},{'#DIV/0!' if n % 10 == 3 else n * 7 % 31},{n * 3 % 50}.5%,{('ok', 'ng', 'ok', 'n/a')[n % 4]}"
        for n in range(100)
    ]
    Path("export.csv").write_text("\n".join(["Part No,Width,Yield,Result", *rows]))
    config, outcome = drafted(cli, "export.csv", "--label", "Result")
    assert config["features"] == {"Width": {"type": "number", "missing": ["#DIV/0!"]}, "Yield": "number"}
    assert "'Yield' in '%' as bare numbers" in outcome.err and "'n/a' is taken as a class" in outcome.err
    assert "would overwrite" in cli("evaluate", "draft.toml", "export.csv", "--report", "export.csv", code=2).err


@pytest.mark.parametrize(
    ("field", "value", "copies", "is_on"),
    [
        ("id", lambda number: f"p{number}", 1, True),
        ("serial_no", lambda number: 7000 + number, 1, True),
        ("id", lambda number: f"p{number}", 2, True),
        ("id", lambda number: f"p{number % 100}", 1, False),
        ("id", lambda number: f"p{number}" if number else None, 1, False),
        ("shift", lambda number: "ab"[number % 2], 1, False),
    ],
)
def test_feedback_is_on_where_each_event_has_its_own_id(cli, field, value, copies, is_on):
    rng = random.Random(0)
    events = [{field: value(n), "weight": rng.gauss(5, 1), "label": rng.choice("xy")} for n in range(120)]
    config, _ = drafted(cli, write_events("parts.jsonl", events * copies), "--label", "label")
    assert ("feedback" in config) == is_on
    assert "120 learned" in cli("run", "draft.toml", "--input", "parts.jsonl").err
