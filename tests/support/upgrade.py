"""Going on with a deployment that a release left behind. The release and today's code both take these steps."""

import time
from itertools import count

import orjson

from tests.support.commands import write_events

# A backlog is read in timestamp order, so distinct timestamps make every run take the partitions in the same order.
_timestamps = count(int(time.time() * 1000) + 600_000)


def send_in_order(deployment, records):
    for record in records:
        deployment.producer.produce(
            deployment.input, orjson.dumps(record), str(record["id"]), timestamp=next(_timestamps)
        )
    assert deployment.producer.flush(120) == 0


def take_step(deployment, command, records, probes):
    """Send the records, run to their end, and say what a user could then see. `command` runs the command line."""
    predicted = {(each.partition(), each.offset()) for each in _messages(deployment, deployment.output)}
    rejected = {(each.partition(), each.offset()) for each in _messages(deployment, deployment.dead)}
    send_in_order(deployment, records)
    command("run", deployment.config, "--until-end", "--listen", "127.0.0.1:0")
    predictions = [orjson.loads(each.value()) for each in _messages(deployment, deployment.output, predicted)]
    dead_letters = [
        [each.key().decode(), dict(each.headers())["streamnb.errors.reason"].decode()]
        for each in _messages(deployment, deployment.dead, rejected)
    ]
    seen = {"predictions": sorted(predictions, key=lambda each: each["id"]), "dead_letters": sorted(dead_letters)}
    return seen | look_at(command, deployment.config, write_events(deployment.directory / "probes.jsonl", probes))


def look_at(command, model, probes_path):
    return {"model": command("inspect", model, "--json").json, "probes": command("predict", model, probes_path).lines}


def _messages(deployment, topic, known=()):
    if not deployment.partitions(topic):
        return []
    return [each for each in deployment.messages(topic) if (each.partition(), each.offset()) not in known]
