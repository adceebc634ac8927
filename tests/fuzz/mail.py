"""The fuzzer's targets for mail."""

from functools import cache

import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.raw_mail import as_record
from streamnb.records import Batch, Record
from streamnb.transports.files.blocks import Snapshot
from streamnb.transports.files.chunk import Input, Layout
from streamnb.transports.files.mailboxes import Mailboxes
from tests.support.mail import ham, multipart, nested, spam

_FEATURES = {"subject": "text", "body": "text", "from_domain": "categorical", "links": "multinomial"}
_HTML = b"Content-Type: text/html; charset=koi8-r\nContent-Transfer-Encoding: quoted-printable\n\n"
_SEPARATOR = b"From ann Mon Jan  5 09:00:00 2026\n"
SEEDS = {
    "mail": [
        spam(1),
        _SEPARATOR + ham(2, Status="RO", Label="ham", Erase="true").replace(b"\n", b"\r\n"),
        b'Subject: =?utf-8?b?w6k=?= \xe9\nFrom: "a" (b) <c@d>\nDate: 1 Jan 99 1:1 EST\n' + nested(3),
        multipart("alternative", b"\nplain", _HTML + b"<style>p{color:red}</style><a href=3D//x.example>=F0&amp;</a>"),
        multipart("mixed", b"Content-Type: message/rfc822\n\n" + spam(3), b"Content-Transfer-Encoding: base64\n\neA=="),
        b'{"id": "a", "erase": true}',
    ],
    "mbox": [_SEPARATOR + ham(1) + b"\n" + _SEPARATOR + spam(0), b"From x\nTo: y\n\n>From z\n\nFrom \nTo: w\n"],
}


@cache
def _codec():
    events = {"unwrap": "mail", "time": "received"}
    spec = PipelineSettings.read({"features": _FEATURES, "events": events}).spec
    return JsonCodec(spec.new_fields(), spec.events, spec.limits)


def message(data):
    """Any bytes are read, unless they are empty or past a limit. They give no order, and are stored as read."""
    values = as_record(data, {}), as_record(data, {"label": "spam"})
    decoded = _codec().decode(Batch.of([Record("", -1, 1, 0, None, value, ()) for value in values]), feedback=True)
    if decoded.record_errors:
        assert {error.reason for error in decoded.record_errors.values()} <= {"no_features", "too_large", "too_deep"}
        return
    bare, labeled = decoded.events.rows
    assert decoded.labels == [None, "spam"] and bare | {"label": "spam"} == labeled
    assert len(decoded.keys[0]) == 32
    assert not (decoded.retractions or decoded.erasures or decoded.feedback_errors or decoded.event_errors)
    assert _codec().decode_stored(decoded.stored([0])) == [bare]


def mbox(data):
    """No line is lost or read twice, whatever their order."""
    mailboxes = Mailboxes(Layout([], lambda _: None, 2**22))
    mailboxes.add(Input("box", "ham"), Snapshot.of([b"\n", data]), "mbox")  # the newline keeps it from being gzip
    mailboxes.sort_by_time()
    records = [orjson.loads(value) for chunk in mailboxes.chunks() for value in chunk.values]
    if data.isascii():
        read = [word for record in records for word in record["rfc822"].encode().split()]
        assert sorted(read) == sorted(data.split())
