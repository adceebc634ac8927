"""The report and the status page, in a real browser."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.commands import Process, write_config, write_events
from tests.support.needs import need

MARKUP = "</title></style><script>document.title='owned'</script><img src=x onerror=alert(1)>"
TOKEN, FIELD = "<svg/onload=alert(2)>", '"><b id="injected">size'
CONFIG = {
    "features": {FIELD: "number", "note": {"type": "text", "token_pattern": r"\S+"}},
    "alert": {"class": MARKUP, "threshold": 0.7},
    "output": {"explain": 2},
}


@pytest.fixture
def page():
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.on("dialog", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.resource_type == "document" or trouble.append(request))
        yield page
        browser.close()
    assert not trouble


def events():
    rng = random.Random(0)
    for number in range(600):
        bad = rng.random() < 0.3
        label = {"label": MARKUP if bad else "fine"} if number % 3 else {}
        yield {"id": f"<i>{number}", FIELD: rng.gauss(2 * bad, 1), "note": TOKEN if bad else "plain"} | label


def check_view(page):
    for chart in ("learning", "reliability", "thresholds", "distributions"):
        assert page.locator(f"#{chart} polyline").first.evaluate("line => line.getTotalLength()") > 100
    assert page.locator("#thresholds text.mark").text_content() == "alert at 0.70"
    assert page.locator("#confusion td[style]").count() == 4
    assert TOKEN in page.locator(".tokens").inner_text() and MARKUP in page.locator(".tokens").inner_text()
    assert FIELD in page.locator("#weights").inner_text()
    assert page.locator("script, img, #injected").count() == 0 and page.title().endswith("streamnb")
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_report(cli, page):
    cli(
        "evaluate",
        write_config("c.toml", name=MARKUP, **CONFIG),
        write_events("in.jsonl", events()),
        "--report",
        "out.html",
    )
    page.goto(Path("out.html").resolve().as_uri())
    check_view(page)
    assert page.locator("h1").inner_text() == MARKUP


def test_the_status_page(tmp_path, page):
    config = write_config(tmp_path / "c.toml", **CONFIG)
    with Process(tmp_path, "run", config, "--input", "-", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as worker:
        assert "No prediction has been compared" in worker.ready().get("/")[1]
        worker.child.stdin.write(write_events(tmp_path / "in.jsonl", events()).read_bytes())
        worker.child.stdin.flush()
        worker.until(lambda: "Strongest tokens" in worker.get("/")[1], "the model's picture")
        page.goto(f"http://127.0.0.1:{worker.port}/")
        check_view(page)
        assert "<i>" in page.locator("#alerts").inner_text() and "400" in page.locator("#service").inner_text()
        assert worker.get("/nowhere")[0] == 404


def test_the_demo_is_live(tmp_path, page):
    with Process(tmp_path, "demo", "--serve") as demo:
        demo.until(lambda: demo.metric("model_labels"), "labels")
        page.goto(f"http://127.0.0.1:{demo.port}/")
        before = page.locator("#service").inner_text()
        page.wait_for_event("load")  # it refreshes by itself
        assert page.locator("#service").inner_text() != before
        demo.stop()
