"""Mail on a real broker. The messages are made up."""

import tomllib

import pytest

from streamnb.raw_mail import canonical, message_id
from tests.kafka.test_worker import RUN
from tests.service.test_mailboxes import FEATURES, maildir, mbox
from tests.support.deployment import Deployment
from tests.support.mail import ham, nested, spam


@pytest.mark.parametrize(
    ("client", "mode"), [("kafka-python", {}), ("confluent", {"cluster": True})], ids=["one worker", "cluster"]
)
def test_mailboxes_are_sent_and_bare_messages_are_labeled_late(broker, cli, tmp_path, client, mode):
    deployment = Deployment(broker, tmp_path, client, 2 if mode else 1, features=FEATURES, events={"unwrap": "mail"})
    deployment.configure(feedback={}, kafka=mode)
    inbox, junk = mbox("inbox", map(ham, range(10))), maildir("junk", map(spam, range(10, 20)))
    cli("send", deployment.config, inbox, "--as", "ham", junk, "--as", "spam")
    assert "20 learned" in cli("run", deployment.config, *RUN).err

    new = [spam(21, Label="ham") + b"\xff", ham(22), spam(23)]
    ids = [message_id(canonical(each)) for each in new]
    deployment.send([*new, nested(30)])
    cli("run", deployment.config, *RUN)
    assert {each["id"]: each["prediction"] for each in deployment.predictions()} == dict(
        zip(ids, ["spam", "ham", "spam"])
    )
    assert len(list(deployment.messages(deployment.dead))) == 1

    deployment.send([{"id": ids[0], "label": "spam"}])
    cli("send", deployment.config, mbox("moved", new[1:]), "--as", "ham")
    assert "the model holds 23 labels" in cli("run", deployment.config, *RUN).err
    deployment.send([{"id": ids[2], "retract": True}])
    assert "the model holds 22 labels" in cli("run", deployment.config, *RUN).err

    drafted = cli("init", "--topic", deployment.input, "--bootstrap-servers", broker.bootstrap)
    assert tomllib.loads(drafted.out)["events"]["unwrap"] == "mail"
