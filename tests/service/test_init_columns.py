"""What `init` makes of a column. A reading never becomes a category or an id without a word."""

import random
import string
from collections import Counter

import pytest

from streamnb.onboarding.alert import suggest_alert
from streamnb.onboarding.number_columns import fault_codes
from tests.support.commands import write_events
from tests.support.drafts import drafted, measures, parts, write_table

PARTS = parts()


def written(form, rows):
    return write_table("parts.tsv", rows, "\t") if form == "table" else write_events("parts.jsonl", rows)


def with_column(name, value):
    return [part | {name: value(number, part)} for number, part in enumerate(PARTS)]


@pytest.mark.parametrize("form", ["table", "json"])
@pytest.mark.parametrize(
    ("odd", "tenths"),
    [
        (["Bad Input", "I/O Timeout"], 1),
        (["null", "?", "unavailable"], 3),
        (["Comm Fail"], 7),
        ([-9999], 2),
        (["<0.5", 6553.5], 2),
    ],
)
def test_placeholders_give_what_empty_cells_give(cli, form, odd, tenths):
    def rows(instead):
        return with_column("temp", lambda n, part: instead[n // 10 % len(instead)] if n % 10 < tenths else part["temp"])

    drafted(cli, path := written(form, rows([None])), "--label", "verdict")
    clean = measures(cli, path)
    config, outcome = drafted(cli, written(form, rows(odd)), "--label", "verdict")
    assert Counter(config["features"]["temp"]["missing"]) == Counter(odd) and measures(cli, path) == clean
    assert all(str(each) in outcome.err for each in odd)


SPELLINGS = {
    "units": lambda n, x: f"{x:.0f} rpm",
    "two units": lambda n, x: f"{x} {'kg' if n % 2 else 'g'}",
    "comma": lambda n, x: f"{x}".replace(".", ","),
    "currency": lambda n, x: f"€{x}",
    "accounts": lambda n, x: f"({x})",
    "bounds": lambda n, x: f"<{x}" if n % 3 else f"{x}",
    "some estimates": lambda n, x: f"{x}" if n % 3 else f"{x} (est)",
    "tolerance": lambda n, x: f"{x} ± 0.5",
    "fractions": lambda n, x: f"{x:.0f} {n % 7}/8",
    "powers": lambda n, x: f"{x}x10^3",
    "prefix": lambda n, x: f"T={x}",
    "hex": lambda n, x: hex(int(x * 10)),
    "lakhs": lambda n, x: f"1,{n % 90 + 10},{x:.0f}",
    "zero-padded": lambda n, x: f"{x * 10:06.0f}",
    "packed": lambda n, x: f"{x};{x + 1}",
    "counter": lambda n, x: n,
    "grades": lambda n, x: "more" if n % 5 == 0 else n % 3,
    "a stray list": lambda n, x: [x] if n == 5 else x,
    "a stray flag": lambda n, x: False if n == 5 else x,
}


@pytest.mark.parametrize("form", ["table", "json"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_reading_is_a_number_or_a_warning_names_it(cli, form, spelling):
    path = written(form, with_column("temp", lambda n, part: SPELLINGS[spelling](n, part["temp"])))
    config, outcome = drafted(cli, path, "--label", "verdict", "--id", "part")
    assert config["features"].get("temp") == "number" or "'temp'" in outcome.err
    assert measures(cli, path)[0] > 100


@pytest.mark.parametrize(("name", "value"), [("row spacing", lambda n, _: n % 30), ("NO", lambda n, _: n * 37 % 127)])
def test_a_reading_with_the_name_of_a_code_is_named(cli, name, value):
    assert (
        f"'{name}': its whole" in drafted(cli, written("table", with_column(name, value)), "--label", "verdict")[1].err
    )


@pytest.mark.parametrize(
    ("readings", "codes"),
    [
        ([*range(1200, 2900, 7), -999, 9999], [-999, 9999]),
        ([*range(170, 190), -32768, -9998, -9999, 65535], [-32768, -9999, -9998, 65535]),
        ([*range(170, 190), -1, 3276.7, 999.9, 1e10], [-1, 999.9, 3276.7, 1e10]),
        ([*range(170, 190), *[-5555] * 3], [-5555]),
        ([1, 2, 3, 4, 5, 99], [99]),
        ([*range(170, 190), 4000], []),
        ([*range(170, 190), 0, 0, 0], []),
        ([*range(0, 800, 7), 999, 255, -1], []),
        ([-1, 0, 1], []),
    ],
)
def test_fault_codes(readings, codes):
    assert fault_codes(readings) == codes


def test_numbered_sensors_share_their_fault_code(cli):
    rng = random.Random(0)
    rows = [
        part | {f"s{k}": -9999 if n % 40 == k else round(rng.random(), 3) for k in range(25)}
        for n, part in enumerate(PARTS)
    ]
    config, outcome = drafted(cli, written("table", rows), "--label", "verdict")
    assert config["features"]["s*"] == {"type": "number", "missing": [-9999]} and "and 22 more: -9999" in outcome.err


@pytest.mark.parametrize(
    ("name", "values", "is_sensitive"),
    [
        ("video", ["aB3x", "Ab3X", "zzzz"], True),
        ("video", ["".join(random.Random(n).choices(string.ascii_letters, k=5)) + "7" for n in range(7)], True),
        ("user_id", ["ab", "AB", "cd"], True),
        ("shift", ["night", "Night", "NIGHT", "day"], False),
        ("maker", ["McLaren", "mclaren", "DeWalt"], False),
    ],
)
def test_letter_case_counts_in_ids(cli, name, values, is_sensitive):
    config, _ = drafted(
        cli, written("table", with_column(name, lambda n, _: values[n % len(values)])), "--label", "verdict"
    )
    assert config["features"][name] == (
        {"type": "categorical", "case_sensitive": True} if is_sensitive else "categorical"
    )


@pytest.mark.parametrize(
    ("usual", "others", "default"),
    [
        (False, [True], False),
        (0, [1, 2, 5], 0),
        ("(absent)", ["JAMMED", "SLOW"], "(absent)"),
        (None, [180.5, 181.5, 179.0], None),
    ],
)
def test_a_field_that_is_left_out_at_its_default(cli, usual, others, default):
    rng = random.Random(1)
    rows = with_column(
        "jam", lambda n, part: rng.choice(others) if rng.random() < 0.2 + 0.4 * (part["verdict"] == "bad") else usual
    )
    drafted(cli, path := written("json", rows), "--label", "verdict")
    sent_in_full = measures(cli, path)
    written("json", [{name: value for name, value in row.items() if value is not usual} for row in rows])
    config, _ = drafted(cli, path, "--label", "verdict")
    feature = config["features"]["jam"]
    assert (feature == "number" if default is None else feature["default"] == default) and measures(
        cli, path
    ) == sent_in_full


@pytest.mark.parametrize(("name", "options"), [("serial", []), ("ICCID", []), ("part", ["--id", "part"])])
def test_rounded_ids_are_named(cli, name, options):
    path = written("table", with_column(name, lambda n, _: f"8.9652{n % 3}E+19"))
    config, outcome = drafted(cli, path, "--label", "verdict", *options)
    assert "spreadsheet" in outcome.err and name not in config["features"]


@pytest.mark.parametrize("key", [lambda n: f"p-{n}", lambda n: n, lambda n: f"2026-01-05 {n // 60:02}:{n % 60:02}"])
@pytest.mark.parametrize(("tag", "value"), [("tag", "value"), ("Messgröße", "Wert")])
def test_a_row_for_each_tag_is_named(cli, key, tag, value):
    rows = [
        {"unit": key(n), tag: name, value: part[name], "verdict": part["verdict"]}
        for name in ("temp", "speed")
        for n, part in enumerate(PARTS)
    ]
    config, outcome = drafted(cli, written("table", rows), "--label", "verdict")
    assert f"long format: each 'unit' repeats, with one row for each '{tag}'" in outcome.err
    assert "unit" not in config["features"]


def test_an_id_that_repeats_is_no_feature_but_a_lot_is_one(cli):
    rows = [part | {"part": f"p{part['part']}", "lot": f"L{n // 10}"} for n, part in enumerate(PARTS) for _ in range(3)]
    config, outcome = drafted(cli, written("table", rows), "--label", "verdict")
    assert set(config["features"]) == {"temp", "speed", "lot"} and "'part' looks like an id that repeats" in outcome.err


@pytest.mark.parametrize(
    ("counts", "alert"),
    [
        ({"spam": 1005, "ham": 951}, ("spam", None)),
        ({"FAILED": 900, "passed": 100}, ("FAILED", None)),
        ({"0": 9661, "1": 339}, ("1", 0.03)),
        (
            {"No Failure": 9652, "Heat Dissipation Failure": 112, "Random Failures": 9},
            ("Heat Dissipation Failure", 0.01),
        ),
        ({"not_spam": 40, "junk": 60}, ("junk", None)),
        ({"ok": 1000, "defective": 9}, None),
        ({"0": 951, "1": 1005}, None),
        ({"sport": 500, "politics": 400, "cars": 30}, None),
    ],
)
def test_the_alert_is_sensible_or_none(counts, alert):
    assert suggest_alert(Counter(counts)) == alert
