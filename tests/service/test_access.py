"""Who may read users' data or post a label: over real sockets, and from a real browser."""

import base64
import os
import shutil
import threading
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright
from tornado.httputil import HTTPHeaders, HTTPServerRequest, RequestStartLine

from streamnb.config import HttpSettings
from streamnb.server.access import Access
from streamnb.server.routes import API_ROUTES, ROUTES
from tests.service.test_api import EVENT, Server
from tests.support import forum
from tests.support.commands import Process
from tests.support.needs import need

TOKEN = "s3:cret"  # a colon also ends a Basic user name
BASIC = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
OPEN = {"/metrics", "/livez", "/readyz"}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """It has no token, and shows an alert with Quentin's id and words."""
    with Server(tmp_path_factory.mktemp("access"), review={"budget": 0.5}) as server:
        alert = EVENT | {"id": "q-179", "author": "Quentin", "text": "win free cash zorblaxa"}
        server.teach().post("/v1/events", [*forum.quentins(), alert])
        server.until(lambda: "q-179" in server.get("/")[1], "the alert")
        yield server


@pytest.mark.parametrize("path", sorted(ROUTES | API_ROUTES))
def test_a_foreign_host_gets_only_probes_and_metrics_and_those_hold_no_users_text(local, path):
    local.post("/v1/predict?zorblax=Quentin", EVENT, 400)
    local.request("GET", "/v1/zorblax")
    code, answer = local.request((ROUTES | API_ROUTES)[path].methods[0], path, Host="rebound.example")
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
    request = HTTPServerRequest(
        start_line=RequestStartLine("GET", "/", "HTTP/1.1"),
        headers=HTTPHeaders({"Host": "localhost:9464"} | headers),
        connection=SimpleNamespace(context=SimpleNamespace(remote_ip=peer)),
    )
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
            with page.expect_response(lambda response: "?have=" in response.url) as refreshed:
                page.click("a")
            assert refreshed.value.status == 200 and "q-179" in page.content()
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
