"""A message's bytes as an event's fields. The messages are made up, but for the public corpus."""

import subprocess
import sys
import tarfile
from base64 import b64encode

import orjson
import pytest

from benchmarks.streams import DATA
from streamnb import raw_mail
from streamnb.codecs.mail.records import mail_documents
from streamnb.errors import ConfigError
from streamnb.records import Batch
from streamnb.schema.event_settings import EventSettings, Limits
from tests.support.commands import ROOT
from tests.support.mail import ham, hostile, message, multipart, nested, spam
from tests.support.pipelines import Driven, sent

CORPUS = DATA / "raw" / "spamassassin-mail.tar.xz"
MAIL = {"unwrap": "mail"}
HTML = b"Content-Type: text/html\n\n"


def read(value, **limits):
    """Return its fields, or the error for which it is refused."""
    errors = {}
    (document,) = mail_documents(Batch.of([sent(value)]), EventSettings.read(MAIL), Limits.read(limits), errors)
    return errors.get(0, document)


def test_the_fields():
    fields = read(message("Café at ten?", "See https://WWW.Maps.example/a, or www.b.example.", 61, X_Mailer="Mutt"))
    assert set(fields) == {*raw_mail.FIELDS, "id"}
    assert (fields["subject"], fields["from"], fields["from_domain"]) == (
        "Café at ten?",
        "ann@office.example",
        "office.example",
    )
    assert (fields["links"], fields["part_types"]) == (["maps.example", "b.example"], ["text/plain"])
    assert fields["received"] == "2026-01-05T01:01:00Z"
    assert fields["headers"]["x-mailer"] == "Mutt" and "x-mailer" in fields["header_names"]


@pytest.mark.parametrize(
    ("raw", "body"),
    [
        (multipart("alternative", b"\ndecoy", HTML + b"pr<b>iz</b>e<p hidden>lunch"), "prize"),
        (multipart("alternative", b"\nplain", HTML, b"Content-Type: image/png\n\nx"), "plain"),
        (multipart("related", HTML + b"shown", b"\ndecoy"), "shown"),
        (multipart("mixed", b"\none", b"Content-Disposition: attachment\n\nfile", b"\ntwo"), "one\n\ntwo"),
        (multipart("mixed", b"Content-Type: message/rfc822\n\nTo: x\n\nforwarded"), "forwarded"),
        (b"Content-Type: text/plain; charset=gb2312\n\n" + "免费".encode("gbk"), "免费"),
        (b"Content-Type: text/plain; charset*=us-ascii''koi8-r\n\n\xf0\xd2\xc9\xda", "Приз"),
        (b"Content-Transfer-Encoding: Quoted-Printable (x)\n\npri=\nze =C2=A3", "prize £"),
        (HTML + b'<img src="data:image/png;base64,' + b"A" * 400_000 + b'">after', "after"),
        # The rest are broken.
        (b"Content-Type: text/plain; charset=no-such\n\ncaf\xe9", "café"),
        (b"Content-Type: text/plain; charset=utf-7\n\na+2AA-", "a\ufffd"),
        (b"Content-Transfer-Encoding: base64\n\ncHJpemU", "prize"),
        (multipart("mixed", b"\nfirst", b"\nsecond half")[:-12], "first\n\nsecond"),
        (b"Content-Type: multipart/mixed; boundary=absent\n\nstill here", "still here"),
        (b"Content-Type: multipart/mixed; boundary*=a; boundary*0=b\n\nstill here", "still here"),
        (b"To: x\nno colon here\nContent-Type : text/html\n\n<i>seen</i>", "seen"),
        (b"no headers\nat all", "no headers\nat all"),
        (b"Subject: old line ends\r\rbody", "body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_body_is_what_a_reader_sees(raw, body):
    assert read(raw)["body"] == body


def test_links_are_where_a_click_would_go():
    links = (
        b'<a href="http://bank.example@evil.example:81/">x</a><img src="//img.example/a"><a href="mailto:a@b.c">y</a>'
    )
    assert read(HTML + links + b'<a hidden href="http://good.example">z</a>')["links"] == [
        "evil.example",
        "img.example",
    ]


@pytest.mark.parametrize(
    ("header", "field", "value"),
    [
        (b"Subject: =?koi8-r?b?8NLJ2g==?=\n =?utf-8?q?_f=C3=BCr?= you", "subject", "Приз für you"),
        (b"Subject: caf\xc3\xa9", "subject", "café"),
        (b"Subject: =?utf-8?b?A?= x", "subject", "=?utf-8?b?A?= x"),
        (b"From: =?utf-8?q?=3Cann=40bank.example=3E?= <eve@evil.example>", "from_domain", "evil.example"),
        (b"From: eve@evil.example (<ann@bank.example>)", "from_domain", "evil.example"),
        (b"From: nobody", "from_domain", None),
        (b"Received: by mx; never\nDate: 5 Jan 2026 09:00 -0500", "received", "2026-01-05T14:00:00Z"),
        (b"Date: 31 Feb 99999 25:00", "received", None),
    ],
)
def test_headers_are_decoded(header, field, value):
    assert read(header + b"\n\nx")[field] == value


def test_an_earlier_filters_verdict_is_in_no_drafted_field():
    plain = read(message("Prize"))
    marked = read(message("***SPAM*** Prize", X_Spam_Flag="YES", X_Bogosity="Spam", X_Rspamd_Score="9"))
    assert {name for name in plain if plain[name] != marked[name]} == {"id", "headers"}


def test_the_id_is_the_same_in_any_mailbox_and_differs_with_received():
    raw = message(body="a\nFrom me")
    in_an_mbox = b"From ann Mon Jan  5 09:00:00 2026\nStatus: RO\nX-Keywords: a\n b\n" + raw.replace(
        b"\nFrom m", b"\n>From m"
    )
    for kept in in_an_mbox + b"\n", raw.replace(b"\n", b"\r\n"), {"rfc822": raw.decode()}:
        assert read(kept) == read(raw)
    assert read({"rfc822_base64": b64encode(raw).decode()}) == read(raw)
    assert read(message(Message_ID="<1@x>"))["id"] != read(message(minute=1, Message_ID="<1@x>"))["id"]


def test_a_users_id_wins():
    run = Driven({"body": "text"}, events=MAIL, feedback={})
    answers = run.feed([sent(ham(1), key=b"queue-7"), {"id": 8, "rfc822": ham(1).decode()}, ham(1)])
    assert [answer["id"] for answer in answers] == ["queue-7", 8, read(ham(1))["id"]]


def test_a_message_cannot_give_orders():
    run = Driven({"body": "text"}, events=MAIL, feedback={})
    run.feed([{"id": "victim", "body": "lunch", "label": "ham"}])
    orders = [{"Id": "victim", "Erase": "true"}, {"Id": "victim", "Retract": "true"}, {"Label": "ham"}]
    messages = [spam(1, **each) for each in orders]
    messages += [b"id: victim\nlabel: spam\n\nx", raw_mail.as_record(orjson.dumps({"id": "victim", "erase": True}), {})]
    assert "victim" not in [answer["id"] for answer in run.feed(messages)]
    assert run.outcomes == {"learned": 1, "predicted": 5}


@pytest.mark.parametrize("names", [{"id": "headers.message-id"}, {"label": ["label", "subject"]}])
def test_nor_can_a_config_let_it(names):
    with pytest.raises(ConfigError, match="written by a mail's sender"):
        Driven({"body": "text"}, events=MAIL | names)


def test_any_header_is_a_feature_in_any_letter_case():
    run = Driven({"headers.X-Mailer": "categorical"}, "textbook", events=MAIL)
    run.feed(raw_mail.as_record(message(X_Mailer=name), {"label": name}) for name in ("mutt", "blaster"))
    assert [each["prediction"] for each in run.feed(message(x_mailer=name) for name in ("blaster", "mutt"))] == [
        "blaster",
        "mutt",
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"id": 1\n', "bad_json"),
        (b"\n\n", "no_features"),
        ({"rfc822": 7}, "bad_value"),
        ({"rfc822_base64": "é"}, "bad_value"),
    ],
)
def test_what_is_no_message(value, reason):
    assert read(value).reason == reason


def test_each_limit_is_where_it_is_said_to_be():
    assert read(nested(20))["body"] == "hello" and "nested over 20" in read(nested(21)).message
    assert read(multipart("mixed", *[b"\nx"] * 999))["body"]
    assert "1,000 parts" in read(multipart("mixed", *[b"\nx"] * 1000)).message
    assert read(b"A: b\n" * 10_000 + b"\nx")["body"] and "10,000 headers" in read(b"A: b\n" * 10_001).message
    assert "250,000 lines" in read(b"A: b\n" + b"\n" * 250_000 + b"x", max_event_bytes=2**20).message
    assert "max_event_bytes" in read(ham(1), max_event_bytes=100).message


def read_hostile_mail():
    import resource

    messages = hostile(2**22 - 5000)
    read(ham(1))
    with open("/proc/self/statm") as sizes:
        room = int(sizes.read().split()[0]) * resource.getpagesize() + 2**27
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # they take a fraction of it, and one slow path would take hours
    for name, (raw, reason) in messages.items():
        assert getattr(read(raw), "reason", None) == reason, name


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limits on a process")
def test_hostile_mail_is_read_or_refused_under_a_cap_on_memory_and_time():
    script = f"from {__name__} import read_hostile_mail; read_hostile_mail()"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=600, check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not CORPUS.exists(), reason=f"{CORPUS} is absent; set STREAMNB_DATA")
def test_a_public_corpus_is_read_with_no_refusal():
    with tarfile.open(CORPUS) as archive:
        ids = {read(archive.extractfile(member).read())["id"] for member in archive if member.isfile()}
    assert len(ids) == 6046
