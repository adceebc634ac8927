"""The report and the status page, in a real browser."""

import random
import re
import shutil
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import Process, write_config, write_events
from tests.support.needs import need

MARKUP = "</title></style><script>document.title='owned'</script><img src=x onerror=alert(1)>"
TOKEN, FIELD = "<svg/onload=alert(2)>", '"><b id="injected">size'
CONFIG = {
    "features": {FIELD: "number", "note": {"type": "text", "token_pattern": r"\S+"}},
    "alert": {"class": MARKUP, "threshold": 0.7},
}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("dialog", trouble.append)
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "http://127.0.0.1")) or trouble.append(request))
    yield page
    page.close()
    assert not trouble


def events(count=600, seed=0, labeled=2 / 3, flipped=0.0):
    rng = random.Random(seed)
    for number in range(count):
        bad = rng.random() < 0.3
        label = {"label": MARKUP if bad != (rng.random() < flipped) else "fine"} if rng.random() < labeled else {}
        event = {"id": f"<i>{seed}-{number}-{'long' * 15}", FIELD: round(rng.gauss(4 * bad, 1), 2)}
        yield event | {"note": TOKEN if bad and rng.random() < 0.5 else "plain"} | label


def check_layout(page):
    for width, scheme in [(1280, "dark"), (375, "light"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        serious = [each for each in Axe().run(page).response["violations"] if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []


def check_view(page):
    for chart in ("learning", "reliability", "thresholds", "features"):
        assert page.locator(f"#{chart} polyline").first.evaluate("line => line.getTotalLength()") > 100
    assert page.locator("#confusion td[style]").count() == 4
    assert TOKEN in page.locator(".tokens").inner_text() and MARKUP in page.locator(".tokens").inner_text()
    assert FIELD in page.locator("#features li").first.text_content()
    assert page.locator("img, #injected").count() == 0 and page.locator("script").count() == 1
    assert page.title().endswith("streamnb")
    check_layout(page)


def counts(page):
    return [
        int(page.locator(f"#{row} td").first.inner_text().replace(",", "")) for row in ("caught", "missed", "stopped")
    ]


def test_the_report_agrees_with_evaluate_at_any_threshold(cli, page):
    file = write_events("in.jsonl", [*events(), {FIELD: MARKUP}, b"{"])
    cli("evaluate", write_config("c.toml", name=MARKUP, **CONFIG), file, "--report", "out.html")
    page.goto(Path("out.html").resolve().as_uri())
    check_view(page)
    assert page.locator("h1").inner_text() == MARKUP
    assert (
        "2 rejected" in page.locator("#rejected").inner_text() and "line 601" in page.locator("#rejected").inner_text()
    )
    features = Path("c.toml").read_text().partition("alert =")[0]
    seen = set()
    for move in (
        lambda: None,
        lambda: page.fill("#threshold-number", "0.16"),
        lambda: page.press("#threshold-slider", "End"),
    ):
        move()
        Path("pasted.toml").write_text(features + "[alert]\n" + page.locator("#config").inner_text())
        alert = cli("evaluate", "pasted.toml", file, "--json").json["alert"]
        assert counts(page) == [alert["caught"], alert["missed"], alert["false_alarms"]]
        seen.add(alert["caught"])
    assert len(seen) == 3


@pytest.mark.slow
@pytest.mark.gate
def test_a_report_with_many_classes_and_sensors(cli, page):
    rng = random.Random(0)
    rows = [
        {f"s{n}": rng.gauss(k * (n == 417), 1) for n in range(431)} | {"label": f"class {k}"} for k in [*range(20)] * 15
    ]
    cli(
        "evaluate",
        write_config("c.toml", features={"s*": "number"}),
        write_events("in.jsonl", rows),
        "--report",
        "out.html",
    )
    page.goto(Path("out.html").resolve().as_uri())
    assert page.locator("#features li b").first.text_content() == "s417"
    page.fill("#feature-search", "s399")
    expect(page.locator("#features li:visible svg")).to_have_count(1)
    expect(page.locator("#features")).to_contain_text("1 of these 431 match")
    check_layout(page)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.locator("#confusion .scroll").evaluate("box => (box.scrollLeft = 9999, box.scrollLeft)") > 100
    name = page.locator("#confusion th[scope=row]").first.bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] < 375 / 2


@pytest.fixture
def served(tmp_path):
    with Process(tmp_path, "serve", write_config(tmp_path / "c.toml", **CONFIG)) as worker:
        yield worker.ready()


def visit(page, worker):
    page.goto(f"http://127.0.0.1:{worker.port}/")
    return [page.locator(f"#answer-{number}") for number in range(1, 5)]


def test_the_status_page_updates_in_place(served, page):
    working, *_ = visit(page, served)
    expect(working).to_contain_text("Waiting")
    check_layout(page)
    served.post("/v1/events", list(events()))
    expect(page.locator(".tokens")).to_be_visible()
    expect(page.locator("#alert-rows")).to_contain_text(", high (usually")
    check_view(page)
    row = page.locator(f"#{page.locator('#alert-rows tr').nth(5).get_attribute('id')} th")
    assert row.inner_text().endswith("long" * 15)
    page.fill("#threshold-number", "0.3")
    page.focus("#alert-search")
    page.evaluate("document.getElementById('alert-list').scrollTop = 90; scrollTo(0, 150)")
    row.select_text()
    place = row.bounding_box()
    served.post("/v1/events", list(events(50, 1, labeled=0)))
    expect(page.locator("#alert-rows tr").first).to_contain_text("<i>1-")
    assert page.evaluate("getSelection().toString()").strip() == row.inner_text()
    assert row.bounding_box()["y"] == pytest.approx(place["y"], abs=2) and "0.3" in page.locator("#config").inner_text()
    page.fill("#alert-search", "<I>2-")
    page.click("#pause")
    served.post("/v1/events", list(events(50, 2, labeled=0)))
    expect(page.locator("#service")).to_contain_text("700 since start")
    assert page.locator("#alert-rows tr:visible").count() == 0 and page.evaluate("document.activeElement.id") == "pause"
    expect(page.locator("#alerts")).to_contain_text("None of these")
    page.click("#pause")
    expect(page.locator("#alert-rows tr:visible").first).to_contain_text("<i>2-")

    count = page.locator("#service .note").first
    count.select_text()
    for seed in (3, 4, 5):
        served.post("/v1/events", list(events(1000, seed, labeled=0)))
    expect(count).to_have_text("3,700 since start")
    assert page.evaluate("getSelection().toString()").strip().endswith("since start")
    expect(page.locator("#alerts")).to_contain_text(f"The latest 500 of {served.metric('alerts_total'):,.0f}")

    # When a chart gains a tick, its other title takes the node that the upright one had.
    svg = """(inner) => new DOMParser().parseFromString(`<svg>${inner}</svg>`, "text/html").querySelector("svg")"""
    before, after = (
        '<text x="1">0</text><text transform="rotate(-90)">y</text>',
        '<text x="1">0</text><text x="5">x</text>',
    )
    morphed = f"([a, b]) => {{ const old = ({svg})(a); morph(old, ({svg})(b)); return old.innerHTML; }}"
    assert page.evaluate(morphed, [before, after]) == after


def test_it_shows_questions_refusals_and_a_slow_line(served, page):
    working, inputs, _, needs = visit(page, served)
    for _ in range(3):
        served.post("/v1/predict", {FIELD: 1})
    expect(working).to_contain_text("for a prediction")
    expect(page.locator("#service")).to_contain_text("3 to /v1/predict")
    served.post("/v1/events", {FIELD: 1})
    expect(working).to_contain_text(re.compile(r"[1-9]\d* records? a minute"))
    for route in ("/v1/events", "/v1/predict"):
        served.post(route, {FIELD: MARKUP}, code=422)
    expect(inputs).to_contain_text("33% of recent requests were refused")
    expect(needs).to_contain_text("Check what is being posted")
    expect(page.locator("#service .tile", has_text="Rejected").locator(".value")).to_have_text("2")
    assert page.title().startswith("Faulty · ") and page.locator("img").count() == 0


@pytest.mark.slow
@pytest.mark.gate
def test_it_says_since_when_the_input_or_the_model_has_gone_wrong(served, page, tmp_path):
    for seed in range(4):
        served.post("/v1/events", list(events(1000, seed, labeled=1)))
    _, inputs, model, needs = visit(page, served)
    expect(inputs).to_contain_text("Sound")
    served.post("/v1/events", list(events(600, 5, labeled=1, flipped=0.3)))
    expect(model).to_contain_text("Getting worse since")
    served.post("/v1/events", [each | {FIELD: 0.5} for each in events(100, 6, labeled=0)])
    expect(inputs).to_contain_text(f"{FIELD} is stuck at 0.5")
    expect(needs).to_contain_text(f"Check {FIELD}")
    assert served.metric("feature_stuck", feature=FIELD) == 1 and served.metric("feature_stuck", feature="note") == 0

    def onsets():
        expect(page.locator("#service")).to_contain_text("since start")
        return [each.locator("time").get_attribute("datetime") for each in (inputs, model)]

    before = onsets()
    served.until(lambda: time.time() > datetime.fromisoformat(max(before)).timestamp() + 1, "a later second")
    served.kill()
    with Process(tmp_path, "serve", "c.toml") as again:
        again.holds(4600)
        visit(page, again)
        expect(inputs).to_contain_text("is stuck")
        assert onsets() == before and "since before" not in page.locator("#answers").inner_text()


@pytest.mark.slow
@pytest.mark.gate
def test_a_frozen_worker_an_outage_and_their_end(served, page, tmp_path):
    working, *_ = visit(page, served)
    served.signal(signal.SIGSTOP)
    expect(page.locator("#outage")).to_contain_text("does not answer")
    served.kill()
    expect(page.locator("#outage")).to_contain_text("cannot be reached")
    assert "Down since" in page.locator("#outage").inner_text() and page.title().startswith("Down · ")
    with Process(tmp_path, "serve", "c.toml", port=served.port) as again:
        again.ready().post("/v1/events", list(events(10)))
        expect(working).to_contain_text("Working")
        expect(page.locator("#outage")).to_be_empty()
        assert "Down" not in page.title()


def test_a_blocked_output_shows_as_a_stall(tmp_path, page):
    file = write_events(tmp_path / "in.jsonl", events(5000, labeled=0))
    with Process(
        tmp_path, "run", write_config(tmp_path / "c.toml", **CONFIG), "--input", file, stdout=subprocess.PIPE
    ) as worker:
        working, *_ = visit(page, worker.ready())
        expect(working).to_contain_text("Stalled since")
        expect(working).to_contain_text("Writing the output")
        assert worker.get("/nowhere")[0] == 404 and "api = true" in worker.get("/v1/review")[1]
