"""A mail as bytes: what it is known by, when it came, and how it travels as a record.

The rules, and why:

1. **A message is the same wherever it is kept.** Mailboxes change line ends, quote `From`, and add headers for their
   flags. `canonical` undoes that, and both the id and the fields come from its result. So a message that is given again
   from another folder is a repeat, and two messages with one id never differ in a field.
2. **What the user says of a message travels beside it, never in it**, since the sender writes the headers. Such a
   record is a JSON object with the message in `rfc822`.
3. **A message never passes for JSON.** One that begins like JSON is put in such an object too.
"""

import codecs
import hashlib
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import orjson

AS_TEXT = "rfc822"
AS_BASE64 = "rfc822_base64"
# What `codecs.mail.fields` makes of a message. Its sender chooses them, so none may be an id or a label.
FIELDS = ("subject", "from", "from_domain", "received", "body", "links", "part_types", "header_names", "headers")
MOST_EDITS = 10_000  # by one pattern, each of which holds some 200 bytes until the last is made
HEAD_BYTES = 2**16  # in which a message's time is looked for

_LIKE_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[\[{]|\0\0")  # or like a schema registry's frame
_HEADER_NAME = rb"[!-9;-~]++[ \t]*+:"
_BEGINS_AS_MAIL = re.compile(rb"(?:\xef\xbb\xbf)?(?:From |[A-Za-z][\w-]*+:)")
_USUAL_HEADER = re.compile(
    rb"^(from|to|subject|received|return-path|delivered-to|message-id|mime-version):", re.IGNORECASE | re.MULTILINE
)
_MAILBOX_LINE = re.compile(rb"From (?![ \t]*+:)[^\n]*+\n?")
_QUOTED_FROM = re.compile(rb"\n>++From ")
_STRAY_LINE = rb"(?<=\n)[^\n]++\n(?=[A-Za-z][\w-]*+: )"
_HEADERS = re.compile(rb"(?:(?:%b|[ \t])[^\n]*+\n?|%b)*+" % (_HEADER_NAME, _STRAY_LINE))
_VALUE = rb":([^\n]*+(?:\n[ \t][^\n]*+)*+)\n?"
_FLAGS = re.compile(
    rb"^(?:status|content-length|lines|x-(?:status|keywords|label|uidl?|imap(?:base)?|evolution(?:-source)?"
    rb"|mozilla-(?:status2?|keys)|account-key|gmail-labels|gm-thrid))" + _VALUE,
    re.IGNORECASE | re.MULTILINE,
)
_TIMES = [re.compile(rb"^%b%b" % (name, _VALUE), re.IGNORECASE | re.MULTILINE) for name in (b"received", b"date")]
_LONGEST_TIME = 200
_YEARS = range(1971, 2200)


def is_message(value: bytes) -> bool:
    r"""Tell a record that is a bare message from one that is JSON, or a damaged line of it.

    >>> [is_message(each) for each in (b"Subject: hi", b"no headers\n", b' {"id": 1}\n', b'id": 1}')]
    [True, True, False, False]
    """
    return not _LIKE_JSON.match(value) and (b"\n" in value or begins_as_mail(value))


def begins_as_mail(start: bytes) -> bool:
    return _BEGINS_AS_MAIL.match(start) is not None


def is_surely_mail(start: bytes) -> bool:
    """Tell a message or an mbox from a table, whose title may look like a header."""
    if not begins_as_mail(start):
        return False
    return len({name.lower() for name in _USUAL_HEADER.findall(_split(start[:HEAD_BYTES])[0])}) > 1


def as_record(message: bytes, fields: Mapping[str, object]) -> bytes:
    r"""Return the record for a message and for what the user says of it, such as its label.

    >>> as_record(b"Subject: hi\n", {}), as_record(b'{"erase": true}', {})
    (b'Subject: hi\n', b'{"rfc822":"{\\"erase\\": true}"}')
    """
    if not fields and is_message(message):
        return message
    try:
        return orjson.dumps({**fields, AS_TEXT: message.decode()})
    except UnicodeDecodeError:
        return orjson.dumps({**fields, AS_BASE64: b64encode(message).decode()})


def canonical(message: bytes) -> bytes:
    r"""Return a message without what a mailbox does to it.

    >>> canonical(b"From ann Mon Jan  5 09:00:00 2026\r\nStatus: RO\r\nTo: bo\r\n\r\n>From me\r\n\r\n")
    b'To: bo\n\nFrom me'
    """
    headers, rest = _split(message)
    return (_FLAGS.sub(b"", headers, MOST_EDITS) + _QUOTED_FROM.sub(b"\nFrom ", rest, MOST_EDITS)).rstrip(b"\n")


def message_id(canonical_message: bytes) -> str:
    """Hash the whole message, since a sender can give any Message-ID, but cannot foretell the topmost Received."""
    return hashlib.sha256(canonical_message).hexdigest()[:32]


def arrival(message: bytes) -> datetime | None:
    r"""Return the time of the topmost Received, which the user's own server wrote, or else that of Date.

    >>> str(arrival(b"Date: 1 Jan 2001 00:00 +0000\nReceived: by mx;\n Mon, 5 Jan 2026 10:00:00 +0100 (CET)\n"))
    '2026-01-05 09:00:00+00:00'
    """
    headers, _ = _split(message[:HEAD_BYTES])
    for header in _TIMES:
        if found := header.search(headers):
            with suppress(ValueError, OverflowError, IndexError):  # the last is a fault of some Pythons' parser
                time = parsedate_to_datetime(found[1].rpartition(b";")[2].strip()[:_LONGEST_TIME].decode("latin-1"))
                if time.year in _YEARS:
                    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def _split(message: bytes) -> tuple[bytes, bytes]:
    """Return the headers and the rest, with plain line ends, and without an mbox's line before them."""
    message = message.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start = line.end() if (line := _MAILBOX_LINE.match(message)) else 0
    end = next(_HEADERS.finditer(message, start)).end()
    return message[start:end], message[end:]
