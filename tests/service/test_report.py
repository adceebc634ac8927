"""The report's threshold, words and tables, in a real browser."""

import random
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import expect

from streamnb.pipeline.questions import Explained
from streamnb.report.words import alert_reasons
from tests.service.test_pages import browser, check_layout, counts, page  # noqa: F401 (fixtures)
from tests.support.commands import Process, write_events
from tests.support.pipelines import Driven

# ruff: noqa: F811 (likewise)
FEATURES = '[features]\nx = "number"\n'


def parts(count, shares, seed=0):
    """Each kind of defect lies its own distance from the good parts."""
    rng = random.Random(seed)
    for _ in range(count):
        (label,) = rng.choices(["ok", *shares], [1 - sum(shares.values()), *shares.values()])
        yield {"x": round(rng.gauss({"ok": 0, "dent": 3, "crack": -3}[label], 1), 3), "label": label}


def open_report(cli, page, config, events):
    Path("c.toml").write_text(config)
    cli("evaluate", "c.toml", write_events("in.jsonl", events), "--report", "out.html")
    page.goto(Path("out.html").resolve().as_uri())


def check_pasted(cli, page):
    """Do as the page says, and find that the config does what the page foretold. Returns its [alert]."""
    config = Path("c.toml").read_text()
    if "replace all the lines under [alert]" in page.inner_text("#config-advice"):
        config = "".join(config.partition("[alert]\n")[:2])
    Path("pasted.toml").write_text(config + page.inner_text("#config"))
    alert = tomllib.loads(Path("pasted.toml").read_text())["alert"]
    assert alert["threshold"] == float(page.input_value("#threshold-number"))
    found = cli("evaluate", "pasted.toml", "in.jsonl", "--json").json["alert"]
    assert counts(page) == [found["caught"], found["missed"], found["false_alarms"]] or alert.get("on_novel")
    return alert


def test_a_rare_defect_can_have_a_very_low_threshold(cli, page):
    open_report(cli, page, FEATURES, parts(6000, {"dent": 0.005}))
    stopped = []
    for threshold in ("0.00123", "0.0002", "0.000031"):
        page.fill("#threshold-number", threshold)
        assert check_pasted(cli, page) == {"class": "dent", "threshold": float(threshold)}
        stopped.append(counts(page)[2])
    assert stopped[0] < stopped[1] < stopped[2]
    page.press("#threshold-slider", "Home")
    assert check_pasted(cli, page)["threshold"] == 1e-6
    page.fill("#threshold-number", "0.000123456")
    expect(page.locator("#threshold-note")).to_contain_text("These counts are for 0.00013")
    page.fill("#threshold-number", "7")
    expect(page.locator("#threshold-note")).to_contain_text("at most 1")
    assert "threshold = 0.000123456" in page.inner_text("#config")


@pytest.mark.parametrize(
    ("rule", "kept"),
    [("budget = 0.07\non_novel = true", {"on_novel": True}), ("costs = { miss = 20, false_alarm = 1 }", {})],
)
def test_the_lines_replace_any_rule_and_keep_the_rest(cli, page, rule, kept):
    open_report(cli, page, f'{FEATURES}[alert]\nunless = "ok"\n{rule}\n', parts(600, {"dent": 0.1}))
    alert = check_pasted(cli, page)
    assert alert == {"unless": "ok", "threshold": alert["threshold"]} | kept
    if kept:
        caught, _, stopped = counts(page)
        assert 0.06 * 600 < caught + stopped <= 0.07 * 600
    else:
        assert alert["threshold"] == 1 / 21


def test_any_kind_of_defect_can_be_chosen_and_the_choice_outlasts_back(cli, page):
    open_report(cli, page, FEATURES, parts(900, {"dent": 0.15, "crack": 0.05}))
    assert check_pasted(cli, page) == {"unless": "ok", "threshold": 0.5}
    page.select_option("#threshold-class", label="dent")
    page.fill("#threshold-number", "0.2")
    before = counts(page), page.input_value("#threshold-slider")
    Path("other.html").write_text("elsewhere")
    page.goto(Path("other.html").resolve().as_uri())
    page.go_back()
    expect(page.locator("#config")).to_contain_text("threshold = 0.2")
    assert check_pasted(cli, page) == {"class": "dent", "threshold": 0.2}
    assert (counts(page), page.input_value("#threshold-slider")) == before
    assert page.inner_text("#caught th") == "“dent” caught"
    assert page.locator("#threshold-charts figure:visible").get_attribute("data-line") == 'class = "dent"'
    check_layout(page)


def test_on_a_live_page_the_box_and_the_lines_agree_as_a_budget_moves(tmp_path, page):
    (tmp_path / "c.toml").write_text(f'{FEATURES}[alert]\nclass = "dent"\nbudget = 0.1\n')
    with Process(tmp_path, "serve", "c.toml") as worker:
        page.goto(f"http://127.0.0.1:{worker.ready().port}/")
        for seed, share in enumerate([0.03, 0.88]):
            worker.post("/v1/events", list(parts(500, {"dent": share, "crack": 0.1}, seed)))
            expect(page.locator("#thresholds > p")).to_contain_text(["these 499", "these 999"][seed])
            lines = tomllib.loads(page.inner_text("#config"))
            assert lines == {
                "class": ["dent", "crack"][seed],
                "threshold": float(page.input_value("#threshold-number")),
            }
            shown = page.locator("#threshold-charts figure:visible").get_attribute("data-line")
            assert page.input_value("#threshold-class") == shown == page.inner_text("#config .classes")
            page.select_option("#threshold-class", label="crack")  # whose place in the list then changes


def test_numbers_are_named_and_small_shares_are_shown(cli, page):
    rng = random.Random(0)
    events = [
        {f"s{n}": rng.gauss(k * (n == 0), 1) for n in range(60)}
        | {"text": f"call {rng.randrange(10**10, 10**11)} for 150p" if k == 0 else "hello"}
        | {"label": f"kind {k}"}
        for k in [*range(4)] * 60
    ]
    open_report(cli, page, '[features]\n"s*" = "number"\ntext = "text"\n', events)
    tokens = page.inner_text(".tokens")
    assert "a number of 11 digits" in tokens and "a number of 3 digits, then “p”" in tokens and "000" not in tokens
    shares = [float(each.rstrip("%")) for each in page.locator("#feature-rows td:last-child").all_text_contents()]
    assert min(shares) > 0 and sum(shares) == pytest.approx(100, abs=2)


@pytest.mark.parametrize(
    ("name", "sent", "value", "novel", "words"),
    [
        ("x", 10.5, 10.5, [], "x 10.5, on the high side (usually"),
        ("x", 9.4, 9.4, [], "x 9.4, on the low side (usually"),
        ("x", 7, 7, [], "x 7, low (usually"),
        ("x", -90, -90, ["x"], "x -90, far below anything seen"),
        ("x", 9.4, "falling over the last few readings", [], "x, falling over the last few readings"),
        ("posts", 12, "12 events", [], "posts, 12 events within 1h, which reaches alert_at = 12"),
        ("x", None, None, [], "x is missing"),
        ("v", [0.1, 9], [0.1, 9], [], "v[1] 9, high (usually"),
        ("v", [-9, 0.1], None, [], "v[0] -9, low (usually"),
        ("text", "win 150p", "000p", [], "a number of 3 digits, then “p” in text"),
        ("text", "w1n", None, [], "the wording of text"),
    ],
)
def test_each_reason_says_which_way_it_points(taught, name, sent, value, novel, words):
    explained = Explained({name: sent}, [{"feature": name, "value": value, "weight": 1.0}])
    (reason,) = alert_reasons(taught, taught.health.report(), explained, novel)
    assert reason.startswith(words)


@pytest.fixture(scope="module")
def taught():
    rng = random.Random(0)
    run = Driven(
        {"x": "number", "v": {"type": "vector", "size": 2}, "text": "text"}
        | {"posts": {"type": "count", "within": "1h", "alert_at": 12}},
        history={},
        events={"time": "time"},
        alert={"class": "a", "threshold": 0.5},
    )
    run.feed(
        {"x": rng.gauss(10, 1), "v": [rng.gauss(0, 1), rng.gauss(0, 1)], "text": f"a {n}", "label": "ab"[n % 2]}
        | {"time": 10**9 + n}
        for n in range(600)
    )
    return run.pipeline
