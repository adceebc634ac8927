"""Parts in pieces and verdicts on lots, on one worker and on a cluster, through kills and changes of owner."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from streamnb.model import archive
from streamnb.model.describe import describe
from tests.kafka.test_routing import wait_until_shared

FEATURES = {"weight": "number", "length": "number"}
FEEDBACK = {"lot": "lot", "lot_verdict": "all"}


def first_pieces(numbers):
    return [{"id": f"p{n}", "lot": "ABC"[n % 3], "weight": n, "shift": n // 60} for n in numbers]


def second_pieces(numbers):
    return [{"id": f"p{n}", "length": 2 * n} for n in numbers]


@pytest.mark.parametrize("count", [1, 2], ids=["one worker", "a cluster"])
def test_pieces_and_verdicts_survive_a_kill(deploy, cli, count):
    tables = {"features": FEATURES, "model": {"method": "textbook"}, "feedback": FEEDBACK}
    deployment = deploy(partitions=3, kafka={"cluster": count > 1}, **tables)
    verdicts = deployment.directory / "lots.csv"
    verdicts.write_text("lot,label\nA,good\nB,good\n")
    deployment.send([*first_pieces(range(90)), *second_pieces(range(30)), {"id": "p1", "label": "odd"}])
    with ExitStack() as stack:
        workers = [stack.enter_context(deployment.start()) for _ in range(count)]
        if count > 1:
            wait_until_shared(workers, deployment)
        cli("send", deployment.config, verdicts)
        workers[0].holds(60)
        workers[0].kill()
        deployment.send([*second_pieces(range(30, 90)), *first_pieces(range(90, 120)), *second_pieces(range(90, 120))])
        deployment.send([{"lot": "B", "label": "bad"}])
        if count == 1:
            workers[0] = stack.enter_context(deployment.start())
        workers[-1].holds(80)
        workers[-1].until(lambda: len(deployment.predictions()) >= 240, "every piece")
        where = "--where", "lot=C", "--where", "shift=1"
        assert "labeled 20 events" in cli("label", deployment.config, *where, "--as", "late").err
        workers[-1].stop()
    cli("export", deployment.config, "model.npz")
    learned = describe(archive.loads(Path("model.npz").read_bytes()))
    assert learned["classes"] == {"odd": 1, "good": 40, "bad": 39, "late": 20}
    for name, numbers in ("good", range(0, 120, 3)), ("bad", range(4, 120, 3)), ("late", range(62, 120, 3)):
        means = [learned["features"][feature]["classes"][name]["mean"] for feature in FEATURES]
        assert means == pytest.approx([sum(numbers) / len(numbers), 2 * sum(numbers) / len(numbers)])
    assert set(deployment.predicted().values()) == {2}
