"""SIGKILL a worker at random moments, then check every label and every prediction. `make soak` runs this."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests.support.broker import start_broker
from tests.support.deployment import Deployment
from tests.support.traffic import TEXTBOOK, Traffic


def soak(broker, directory, client, kills, records):
    rng, traffic = random.Random(0), Traffic()
    deployment = Deployment(broker, directory, client, partitions=3, state={"checkpoint_seconds": 1.5}, **TEXTBOOK)
    deployment.configure(kafka={"properties": {"session.timeout.ms": 1500}}, feedback={"window": 200_000})
    replays, share = 0, records // kills
    for sent_before in range(0, kills * share, share):
        with deployment.start() as worker:
            deployment.send(traffic.records(share))
            moment = rng.random()
            if moment > 0.25:
                worker.ready().until(lambda: deployment.committed() > sent_before, "this round's records")  # noqa: B023
            elif moment > 0.15:
                worker.ready()
            time.sleep(rng.uniform(0, 1 if moment > 0.15 else 4))  # the early kills land in start-up or in a replay
            assert worker.child.poll() is None, worker.log
        replays += "replayed" in worker.log
    killed_through = deployment.committed()
    deployment.drain()
    traffic.check(deployment)
    return (
        f"{client}: {kills} kills and {replays} replays over {records:,} records, of which {killed_through:,} were "
        "delivered between kills. "
        f"{traffic.unlabeled.total():,} predictions and {traffic.bad:,} dead letters, each exactly once; "
        f"the model equals an offline fit of the {len(traffic.final):,} final labels."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", default="kafka-python")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--records", type=int, default=2_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        arguments, own = parser.parse_args(), start_broker(Path(scratch))
        try:
            print(soak(own, Path(scratch), **vars(arguments)))
        finally:
            own.stop()
