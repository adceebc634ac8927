"""The console, in a real browser. Most tests share one worker, and each finds its own events by a word of its own."""

import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.service.test_pages import MARKUP, browser, check_layout, page  # noqa: F401
from tests.support import console_api, forum
from tests.support.commands import Process, write_config
from tests.support.deployment import Deployment

# ruff: noqa: F811  (the fixtures that are imported above)
pytestmark = [pytest.mark.slow, pytest.mark.gate]
PHONE = {"width": 375, "height": 760}
SPAM = "win free prize click cash"
TABLES = {"review": {"budget": 0.999999, "random_share": 1.0}, "limits": {"max_event_bytes": 2**20}}


class Forum(Process):
    def teach(self):
        self.ready().post("/v1/events", list(forum.comments(300)))
        self.holds(300)
        return self

    def say(self, *events):
        self.post("/v1/events", list(events))
        self.until(
            lambda: self.request("GET", f"/v1/events/{quote(events[-1]['id'], safe='')}")[0] == 200, "the events"
        )

    def spam(self, word, number, **fields):
        """Raise alerts with the ids word0 and up. They are listed newest first."""
        self.say(*({"id": f"{word}{n}", "text": f"{SPAM} {word}", "author": word} | fields for n in range(number)))

    def labels(self, *keys):
        return [console_api.event(self, key)["label"] for key in keys]

    def comes_to(self, **labels):
        self.until(lambda: self.labels(*labels) == list(labels.values()), str(labels))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    with Forum(directory, "serve", forum.config(directory / "c.toml", **TABLES)) as worker:
        yield worker.teach()


def visit(page, worker, view):
    page.goto(f"http://127.0.0.1:{worker.port}/#/{view}")


def rows(page):
    return page.locator("#rows > li")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(place, name):
    place.get_by_role("button", name=name).click()


def expect_notice(page, text):
    expect(page.locator("#progress")).to_contain_text(text)


def test_alerts_by_keyboard(served, page):
    served.spam("keys", 4)
    visit(page, served, "")
    page.fill("#me", "ann")
    expect(page.locator("#latest")).to_contain_text("keys3")
    press(page, "Enter", "a")
    expect(rows(page).first).to_contain_text("keys3")
    press(page, "/")
    page.keyboard.type("keys\n")
    expect(page.locator(".listing:not([aria-busy]) #list-count")).to_have_text("4 alerts")
    expect(page.locator(".event mark.for").first).to_have_text("win")
    press(page, "2", "1", "j", "2")
    served.comes_to(keys3="spam", keys2="ham", keys1=None, keys0="spam")
    expect_notice(page, "keys0 is spam. Learned")
    press(page, "k", "k", "2")
    expect_notice(page, re.compile(r"keys2 is spam. Learned. Its score went from .+ to "))
    press(page, "0")
    expect_notice(page, "keys2 has no label now. Learned")
    for label in ("spam", "ham"):
        press(page, "u")
        served.comes_to(keys2=label)
    expect(rows(page).nth(1)).to_contain_text("✓ ham by ann")
    check_layout(page)

    press(page, "Enter")
    expect(page).to_have_url(re.compile("#/events/keys2$"))
    expect(page.locator(".history li")).to_have_text(
        [re.compile(f"^{each} by ann") for each in ("ham", "spam", "Taken back", "spam", "ham")]
    )
    press(page, "Escape")
    expect(rows(page).nth(1)).to_be_focused()
    expect(page.locator("#search")).to_have_value("keys")
    press(page, "?")
    page.get_by_label("Use these keys").uncheck()
    press(page, "Escape")
    expect(page.locator("#dialog")).to_be_hidden()
    press(page, "2")
    assert rows(page).nth(1).get_by_role("button", pressed=True).inner_text() == "ham"


@pytest.mark.parametrize("width", [1280, 375])
def test_an_event_and_its_author_by_mouse(served, page, width):
    word = "wide" if width > 1000 else "narrow"
    served.spam(word, 3, age=99.5)
    served.say({"id": f"{word}-quiet", "author": word, "text": "lunch friday thanks"})
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, served, f"alerts?q={word}")
    click(rows(page).first, "as ham")
    expect_notice(page, f"{word}2 is ham. Learned")
    rows(page).nth(1).locator(".excerpt").click()
    card = page.locator(".event")
    expect(card.locator("h2")).to_have_text(f"{word}1")
    expect(card.locator(".readings .unusual")).to_contain_text(re.compile(r"age99.5 highusually 2\d.* to \d\d"))
    expect(card.locator(".why")).to_contain_text(
        re.compile(r"When it came.+likely spam.+Weighed when it came, for: .*text")
    )

    click(card, f"Label all where author is {word}")
    expect(page.locator("#many-counts")).to_contain_text("3 events will be labeled spam.1 event has another label")
    assert served.labels(f"{word}1") == [None]
    page.get_by_label("Also change those").check()
    click(page, "Label 4 events")
    expect_notice(page, "Labeled 4 events spam. Learned")
    expect(card.get_by_role("button", pressed=True)).to_contain_text("spam")
    keys = [f"{word}{each}" for each in (0, 1, 2, "-quiet")]
    assert served.labels(*keys) == ["spam"] * 4
    click(page, "Undo")
    expect_notice(page, "Undid spam for 4 events")
    assert served.labels(*keys) == [None, None, "ham", None]
    check_layout(page)


def test_filters_paging_and_labeling_all_that_match(served, page):
    served.spam("many", 120)
    visit(page, served, "alerts")
    total = console_api.read(served, "/v1/alerts")["total"]
    expect(page.locator("#list-count")).to_have_text(f"The newest 50 of {total}")
    served.spam("later", 1)
    expect(page.get_by_role("button", name="Newer")).to_be_visible()
    expect(rows(page).first).to_contain_text("many119")
    click(page, "Newer")
    expect(rows(page).first).to_contain_text("later0")

    click(page, "More filters")
    page.fill("#filter-field", "author")
    page.fill("#filter-value", "many")
    page.get_by_role("button", name="Filter", exact=True).click()
    page.select_option("[aria-label=Period]", "Last hour")
    page.select_option("[aria-label='Which to show']", "Not labeled")
    page.reload()
    expect(page.locator("#list-count")).to_have_text("The newest 50, of more")
    for shown in (100, 120):
        click(page, "Show more")
        expect(rows(page)).to_have_count(shown)
    expect(page.locator("#list-count")).to_have_text("120 alerts")

    press(page, "m")
    expect(page.locator("#many-confirm")).to_have_text("Label 120 events")
    served.say({"id": "many-uncounted", "text": SPAM, "author": "many"})
    press(page, "Enter")
    expect_notice(page, "Labeled 120 events spam. Learned")
    assert served.labels("many0", "many119", "many-uncounted", "later0") == ["spam", "spam", None, None]
    page.fill("#search", "nowhere")
    expect(page.locator("#list-message")).to_contain_text("Nothing matches")
    click(page, "More filters")
    page.fill("#filter-until", "2001-01-01T00:00")
    page.get_by_role("button", name="Filter", exact=True).click()
    page.fill("#search", "")
    expect(page).to_have_url(re.compile("^(?!.*q=).*until=200"))
    expect(page.locator("#list-message")).to_contain_text("Nothing matches")
    click(page, "Remove the filter: Until")
    expect(rows(page)).to_have_count(1)


def test_the_queue_folds_near_copies_and_clears_only_exact_ones(served, page):
    text = "Hello quokka friends, please have a look at my brand new channel about cooking and travel in the mountains"
    copies = [text] * 3 + [f"{text} at evil.example", text.replace("cooking", "baking")]
    served.say(
        {"id": "alone", "text": "a quokka at lunch"},
        *({"id": f"copy{n}", "text": each} for n, each in enumerate(copies)),
    )
    page.set_viewport_size(PHONE)
    visit(page, served, "review?q=quokka")
    expect(page.locator(".fold h3")).to_have_text("5 near-copies, 3 with exactly this text")
    assert sorted(page.locator(".fold ins, .fold del").all_text_contents()) == [
        "adds at evil.example",
        "adds baking",
        "drops cooking",
    ]
    check_layout(page)
    press(page, "1")
    expect(page.locator("#many-counts")).to_contain_text("3 events will be labeled ham.2 events have other wording")
    press(page, "Enter")
    expect(page.locator(".event h2")).to_have_text("alone")
    expect_notice(page, "Learned")
    press(page, "1")
    expect(page.locator(".fold h3")).to_contain_text("2 near-copies")
    click(page, "As a list")
    click(rows(page), "Label 2 copies")
    click(page, "Label 2 events")
    served.comes_to(copy0="ham", copy1="ham", copy2="ham", copy3="spam", copy4="spam", alone="ham")
    click(page, "One at a time")
    expect(page.locator("#list-message")).to_contain_text("Nothing matches")


def test_two_people_do_not_undo_each_other_unawares(served, page):
    served.spam("both", 2)
    visit(page, served, "alerts?q=both")
    expect(rows(page)).to_have_count(2)
    console_api.label(served, keys=["both0", "both1"], label="ham", by=MARKUP[:40])
    expect(rows(page).first).to_contain_text(f"ham by {MARKUP[:40]}, meanwhile")
    for place, choice in enumerate(["Keep theirs", "Change it to spam"]):
        click(rows(page).nth(place), "as spam")
        expect(page.locator("#dialog")).to_contain_text(f"{MARKUP[:40]} labeled both{1 - place} ham meanwhile")
        click(page, choice)
    expect_notice(page, "both0 is spam. Learned")
    assert served.labels("both1", "both0") == ["ham", "spam"]
    console_api.label(served, keys=["both0"], label="ham", by="bob")
    click(page, "Undo")
    expect_notice(page, "Nothing was undone. 1 event had been labeled again")


def test_users_text_stays_text_however_large(served, page):
    key = f"{MARKUP} ?#/%ü\u202e"
    mail = '<html><img src="/pixel"><link rel=stylesheet href=/sheet><a href="javascript:alert(1)">win</a>'
    extra = {f"field{n}": "x" * 300 for n in range(300)} | {MARKUP: {"deep": [MARKUP]}}
    served.say({"id": key, "author": 2**63 - 1, "text": f"{mail} hostile {SPAM} {'w' * 200_000}"} | extra)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    for view in ("", "review?q=hostile", "alerts?q=hostile", f"events/{quote(key, safe='')}"):
        visit(page, served, view)
        expect(page.locator("#view" if view else "#latest")).to_contain_text(mail)
        assert page.locator("img, iframe, body link, [href^=javascript]").count() == 0
    expect(page.locator(".event h2")).to_have_text(key)
    click(page, "Show all 200,")
    click(page, "Show all 302")
    expect(page.locator(".fields li").last).to_contain_text(f'["{MARKUP}"]')
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    click(page, f"Label all where author is {2**63 - 1}")
    click(page, "Label 1 event")
    served.comes_to(**{key: "spam"})
    assert not [url for url in requested if not re.match(rf"http://127.0.0.1:{served.port}/($|[#?]|v1/)", url)]


def test_a_mails_html_stays_text_and_loads_nothing(tmp_path, page):
    def mail(subject, html):
        return f"From: a@b.example\nSubject: {subject}\nContent-Type: text/html\n\n{html}\n".encode()

    tables = {"features": {"subject": "text", "body": "text"}, "events": {"unwrap": "mail"}, "feedback": {}}
    config = write_config(tmp_path / "mail.toml", alert={"class": "spam", "threshold": 0.5}, **tables)
    with Process(tmp_path, "serve", config) as worker:
        worker.ready()
        for number in range(30):
            label, text = ("spam", SPAM) if number % 2 else ("ham", "see you at lunch")
            worker.post(f"/v1/events?label={label}", mail(number, text), 202, Content_Type="message/rfc822")
        loaded = f"http://127.0.0.1:{worker.port}/loaded"
        html = f'<img src="{loaded}"><link rel="stylesheet" href="{loaded}"><script>fetch("{loaded}")</script>'
        html += f"<p><b>{SPAM}</b> &lt;img src={loaded}&gt;</p>"
        worker.post("/v1/events?id=m1", mail(f'<img src="{loaded}">', html), 202, Content_Type="message/rfc822")
        worker.until(lambda: worker.request("GET", "/v1/events/m1")[0] == 200, "the mail")
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        visit(page, worker, "alerts")
        expect(rows(page).first).to_contain_text("m1")
        visit(page, worker, "events/m1")
        expect(page.locator(".event").last).to_contain_text(f"{SPAM} <img src={loaded}>")
        expect(page.locator(".event mark.for", has_text="prize")).to_be_visible()
        assert page.locator("main img, main script, .event b").count() == 0
        assert requests and not any(url.endswith("/loaded") for url in requests)


def test_an_erased_event_goes_from_every_view_that_is_open(served, browser):
    text = f"{SPAM} and read the long story of the wombat that went to the market on a rainy day"
    served.say({"id": "stays", "text": text}, {"id": "q-179", "author": "Quentin", "text": f"{text} zorblax"})
    views = "", "alerts?q=wombat", "review?q=wombat", "review?as=list&q=wombat", "events/q-179"
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        pages = [context.new_page() for _ in views]
        for tab, view in zip(pages, views):
            visit(tab, served, view)
            expect(tab.locator("main")).to_contain_text("zorblax")
        served.post("/v1/events", {"id": "q-179", "erase": True})
        for tab in pages:
            expect(tab.locator("main")).not_to_contain_text(re.compile("zorblax|q-179|Quentin"))
            assert not re.search("zorblax|q-179|Quentin", tab.content())
        expect(pages[1].locator("#rows")).to_contain_text("stays")
        expect(pages[-1].locator("#view")).to_contain_text("No such event")


def test_a_label_that_cannot_be_applied_is_shown(served, page):
    served.spam("gone", 1)
    visit(page, served, "alerts?q=gone")
    expect(rows(page)).to_have_count(1)
    page.route("**/v1/labels?*", lambda route: route.abort())  # so that the page does not hear of the erasure
    served.post("/v1/events", [{"id": "gone0", "erase": True}, {"id": "never-came", "label": "spam", "by": "bob"}])
    served.until(lambda: served.request("GET", "/v1/events/gone0")[0] == 404, "the erasure")
    press(page, "2")
    expect(page.locator("#troubles")).to_contain_text("Not saved: spam for gone0")
    expect(rows(page).get_by_role("button", pressed=True)).to_have_count(0)
    page.get_by_role("link", name="Not applied").click()
    expect(rows(page).first).to_contain_text("spam for never-cameby bob")
    check_layout(page)
    click(page, "Dismiss")
    expect(page.locator("#troubles")).to_be_empty()


@contextmanager
def another_site():
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


ATTEMPTS = """async ([origin, key]) => {
  const sent = { credentials: "include", method: "POST" };
  const json = { "Content-Type": "application/json" };
  const bodies = { "/v1/labels": { keys: [key], label: "ham" }, "/v1/events": { id: key, label: "ham" } };
  const tries = ["/", "/v1/console", "/v1/alerts", `/v1/events/${key}`].flatMap((path) =>
    ["cors", "no-cors"].map((mode) => fetch(origin + path, { credentials: "include", mode })));
  for (const [path, value] of Object.entries(bodies)) {
    const [url, body] = [origin + path, JSON.stringify(value)];
    tries.push(...["cors", "no-cors"].map((mode) => fetch(url, { ...sent, body, headers: json, mode })));
    tries.push(fetch(url, { ...sent, body: new Blob([body]), mode: "no-cors" }));
  }
  const frame = Object.assign(document.createElement("iframe"), { src: `${origin}/#/events/${key}` });
  await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
  return (await Promise.all(tries.map((each) => each.then((answer) => answer.text(), () => "")))).join("");
}"""


def check_that_another_site_gets_nothing(context, worker, key):
    """Its port differs and its host does not, so the browser sends it even a SameSite cookie."""
    with another_site() as address, context.new_page() as other:
        other.goto(address)
        assert other.evaluate(ATTEMPTS, [f"http://127.0.0.1:{worker.port}", key]) == ""
        assert other.frames[1].locator("#views").count() == 0
    assert worker.metric("http_requests_total", route="/v1/labels", code="403")


def test_another_site_can_neither_read_nor_label(served, browser):
    served.spam("foreign", 1)
    accepted = served.metric("http_requests_total", code="202")
    with browser.new_context() as context:
        check_that_another_site_gets_nothing(context, served, "foreign0")
    assert served.metric("http_requests_total", code="202") == accepted and served.labels("foreign0") == [None]


def test_signing_in_empty_lists_an_outage_and_a_restart(tmp_path, browser):
    class Guarded(Forum):
        def request(self, *arguments, **headers):
            return super().request(*arguments, Authorization="Bearer open-sesame-0123456789", **headers)

    config = forum.config(tmp_path / "c.toml", http={"token": "open-sesame-0123456789"}, **TABLES)
    with Guarded(tmp_path, "serve", config) as worker, browser.new_context() as context:
        page = context.new_page()
        visit(page, worker.ready(), "review")
        page.get_by_label("Token").fill("wrong\n")
        press(page, "Enter")
        expect(page.locator("#refusal")).to_have_text("That is not the token.")
        check_layout(page)
        page.get_by_label("Token").fill("open-sesame-0123456789")
        page.get_by_label("Your name").fill("ann")
        click(page, "Sign in")
        expect(page.locator("#list-message")).to_have_text("Nothing is waiting for review.")
        press(page, "a")
        expect(page.locator("#list-message")).to_contain_text("No alerts yet")
        worker.teach().spam("kept", 2)
        expect(rows(page)).to_have_count(2)
        assert page.evaluate("document.cookie") == ""
        check_that_another_site_gets_nothing(context, worker, "kept0")
        came = rows(page).first.locator("time").get_attribute("datetime")

        worker.kill()
        press(page, "2")
        expect(page.locator("#troubles")).to_contain_text("not saved: spam for kept1. The worker cannot be reached")
        expect(page).to_have_title(re.compile("^Down · Alerts"))
        press(page, "r")
        expect(page.locator("#list-message")).to_contain_text("could not be loaded")
        with Guarded(tmp_path, "serve", config, port=worker.port) as again:
            again.ready()
            expect(page.locator(".event")).to_contain_text("kept")
            click(page.locator("#troubles"), "Try again")
            again.comes_to(kept1="spam", kept0=None)
            press(page, "a")
            expect(rows(page).first).to_contain_text("spam by ann")
            assert rows(page).first.locator("time").get_attribute("datetime") == came
            click(page, "Sign out")
            expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("name", ["line", "spam"])
def test_a_label_changes_the_demos_model(tmp_path, page, name):
    with Process(tmp_path, "demo", name, "--serve", "--rate", "0.1") as demo:
        demo.ready().until(lambda: demo.metric("reviews_total"), "the queue")
        visit(page, demo, "review?as=list")
        expect(page.locator(".event .why")).to_contain_text("By the model now")
        rows(page).filter(has_not_text="copies").first.locator(".excerpt").click()
        press(page, "1")
        expect_notice(page, "Learned. Its score went from")
        demo.stop()


def test_episodes_are_labeled_as_one_and_a_class_can_be_added(tmp_path, page):
    config = forum.config(tmp_path / "c.toml", events={}, episodes={"per": "author", "quiet": 3})
    with Forum(tmp_path, "serve", config) as worker:
        visit(page, worker.teach(), "episodes")
        expect(page.locator("#list-message")).to_contain_text("No episodes yet")
        worker.spam("over", 3)
        worker.say(*({"id": f"calm{n}", "author": "over", "text": "lunch friday thanks"} for n in range(4)))
        expect(rows(page)).to_contain_text([re.compile("author over.*Over.*3 alerts, up to .*text")])
        worker.spam("going", 4, author=MARKUP[:30])
        click(page, "Newer")
        expect(rows(page).first).to_contain_text(f"author {MARKUP[:30]}Still going")
        check_layout(page)
        click(rows(page).first, "as spam")
        click(page, "Label 4 events")
        expect(rows(page).first).to_contain_text("4 alerts, 4 labeled")
        assert worker.labels("going0", "going3", "over0") == ["spam", "spam", None]
        press(page, "j", "Enter")
        expect(rows(page)).to_contain_text(["over2", "over1", "over0"])
        click(page.locator(".event"), "Other")
        page.keyboard.type("scam\n")
        expect(page.locator(".event")).to_contain_text("scam3")
        press(page, "3")
        worker.comes_to(over2="scam", over1="scam", over0=None)


# A worker that takes about 30 records a second while a file says so, and so is behind on any machine.
SLOWED = """
import os, time
from streamnb.cli import main
from streamnb.transports.kafka.batch_limit import BatchLimit

def slowly(limit, *sizes, committed=BatchLimit.committed):
    committed(limit, *sizes)
    if os.path.exists("slowly"):
        limit.bytes = 1024
        time.sleep(0.3)

BatchLimit.committed = slowly
main()
"""


def test_a_kafka_worker_with_a_backlog(broker, tmp_path, page):
    deployment = Deployment(broker, tmp_path, **forum.TABLES)
    deployment.send([*forum.comments(300), {"id": "early", "text": SPAM}])
    with deployment.start(command=[sys.executable, "-c", SLOWED]) as worker:
        worker.ready().holds(300)
        visit(page, worker, "events/early")
        click(page, "as ham")
        expect_notice(page, "early is ham. Learned")
        (tmp_path / "slowly").touch()
        deployment.send(forum.comments(10_000, prefix="late"))
        click(page, "as spam")
        expect_notice(page, "early is spam. It is saved, and will be learned")
        press(page, "s")
        expect(page.locator("#answer-1")).to_contain_text(re.compile(r"Behind\s+\d,\d{3} records are waiting"))
        expect(page.locator("#service")).to_contain_text(re.compile(r"Lag\d,\d{3}"))
        (tmp_path / "slowly").unlink()
        expect_notice(page, "early is spam. Learned")
        expect(page.locator("#answer-1")).to_contain_text("with 0 waiting")
