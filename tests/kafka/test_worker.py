"""One worker on a real broker, with each client."""

from contextlib import closing

import orjson
import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer

from benchmarks.streams import STREAMS, as_lines
from tests.support.broker import PASSWORD, USER
from tests.support.commands import free_port, write_events
from tests.support.needs import needs_data
from tests.support.traffic import FEATURES, TEXTBOOK, Traffic

SIZE = {"features": {"size": "number"}}
RUN = "--until-end", "--listen", "127.0.0.1:0"


def secure(broker, password=PASSWORD):
    if not broker.secure:
        pytest.skip("the given broker has no SASL listener")
    properties = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "ssl.ca.location": str(broker.authority)}
    return {
        "bootstrap_servers": broker.secure,
        "properties": properties | {"sasl.username": USER, "sasl.password": password},
    }


@needs_data
@pytest.mark.parametrize(("name", "over_tls"), [("sms-spam", True), ("ai4i2020", False)])
def test_kafka_gives_a_file_runs_predictions_before_and_after_a_restart(
    deploy, broker, cli, monkeypatch, name, over_tls
):
    events = STREAMS[name].events()
    lines, deployment = as_lines(events, 0.3), deploy(**STREAMS[name].config(events))
    if over_tls:
        monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
        deployment.configure(kafka=secure(broker, "${KAFKA_PASSWORD}"))
    for half in lines[:3000], lines[3000:]:
        cli("send", deployment.config, write_events("half.jsonl", half))
        assert PASSWORD not in cli("run", deployment.config, *RUN).err
    expected = cli("run", deployment.config, "--input", write_events("all.jsonl", lines), "--state", "other").out
    messages = list(deployment.messages(deployment.output))
    assert [message.value().decode() for message in messages] == expected.splitlines()
    assert all(message.key().decode() == orjson.loads(message.value())["id"] for message in messages)
    saved = b"".join(path.read_bytes() for path in deployment.directory.glob("*.state/*") if path.is_file())
    assert saved and PASSWORD.encode() not in saved


def test_bad_records_become_dead_letters_and_the_stream_goes_on(deploy, cli):
    deployment = deploy(**SIZE)
    deployment.send([{"size": 1}, b"\xff{", b"[1]", None, {"size": 2}], key="k", headers=[("trace", b"7")])
    assert "2 predicted, 1 ignored, 2 rejected" in cli("run", deployment.config, *RUN).err
    answers, letters = (list(deployment.messages(topic)) for topic in (deployment.output, deployment.dead))
    assert [(each.key(), each.headers(), orjson.loads(each.value())["id"]) for each in answers] == [
        (b"k", [("trace", b"7")], "k")
    ] * 2
    assert [(each.key(), each.value()) for each in letters] == [(b"k", b"\xff{"), (b"k", b"[1]")]
    headers = dict(letters[1].headers())
    assert b"JSON object" in headers.pop("streamnb.errors.message")
    facts = {"reason": b"not_an_object", "topic": deployment.input.encode(), "partition": b"0", "offset": b"2"}
    assert headers == {"trace": b"7"} | {f"streamnb.errors.{name}": value for name, value in facts.items()}
    assert deployment.committed() == 5


def test_output_too_large_for_its_topic_is_cut_and_marked(deploy, cli):
    deployment = deploy(**SIZE, output={"copy": ["note"]})
    deployment.create(deployment.dead, **{"max.message.bytes": "20000"})
    deployment.send([b"x" * 50_000, {"id": 1, "size": 1, "note": "y" * 50_000}, {"id": 2, "size": 1, "note": "z"}])
    cli("run", deployment.config, *RUN)
    (letter,) = deployment.messages(deployment.dead)
    assert dict(letter.headers())["streamnb.errors.truncated"] == b"true"
    assert 10_000 < len(letter.value()) < 20_000
    cut, whole = deployment.predictions()
    assert (cut["id"], cut["fields"], cut["flags"][-1], whole["fields"]) == (1, None, "truncated", {"note": "z"})


def test_alerts_also_go_to_the_alert_topic(deploy, cli):
    deployment = deploy(partitions=3, features=FEATURES, feedback={}, alert={"class": "bad", "threshold": 0.6})
    deployment.configure(kafka={"alert_topic": f"{deployment.name}-alerts", "delivery": "at_least_once"})
    traffic = Traffic()
    deployment.send(traffic.records(1500))
    cli("run", deployment.config, *RUN)
    alerts = {orjson.loads(message.value())["id"] for message in deployment.messages(f"{deployment.name}-alerts")}
    assert alerts and alerts == {each["id"] for each in deployment.predictions() if each["alert"]}
    assert deployment.predicted() == traffic.unlabeled
    places = [
        {m.key(): m.partition() for m in deployment.messages(topic)} for topic in (deployment.output, deployment.input)
    ]
    assert places[0].items() <= places[1].items(), "keys go where Java's partitioner would put them"


def test_a_backlog_on_two_topics_is_read_in_timestamp_order(deploy, cli):
    deployment = deploy(partitions=2, features={"size": "number"}, feedback={"window": 50})
    labels = f"{deployment.name}-labels"
    deployment.create(labels)
    deployment.delete(deployment.input)
    deployment.create(deployment.input, 2, **{"message.timestamp.after.max.ms": str(10**15)})
    deployment.reconnect()
    deployment.configure(kafka={"input_topics": [deployment.input, labels]})
    for number in range(12_000):  # more than one fetch or batch, and far more than the window
        event, label = {"id": number, "size": number % 7, "padding": "x" * 200}, {"id": number, "label": number % 2}
        stamp = 10**12 + number if number else 10**14  # one wrong clock must not hold its partition back
        deployment.producer.produce(deployment.input, orjson.dumps(event), str(number), timestamp=stamp)
        if number % 4 == 0:
            deployment.producer.produce(labels, orjson.dumps(label), timestamp=10**12 + number + number % 20 - 10)
    deployment.producer.flush()
    assert "done: 12,000 predicted, 3,000 joined;" in cli("run", deployment.config, *RUN).err


def test_health_metrics_and_a_clean_stop_on_a_transactional_topic(deploy):
    deployment = deploy(**SIZE)
    producer = Producer(deployment.connection | {"transactional.id": f"{deployment.name}-upstream"})
    producer.init_transactions()
    for end, label in (producer.commit_transaction, "kept"), (producer.abort_transaction, "aborted"):
        producer.begin_transaction()
        producer.produce(deployment.input, orjson.dumps({"size": 1, "label": label}))
        producer.produce(deployment.input, orjson.dumps({"size": None}))
        producer.flush()
        end()
    with deployment.start() as worker:
        worker.ready().holds(1)
        worker.until(lambda: worker.metric("consumer_lag_records", partition="0") == 0, "no lag")
        worker.until(lambda: deployment.committed() == 6, "offsets past the markers")
        assert worker.get("/livez")[0] == 200
        assert [sample.labels for sample in worker.samples("labels_total")] == [{"class": "kept"}]
        assert worker.metric("events_total", outcome="predicted") == worker.metric("feature_missing_total") == 1
        assert worker.metric("event_latency_seconds_count") == 2
        worker.stop()
    assert deployment.command("inspect", "--json").json["classes"] == {"kept": 1}


def test_start_latest_only_applies_to_the_first_run(deploy, cli):
    deployment = deploy(**SIZE, kafka={"start": "latest"})
    for number in range(3):
        deployment.send([{"id": number, "size": 1}])
        cli("run", deployment.config, *RUN)
    assert deployment.predicted() == {1: 1, 2: 1}


def test_a_missing_input_topic_is_named(deploy, cli):
    deployment = deploy(**SIZE, kafka={"input_topics": ["no-such-topic"]})
    assert "'no-such-topic' does not exist" in cli("run", deployment.config, *RUN, code=1).err


def test_an_unreachable_broker_is_named(deploy, cli, monkeypatch):
    for adapter in ("kafka_python", "confluent"):
        monkeypatch.setattr(f"streamnb.transports.kafka.{adapter}.CONNECT_TIMEOUT_S", 1)
    address = f"127.0.0.1:{free_port()}"
    deployment = deploy(**SIZE, kafka={"bootstrap_servers": address})
    assert f"cannot reach Kafka at {address}" in cli("run", deployment.config, *RUN, code=1).err


def test_a_wrong_password_is_reported_but_not_shown(deploy, broker, cli):
    deployment = deploy(**SIZE, kafka=secure(broker, "not-the-password"))
    message = cli("run", deployment.config, *RUN, code=1).err
    assert "authentication failed" in message.lower() and "not-the-password" not in message


def test_a_second_worker_is_refused_and_the_first_is_not_disturbed(deploy, cli):
    deployment = deploy(**SIZE)
    with deployment.start() as worker:
        recoveries = worker.ready().metric("recoveries_total")  # a new broker may have needed a second try
        assert "another streamnb process" in cli("run", deployment.config, *RUN, code=3).err
        assert "cluster = true" in cli("run", deployment.config, *RUN, "--state", "other", code=3).err
        deployment.send([{"size": 1, "label": "a"}])
        worker.holds(1)
        assert worker.metric("recoveries_total") == recoveries


def test_lost_state_is_refused_until_a_model_is_restored(deploy, cli):
    deployment, traffic = deploy(features=FEATURES), Traffic()
    deployment.send([traffic.event() | {"label": "a"} for _ in range(5)])
    cli("run", deployment.config, *RUN)
    cli("export", deployment.config, "saved.npz")
    deployment.send([traffic.event() | {"label": "b"}])
    assert "holds no checkpoint" in cli("run", deployment.config, *RUN, "--state", "new", code=3).err
    cli("restore", deployment.config, "saved.npz", "--state", "new")
    cli("run", deployment.config, *RUN, "--state", "new")
    assert cli("inspect", deployment.config, "--state", "new", "--json").json["classes"] == {"a": 5, "b": 1}


def test_a_restore_after_a_kill_applies_at_the_committed_offsets(deploy, cli):
    deployment, traffic = deploy(**TEXTBOOK), Traffic()
    deployment.send(traffic.records(300))
    cli("run", deployment.config, *RUN)
    cli("export", deployment.config, "good.npz")
    poison = [traffic.event() | {"label": "poison"} for _ in range(20)]
    with deployment.start() as worker:
        deployment.send(poison)
        worker.holds(len(traffic.final) + 20)
    cli("restore", deployment.config, "good.npz")
    deployment.send([*traffic.records(300), {"id": poison[0]["id"], "label": "good"}])
    traffic.final[poison[0]["id"]] = poison[0], "good"
    cli("run", deployment.config, *RUN)
    traffic.check(deployment)


class Latin1(str):
    def encode(self, *_):
        return super().encode("latin-1")


def test_a_header_name_that_is_not_utf8(deploy, broker, cli):
    deployment = deploy(**SIZE)
    deployment.send([{"size": 1}] * 100)  # the interpreter stops checking a call's result once it has optimised it
    with closing(KafkaProducer(bootstrap_servers=broker.bootstrap)) as producer:
        producer.send(deployment.input, b'{"size": 1}', headers=[(Latin1("größe"), b"1")]).get(30)
    cli("run", deployment.config, *RUN)
    assert len(deployment.predictions()) == 101


def test_a_prediction_gets_no_header_that_describes_its_events_value(deploy, cli):
    deployment = deploy(**SIZE)
    kept = [("traceparent", b"00-ab"), ("__key_schema_id", b"\x01"), ("apicurio.key.globalId", b"1"), ("cell", b"7")]
    names = ["__value_schema_id", "Content-Type", "content-encoding", "contentType", "ce_id", "__TypeId__"]
    about_the_value = [(name, b"x") for name in (*names, "ce_specversion", "apicurio.value.encoding")]
    deployment.send([{"id": 1, "size": 1}], headers=kept + about_the_value)
    deployment.send([b"{broken"], headers=about_the_value[1:])
    cli("run", deployment.config, *RUN)
    assert [message.headers() for message in deployment.messages(deployment.output)] == [kept]
    (letter,) = deployment.messages(deployment.dead)
    assert set(about_the_value[1:]) < set(letter.headers()), "a dead letter has the value that they describe"
