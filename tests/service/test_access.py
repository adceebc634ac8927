"""Who may read users' data or post a label: over real sockets, and from a real browser."""

import base64
import json
import os
import select
import shutil
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request
from playwright.sync_api import sync_playwright

from streamnb.config import HttpSettings
from streamnb.server.access import Access
from streamnb.server.connections import MOST_CONNECTIONS
from streamnb.server.console_routes import CONSOLE_ROUTES
from streamnb.server.routes import API_ROUTES, ROUTES
from streamnb.server.sessions import LIFE_SECONDS, Sessions
from tests.service.test_api import EVENT, Server, raw
from tests.support import forum
from tests.support.commands import Process
from tests.support.needs import need

TOKEN = "s3:cret"  # a colon also ends a Basic user name
BASIC = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
OPEN = {"/metrics", "/livez", "/readyz"}
EVERY_ROUTE = ROUTES | API_ROUTES | CONSOLE_ROUTES


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """It has no token, and shows an alert with Quentin's id and words."""
    with Server(tmp_path_factory.mktemp("access"), review={"budget": 0.5}) as server:
        alert = EVENT | {"id": "q-179", "author": "Quentin", "text": "win free cash zorblaxa"}
        server.teach().post("/v1/events", [*forum.quentins(), alert])
        server.until(lambda: "q-179" in server.get("/v1/alerts")[1], "the alert")
        yield server


@pytest.mark.parametrize("path", sorted(EVERY_ROUTE))
def test_a_foreign_host_gets_only_probes_and_metrics_and_those_hold_no_users_text(local, path):
    local.post("/v1/predict?zorblax=Quentin", EVENT, 400)
    local.request("GET", "/v1/zorblax")
    local.request("GET", "/v1/events/q-179")
    code, answer = local.request(EVERY_ROUTE[path].methods[0], path.format(id="q-179", action="a"), Host="a.example")
    assert code == (200 if path in OPEN else 403)
    assert [secret for secret in [*forum.SECRETS, b"user1", b"prize"] if secret.decode() in str(answer)] == []


def test_without_a_token_only_json_to_a_loopback_host_is_taken(local):
    assert local.post("/v1/predict", EVENT, 403, Host="localhost.example")["reason"] == "forbidden_host"
    assert local.post("/v1/events", EVENT, 415, Content_Type="text/plain")["reason"] == "unsupported_media_type"
    assert local.post("/v1/predict", EVENT, Host="[::1]:80", Content_Type="Application/JSON; charset=utf-8")


@pytest.mark.parametrize(
    ("listen", "peer", "headers", "code"),
    [
        ("0.0.0.0:9464", "127.0.0.1", {}, None),  # as through `kubectl port-forward`
        ("[::]:9464", "::1", {}, None),
        ("0.0.0.0:9464", "192.0.2.7", {}, 403),
        ("0.0.0.0:9464", "192.0.2.7", {"X-Real-Ip": "127.0.0.1"}, 403),
        ("0.0.0.0:9464", "127.0.0.6", {"X-Forwarded-Proto": "http"}, 403),  # a service mesh's sidecar
        ("0.0.0.0:9464", "127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}, 403),
        ("127.0.0.1:9464", "127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}, None),  # the user's own proxy
    ],
)
def test_a_loopback_host_is_not_enough_from_the_network(listen, peer, headers, code):
    request = make_mocked_request("GET", "/", {"Host": "localhost:9464"} | headers).clone(remote=peer)
    refusal = Access(HttpSettings(listen=listen)).refusal(request, is_page=True)
    assert (refusal and refusal.code) == code


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "http://localhost:9464"}, 200),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-origin"}, 200),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 403),
    ],
)
def test_a_post_from_another_site_is_refused(local, headers, code):
    assert local.post("/v1/predict", EVENT, code, Host="localhost:9464", **headers)


def test_another_sites_page_can_link_to_the_status_page_and_do_nothing_else(local, tmp_path):
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    address = f"http://127.0.0.1:{local.port}"
    (tmp_path / "index.html").write_text(f'<iframe src="{address}/"></iframe><a href="{address}/">status</a>')
    other = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=other.serve_forever, daemon=True).start()
    before = local.metric("http_requests_total", route="/v1/events", code="403") or 0
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.goto(f"http://127.0.0.1:{other.server_port}/")
            assert "q-179" not in page.frames[1].content()
            fetch = "([address, options]) => fetch(address, options).then(each => each.text(), () => 'refused')"
            assert page.evaluate(fetch, [f"{address}/v1/review", {}]) == "refused"
            page.evaluate(fetch, [f"{address}/v1/events", {"method": "POST", "mode": "no-cors", "body": "{}"}])
            assert local.metric("http_requests_total", route="/v1/events", code="403") == before + 1
            for path in "/", "/v1/alerts", "/v1/events/q-179":
                assert page.evaluate(fetch, [address + path, {"credentials": "include"}]) == "refused"
            label = json.dumps({"keys": ["q-179"], "label": "ham"})
            for options in {"mode": "no-cors"}, {"headers": {"Content-Type": "application/json"}}:
                page.evaluate(fetch, [f"{address}/v1/labels", {"method": "POST", "body": label} | options])
            assert local.metric("http_requests_total", route="/v1/labels", code="202") is None
            with page.expect_response(lambda response: "?have=" in response.url) as refreshed:
                page.click("a")
            assert refreshed.value.status == 200 and "q-179" in page.evaluate(fetch, ["/v1/alerts", {}])
    finally:
        other.shutdown()
        other.server_close()


def test_a_token_guards_the_api_and_the_page(tmp_path):
    with Server(tmp_path, http={"token": TOKEN}) as server:
        assert server.ready().get("/metrics")[0] == 200
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Bearer sécret", TOKEN, BASIC):
            assert server.post("/v1/events", EVENT, 401, Authorization=wrong)["reason"] == "unauthorized"
        assert server.request("GET", "/v1/review")[0] == server.request("GET", "/v1/openapi.json")[0] == 401
        server.post("/v1/events", EVENT, Authorization=f"Bearer {TOKEN}", Host="forum.example", Origin="https://a.test")
        given = ["", "Basic !", "Basic YTpi", BASIC, f"bearer {TOKEN}"]
        assert [server.request("GET", "/?have=", Authorization=each)[0] for each in given] == [401, 401, 401, 200, 200]
        assert server.request("GET", "/", Authorization=BASIC, Sec_Fetch_Site="cross-site")[0] == 403
        assert TOKEN not in server.log


def exchange(connection, method, path, body=None, **headers):
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    connection.request(method, path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.headers, response.read().decode()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A server with TLS and a token, and a client's context that trusts it."""
    directory = tmp_path_factory.mktemp("tls")
    openssl = need(shutil.which("openssl"), "OpenSSL")
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    subprocess.run([openssl, *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=directory, check=True)
    with Server(directory, http={"token": TOKEN, "tls_cert": "cert.pem", "tls_key": "key.pem"}) as server:
        server.until(lambda: "https://127.0.0.1" in server.log, "the listener")
        yield server, ssl.create_default_context(cafile=directory / "cert.pem")


def test_clients_that_never_shake_hands_count_and_give_way(secure):
    server, trust = secure
    with ExitStack() as stack:
        silent = [stack.enter_context(raw(server, "")) for _ in range(MOST_CONNECTIONS + 40)]
        newcomer = stack.enter_context(closing(HTTPSConnection("127.0.0.1", server.port, timeout=60, context=trust)))
        assert exchange(newcomer, "GET", "/livez")[0] == 200
        assert len(select.select(silent[:400], [], [], 0)[0]) >= 40, "as many were closed"


def test_people_sign_in_over_tls_and_their_cookie_serves_no_other_site(secure):
    server, trust = secure
    assert server.get("/livez")[0] is None
    with closing(HTTPSConnection("127.0.0.1", server.port, timeout=60, context=trust)) as connection:
        ask = partial(exchange, connection)
        server.until(lambda: ask("GET", "/readyz")[0] == 200, "readiness")
        code, headers, page = ask("GET", "/", Accept="text/html")
        assert (code, headers["WWW-Authenticate"]) == (401, "Bearer") and 'type="password"' in page
        assert ask("POST", "/v1/session", {"token": "guess"})[0] == 401
        assert ask("POST", "/v1/session", {"token": TOKEN}, Origin="https://a.test")[0] == 403
        cookie, *attributes = ask("POST", "/v1/session", {"token": TOKEN})[1]["Set-Cookie"].split("; ")
        assert {"HttpOnly", "Secure", "SameSite=Lax"} < set(attributes) and TOKEN not in cookie
        assert [ask("GET", path, Cookie=cookie)[0] for path in ("/", "/v1/alerts")] == [200, 200]
        assert ask("GET", "/v1/alerts", Cookie=f'other={{"a": "b c"}}; bare; {cookie}')[0] == 200
        for forged in cookie[:-1], cookie.replace("=", "=9"), cookie + "é":
            assert ask("GET", "/v1/alerts", Cookie=forged)[0] == 401
        for other in {"Sec_Fetch_Site": "same-site"}, {"Origin": "https://127.0.0.1:1"}:
            assert ask("POST", "/v1/labels", {"keys": ["a"], "label": "ham"}, Cookie=cookie, **other)[0] == 403
        assert ask("DELETE", "/v1/session", Cookie=cookie)[0] == 200
        assert ask("GET", "/v1/alerts", Cookie=cookie)[0] == 401


def test_a_session_holds_on_another_worker_until_it_expires_or_the_token_changes(monkeypatch):
    cookie = Sessions(TOKEN, "forum").begin()
    assert Sessions(TOKEN, "forum").is_valid(cookie) and not Sessions("another", "forum").is_valid(cookie)
    later = time.time() + LIFE_SECONDS + 1
    monkeypatch.setattr("streamnb.server.sessions.time", SimpleNamespace(time=lambda: later))
    assert not Sessions(TOKEN, "forum").is_valid(cookie)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"tls_cert": "a.toml"}, "give both tls_cert and tls_key"),
        ({"tls_cert": "a.toml", "tls_key": "gone.pem"}, "http.tls_key: cannot read"),
        ({"tls_cert": "a.toml", "tls_key": "a.toml"}, "must be a certificate and its key"),
    ],
)
def test_tls_that_cannot_work_is_refused(cli, tmp_path, files, complaint):
    assert complaint in cli("serve", forum.config(tmp_path / "a.toml", http=files), code=2).err


def test_the_token_may_come_from_the_environment(tmp_path):
    with Process(tmp_path, "demo", "--serve", env=os.environ | {"STREAMNB_TOKEN": TOKEN}) as demo:
        with closing(HTTPConnection("127.0.0.1", demo.ready().port, timeout=60)) as connection:
            connection.request("GET", "/")
            assert connection.getresponse().headers["WWW-Authenticate"].startswith("Basic ")
        assert demo.request("GET", "/", Authorization=BASIC, Host="line.example")[0] == 200


def test_the_api_is_never_open_to_the_network(cli, tmp_path):
    assert "Set token" in cli("serve", forum.config(tmp_path / "a.toml"), "--listen", "0.0.0.0:0", code=2).err
    empty = forum.config(tmp_path / "a.toml", http={"token": ""})
    assert "http.token: must not be empty" in cli("serve", empty, code=2).err
