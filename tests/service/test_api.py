"""`streamnb serve` and the /v1 routes, over real sockets."""

import codecs
import gzip
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse

import orjson
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from streamnb import Classifier
from streamnb.server.connections import MOST_CONNECTIONS, TIMEOUT_S
from streamnb.server.console_routes import CONSOLE_ROUTES
from streamnb.server.openapi import specification
from streamnb.server.routes import API_ROUTES, ROUTES
from tests.support import forum
from tests.support.commands import ROOT, Process, wait_for

SPEC = specification()
EVENT = {"id": "new", "text": "win free cash", "author": "user1"}


def operation_of(method, path):
    path = path.partition("?")[0]
    fitting = (each for name, each in SPEC["paths"].items() if re.fullmatch(re.sub(r"{\w+}", "[^/]+", name), path))
    return next(fitting, {}).get(method.lower())


class Server(Process):
    """Every answer of the API is checked against its specification."""

    def __init__(self, directory, *arguments, **tables):
        self.config = forum.config(directory / "forum.toml", **tables)
        super().__init__(directory, "serve", self.config, *arguments)

    def request(self, method, path, body=None, **headers):
        status, answer = super().request(method, path, body, **headers)
        if operation := operation_of(method, path):
            schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
            Draft202012Validator(schema | {"components": SPEC["components"]}).validate(answer)
        return status, answer

    def teach(self, count=300):
        self.ready().post("/v1/events", list(forum.comments(count)))
        self.holds(count)
        return self


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("serve"), limits={"max_event_bytes": 100_000}) as server:
        yield server.teach()


def test_the_specification_is_valid_and_served(taught):
    validate(SPEC)
    assert taught.request("GET", "/v1/openapi.json") == (200, SPEC)


def test_an_answer_is_the_streams_and_changes_nothing(tmp_path):
    tables = {
        "alert": {"class": "spam", "budget": 0.2},
        "output": {"explain": 3, "copy": ["author"]},
        "review": {"budget": 0.3},
    }
    with Server(tmp_path, "--output", "out.jsonl", **tables) as server:
        server.teach()
        answers = []
        for number, event in enumerate(forum.comments(60, 1, labeled=False, prefix="n"), 1):
            answers.append(server.post("/v1/predict", event))
            assert server.post("/v1/predict", [event] * 20) == [answers[-1]] * 20
            assert server.post("/v1/predict?remember=true", event) == answers[-1]
            wait_for(lambda: (tmp_path / "out.jsonl").read_bytes().count(b"\n") == number, "its line", pause=0.002)  # noqa: B023
        assert len(server.post("/v1/predict?explain=1", EVENT)["because"]) == 1
        assert "because" not in server.post("/v1/predict?explain=0", EVENT)
        server.stop()
    assert list(map(orjson.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == answers
    assert {each["alert"] for each in answers} == {True, False} and any("review" in each for each in answers)


@pytest.mark.parametrize("with_a_bad_one", [False, True])
def test_questions_that_arrive_together_get_their_own_answers(taught, with_a_bad_one):
    events = [*forum.comments(70, 2, labeled=False), {"text": "no id"}, *[EVENT | {"age": "old"}] * with_a_bad_one]
    alone = [taught.request("POST", "/v1/predict", event) for event in events]
    connections = [HTTPConnection("127.0.0.1", taught.port, timeout=60) for _ in events]
    taught.signal(signal.SIGSTOP)
    try:
        for connection, event in zip(connections, events):
            connection.request("POST", "/v1/predict", orjson.dumps(event), {"Content-Type": "application/json"})
    finally:
        taught.signal(signal.SIGCONT)
    assert [(each.status, orjson.loads(each.read())) for each in map(HTTPConnection.getresponse, connections)] == alone


def test_an_answer_never_comes_from_half_a_label(tmp_path):
    events = list(forum.comments(3000))
    twin = Classifier(forum.TABLES["features"], classes=["ham", "spam"])
    possible = [twin.predict_proba_one(EVENT)]
    for event in events:
        twin.learn_one(event, event["label"])
        possible.append(twin.predict_proba_one(EVENT))
    seen = {}
    with Server(tmp_path) as server:
        server.ready()
        posting = threading.Thread(
            target=lambda: [server.post("/v1/events", events[i : i + 300]) for i in range(0, 3000, 300)]
        )
        posting.start()

        def has_all():
            answer = Process.request(server, "POST", "/v1/predict", EVENT)[1]
            seen[answer["labels_seen"]] = answer["probabilities"]
            return answer["labels_seen"] == len(events)

        wait_for(has_all, "the labels", pause=0)
        posting.join()
    assert len(seen) > 2 and seen == {count: possible[count] for count in seen}


@pytest.mark.slow
@pytest.mark.gate
def test_every_accepted_record_is_applied_once_through_kills(tmp_path):
    accepted = []
    tables = {"feedback": None, "state": {"checkpoint_seconds": 0.05}, "output": {"labeled": True}}
    for life in range(4):
        with Server(tmp_path, "--output", "out.jsonl", **tables) as server:
            server.ready()
            threading.Timer(0.25 + 0.07 * life, server.signal, [signal.SIGKILL]).start()
            with suppress(OSError, HTTPException):
                for event in forum.comments(10**6, life, prefix=f"life{life}-"):
                    assert Process.request(server, "POST", "/v1/events", event)[0] == 202
                    accepted.append(event["id"])
    with Server(tmp_path, "--output", "out.jsonl", **tables) as server:
        server.ready().stop()
    applied = [orjson.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    ids = [each["id"] for each in applied]
    assert accepted and [each for each in ids if each in set(accepted)] == accepted
    assert len(set(ids)) == len(ids) <= len(accepted) + 4  # one that was under way at each kill may have been stored
    assert [each["labels_seen"] for each in applied] == list(range(len(ids)))


@pytest.mark.parametrize(
    ("path", "body", "code", "reason"),
    [
        ("/v1/predict", b"{", 400, "bad_json"),
        ("/v1/predict", b"", 400, "bad_json"),
        ("/v1/predict", [EVENT, 7], 400, "not_an_object"),
        ("/v1/predict", b"[" * 100_000, 400, "too_deep"),
        ("/v1/events", b'{"a":' * 10_000, 400, "too_deep"),
        ("/v1/predict?explain=many", EVENT, 400, "bad_parameter"),
        ("/v1/predict?explain=1001", EVENT, 400, "bad_parameter"),
        ("/v1/predict?remember=perhaps", EVENT, 400, "bad_parameter"),
        ("/v1/predict?remember", EVENT, 400, "bad_parameter"),
        ("/v1/predict?remeber=true", EVENT, 400, "bad_parameter"),
        ("/v1/predict?remember=true&remember=false", EVENT, 400, "bad_parameter"),
        ("/v1/events?label=spam", EVENT, 400, "bad_parameter"),
        ("/v1/events?%ff=1", EVENT, 400, "bad_parameter"),
        ("/v1/predict", EVENT | {"age": "old"}, 422, "bad_value"),
        ("/v1/predict", {"txet": "a"}, 422, "no_features"),
        ("/v1/predict", EVENT | {"label": "ham"}, 422, "not_an_event"),
        ("/v1/predict", EVENT | {"retract": True}, 422, "not_an_event"),
        ("/v1/predict", EVENT | {"retract": "yes"}, 422, "not_an_event"),
        ("/v1/predict?remember=true", {"id": "c1", "erase": True}, 422, "not_an_event"),
        ("/v1/predict?remember=true", {"text": "a"}, 422, "missing_id"),
        ("/v1/events", [EVENT | {"label": "ham"}, {"id": "c1", "label": "eggs"}], 422, "unknown_class"),
        ("/v1/events", {"id": "c1"}, 422, "no_features"),
        ("/v1/events", EVENT | {"text": "a" * 200_000}, 413, "too_large"),
        ("/v1/events", [EVENT] * 1001, 413, "too_large"),
        ("/v1/events", b" " * 30_000_000, 413, "too_large"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_request_is_refused_whole(taught, path, body, code, reason):
    assert taught.post(path, body, code)["reason"] == reason
    assert taught.post("/v1/predict", EVENT)["labels_seen"] == 300
    assert taught.metric("http_requests_total", route=path.partition("?")[0], code=str(code)) >= 1


def raw(server, text):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=3 * TIMEOUT_S)
    connection.sendall(text.replace("\n", "\r\n").encode())
    return connection


POST = "POST /v1/events HTTP/1.1\nHost: localhost\nContent-Type: application/json\n"


@pytest.mark.parametrize("no", [False, "false", "No", 0, None, ""])
def test_an_event_that_says_not_to_retract_is_answered(taught, no):
    assert taught.post("/v1/predict", EVENT | {"retract": no}) == taught.post("/v1/predict", EVENT)


def test_an_oversized_body_is_refused_before_it_is_sent(taught):
    for more in ("", "Expect: 100-continue\n"):
        with raw(taught, f"{POST}Content-Length: 9000000000\n{more}\n") as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with raw(taught, f"{POST}Transfer-Encoding: chunked\n\n200000\n{' ' * 0x200000}\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_client_that_waits_to_send_its_body_is_told_to_go_on(taught):
    body = orjson.dumps(EVENT)
    head = POST.replace("events", "predict") + f"Content-Length: {len(body)}\nExpect: 100-continue\n\n"
    with raw(taught, head) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("is_in_one_piece", [True, False])
def test_an_offer_of_http_2_is_passed_over(taught, is_in_one_piece):
    """Java's own client makes one by default."""
    body = orjson.dumps(EVENT).decode()
    offer = "Connection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AAEAAEAAAAIAAAAB\n"
    head = POST.replace("events", "predict") + f"{offer}Content-Length: {len(body)}\n\n"
    expected = taught.post("/v1/predict", EVENT)
    with raw(taught, "") as connection:
        for _ in range(2):
            for piece in [head + body] if is_in_one_piece else [head, body]:
                connection.sendall(piece.replace("\n", "\r\n").encode())
                taught.get("/livez")  # by when the piece has been read
            response = HTTPResponse(connection)
            response.begin()
            assert orjson.loads(response.read()) == expected


def test_headers_may_be_long_but_not_endless(taught):
    line = f"X-Padding: {'a' * 30_000}\r\n"
    with connected(taught) as connection:
        assert [ask(connection, "GET", "/livez", Cookie="a" * 60_000)[0] for _ in range(3)] == [200] * 3
    with raw(taught, "GET /livez HTTP/1.1\nHost: localhost\n") as connection, suppress(ConnectionError):
        connection.sendall(f"{line * 30}\r\n".encode())
        assert connection.recv(100) == b""


def test_an_id_that_is_not_utf_8_is_refused(taught):
    assert taught.request("GET", "/v1/events/%ff")[1]["reason"] == "bad_parameter"


def test_an_address_may_have_raw_accents_as_curl_sends_them(taught):
    with socket.create_connection(("127.0.0.1", taught.port), timeout=60) as client, client.makefile("rb") as answer:
        client.sendall("GET /v1/events/a?vérifié=1 HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n".encode())
        assert "unknown parameter 'vérifié'" in answer.read().decode()


def connected(server):
    return closing(HTTPConnection("127.0.0.1", server.port, timeout=60))


def ask(connection, method, path, body=None, **headers):
    connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    return response.status, response.headers, response.read()


SLOW_STARTS = ["", POST, f"{POST}Content-Length: 50\n\n{{"]


def test_slow_clients_are_dropped_but_a_pools_idle_connection_is_kept(taught):
    with ExitStack() as stack:
        pooled = stack.enter_context(connected(taught))
        _, headers, first = ask(pooled, "POST", "/v1/predict", orjson.dumps(EVENT))
        assert int(headers["Keep-Alive"].removeprefix("timeout=")) >= 120
        for connection in [stack.enter_context(raw(taught, start)) for start in SLOW_STARTS]:
            assert connection.recv(100) == b""  # so the pool's has been idle for longer than these were given
        assert ask(pooled, "POST", "/v1/predict", orjson.dumps(EVENT))[2] == first


@pytest.mark.parametrize("start", SLOW_STARTS, ids=["silent", "headers", "body"])
def test_slow_clients_give_way_to_a_post_that_is_under_way(taught, start):
    body = orjson.dumps([EVENT] * 100).decode()
    head = POST.replace("/v1/events", "/v1/predict") + f"Content-Length: {len(body)}\n\n"
    with ExitStack() as stack:
        healthy = stack.enter_context(raw(taught, head + body[:-10]))
        slow = [stack.enter_context(raw(taught, start)) for _ in range(MOST_CONNECTIONS + 88)]
        assert taught.get("/readyz")[0] == 200 and taught.post("/v1/predict", EVENT)["alert"]
        healthy.sendall(body[-10:].encode())
        assert healthy.recv(12) == b"HTTP/1.1 200"
        assert len(select.select(slow[:400], [], [], 0)[0]) >= 88, "as many were closed"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_worker_that_cannot_store_records_is_not_ready_until_it_can(tmp_path):
    events = list(forum.comments(1000, 1, prefix="n"))
    with Server(tmp_path, state={"checkpoint_seconds": 3600}) as server:
        server.teach()
        usual = resource.prlimit(server.child.pid, resource.RLIMIT_FSIZE)
        room = (tmp_path / "forum.state" / "inbox.sqlite-wal").stat().st_size + 20_000
        resource.prlimit(server.child.pid, resource.RLIMIT_FSIZE, (room, usual[1]))
        assert server.post("/v1/events", events, 503)["reason"] == "not_stored"
        server.until(lambda: "Refusing records" in server.get("/")[1], "the page")
        assert (server.get("/readyz")[0], server.get("/livez")[0], server.metric("ready")) == (503, 200, 0)
        assert server.post("/v1/predict", EVENT)["labels_seen"] == 300
        resource.prlimit(server.child.pid, resource.RLIMIT_FSIZE, usual)
        server.ready().post("/v1/events", events)
        server.holds(1300)
        server.stop()


@pytest.mark.parametrize("path", ["/", "/livez", "/readyz", "/metrics", "/v1/review", "/v1/openapi.json", "/v1/no"])
def test_head_is_get_without_the_body(taught, path):
    with connected(taught) as connection:
        head, get = ask(connection, "HEAD", path), ask(connection, "GET", path)
    assert (head[0], head[1]["Content-Type"]) == (get[0], get[1]["Content-Type"])
    assert get[2] and int(head[1]["Content-Length"]) > 0


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/predict", "POST"),
        ("HEAD", "/v1/events", "POST"),
        ("OPTIONS", "/v1/events", "POST"),
        ("PURGE", "/v1/events", "POST"),
        ("POST", "/v1/review", "GET, HEAD"),
        ("PUT", "/", "GET, HEAD"),
        ("DELETE", "/metrics", "GET, HEAD"),
    ],
)
def test_a_wrong_method_is_told_the_right_ones_and_costs_a_pool_no_request(taught, method, path, allowed):
    with connected(taught) as connection:
        code, headers, _ = ask(connection, method, path, b"{}")
        assert (code, headers["Allow"]) == (405, allowed)
        assert ask(connection, "GET", "/livez")[0] == 200


def test_an_unknown_parameter_or_route_is_named(taught):
    code, answer = taught.request("GET", "/v1/review?offset=10")
    assert code == 400 and answer["message"].startswith("unknown parameter 'offset'; this route takes limit, ")
    assert taught.request("DELETE", "/v1/event")[1]["reason"] == "not_found"
    assert taught.get("/readyz?verbose")[0] == 200


def test_the_specification_has_each_routes_methods_and_parameters():
    routes = {path: route for path, route in (ROUTES | API_ROUTES | CONSOLE_ROUTES).items() if path.startswith("/v1")}
    assert routes.keys() == SPEC["paths"].keys()
    for path, route in routes.items():
        operations = SPEC["paths"][path]
        assert set(map(str.upper, operations)) == set(route.methods) - {"HEAD"}
        parameters = [each for operation in operations.values() for each in operation.get("parameters", [])]
        assert tuple(each["name"] for each in parameters if each["in"] == "query") == route.parameters


@pytest.mark.parametrize("body", [EVENT, [EVENT, EVENT]])
def test_a_byte_order_mark_is_passed_over(taught, body):
    assert taught.post("/v1/predict", codecs.BOM_UTF8 + orjson.dumps(body)) == taught.post("/v1/predict", body)


def test_a_body_is_read_as_a_line_of_a_file_is(taught):
    assert taught.post("/v1/predict", EVENT | {"text": 2000}) == taught.post("/v1/predict", EVENT | {"text": "2000"})
    assert "byte 13 is 0xFC" in taught.post("/v1/events", '[{"text":"Grüße"}]'.encode("latin-1"), 400)["message"]
    assert "gzip" in taught.post("/v1/events", gzip.compress(orjson.dumps(EVENT)), 400)["message"]


def test_a_compressed_body_is_refused_for_what_it_is(taught):
    with connected(taught) as connection:
        packed = gzip.compress(orjson.dumps(EVENT))
        code, headers, answer = ask(connection, "POST", "/v1/events", packed, **{"Content-Encoding": "gzip"})
    assert (code, headers["Accept-Encoding"]) == (415, "identity") and b"Content-Encoding is 'gzip'" in answer


def test_overload_is_refused_and_the_probes_still_answer(taught):
    body = orjson.dumps([EVENT] * 1000).decode()
    request = POST.replace("/v1/events", "/v1/predict?explain=5") + f"Content-Length: {len(body)}\n\n{body}"
    with ExitStack() as stack:
        connections = [stack.enter_context(raw(taught, request)) for _ in range(80)]
        assert taught.get("/livez")[0] == taught.get("/readyz")[0] == 200
        assert {each.recv(12)[-3:] for each in connections} == {b"200", b"503"}


def test_records_that_have_been_stored_do_not_count_as_load(taught):
    retractions = [{"id": "nobody", "retract": True}] * 1000
    assert {taught.request("POST", "/v1/events", retractions)[0] for _ in range(21)} == {202}


def test_bodies_that_have_been_answered_do_not_count_as_load(taught):
    body = b"[%b%b]" % (orjson.dumps(EVENT), b" " * 1_000_000)
    assert {taught.request("POST", "/v1/predict", body)[0] for _ in range(70)} == {200}


@pytest.mark.parametrize("path", ["/", "/v1/review"])
def test_no_cache_may_keep_users_data(taught, path):
    with connected(taught) as connection:
        assert ask(connection, "GET", path)[1]["Cache-Control"] == "no-store"


def test_the_review_queue_offers_no_event_that_has_left_the_window(tmp_path):
    with Server(tmp_path, review={"budget": 0.5}, feedback={"window": 20}) as server:
        events = list(forum.comments(100, labeled=False))
        server.ready().post("/v1/events", events)
        server.until(lambda: server.metric("predictions_total") == 100, "the predictions")
        offered = {each["id"] for each in server.request("GET", "/v1/review")[1]}
    assert offered and offered <= {each["id"] for each in events[-20:]}


def test_the_review_queue_holds_what_still_lacks_a_label(tmp_path):
    with Server(tmp_path, review={"budget": 0.2}) as server:
        events = {each["id"]: each for each in forum.comments(200, 1, labeled=False, prefix="n")}
        server.teach().post("/v1/events", list(events.values()))
        server.until(lambda: server.metric("predictions_total") == 200, "the predictions")
        queue = server.request("GET", "/v1/review")[1]
        assert 25 <= len(queue) <= 50 and all(each["event"] == events[each["id"]] for each in queue)
        assert [each["id"] for each in queue] == sorted((each["id"] for each in queue), key=list(events).index)[::-1]
        server.post("/v1/events", [{"id": queue[0]["id"], "label": "ham"}, {"id": queue[1]["id"], "erase": True}])
        server.stop()
    with Server(tmp_path, review={"budget": 0.2}) as server:
        assert server.ready().request("GET", "/v1/review?limit=3")[1] == queue[2:5]


NO_KERNEL_IS_LEFT = """
import sys
from numba.core.dispatcher import Dispatcher
from tests.support import forum
from tests.support.pipelines import Driven

def loaded():
    kernels = [each for module in list(sys.modules.values()) if module.__name__.startswith("streamnb.")
               for each in vars(module).values() if isinstance(each, Dispatcher)]
    return {each.py_func.__module__ for each in kernels if each.__name__ == "unlearn" and each.signatures}

run = Driven(**forum.TABLES)
run.pipeline.warm_up(unlearning=True)
before = loaded()
run.feed([*forum.comments(50), *forum.quentins()])
assert before and loaded() == before, loaded() - before
"""


def test_no_request_waits_for_a_first_correction_to_compile():
    subprocess.run([sys.executable, "-c", NO_KERNEL_IS_LEFT], cwd=ROOT, check=True, timeout=300)
