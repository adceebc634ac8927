"""A message's fields.

Headers stand under `headers`, and never at the top, where a sender could write `label`, `id`, `retract` or `erase`.

An earlier filter's verdict is in no field but its own header. Old mail that bears it would teach the model to read
nothing else, and new mail lacks it, or has one that the sender forged.
"""

import re
from collections import defaultdict
from contextlib import suppress
from email.utils import getaddresses

from streamnb.codecs.mail.body import domain, read_body
from streamnb.codecs.mail.charsets import header_text
from streamnb.codecs.mail.mime import Part, parse
from streamnb.raw_mail import arrival
from streamnb.schema.events import Document

_FILTERS_HEADER = re.compile(
    "spam|junk|phish|virus|scan|filter|quarantine|bayes|bogosity|crm114|razor|pyzor|amavis|barracuda|proofpoint"
    "|mimecast|ironport|sophos|forefront|streamnb|^x-(?:dcc|pmx|tm-as|cmae|assp|ms-exchange-organization)-"
)
_FILTERS_TAG = re.compile(
    r"^(?:[\[{(*]++ ?(?:(?:possible|probable|suspected) )?(?:spam|junk)\b[ \d.:?/]*+[\]})*]++:? ?)++", re.IGNORECASE
)
_ANGLE_ADDRESS = re.compile(r"<([^<>@]*+@[^<>]*+)>")
_BARE_ADDRESS = re.compile(r"(?<![^\s<\"])([^\s<\"@]++@[\w.-]++)")
_LONGEST_SENDER = 1_000
_LONGEST_NAME = 100
_TYPE = re.compile(r"[\w.+-]{,60}/?[\w.+-]{,100}", re.ASCII)


def message_fields(message: bytes, max_bytes: int) -> Document:
    """Read a `canonical` message. Raises EventError only if it is past a limit."""
    root = parse(message, max_bytes)
    headers = _headers(root)
    body = read_body(root)
    sender = _address(root.get("from", ""))
    time = arrival(message)
    return {
        "subject": _FILTERS_TAG.sub("", headers.get("subject", "")) or None,
        "from": sender or None,
        "from_domain": domain(sender) or None,
        "received": time and time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "body": body.text or None,
        "links": body.links,
        "part_types": list(dict.fromkeys(next(_TYPE.finditer(part.get_content_type()))[0] for part in root.walk())),
        "header_names": [name for name in headers if not _FILTERS_HEADER.search(name)],
        "headers": headers,
    }


def _headers(message: Part) -> dict[str, str]:
    """Return each header by its name in lower case. The values of one that repeats are lines of one text."""
    charset = message.get_param("charset")
    values = defaultdict(list)
    for name, value in message.items():
        values[name[:_LONGEST_NAME]].append(header_text(value, charset))
    return {name: "\n".join(each) for name, each in values.items()}


def _address(header: str) -> str:
    """Return the first address of a header. Its encoded words stay encoded, since a name may imitate an address.

    >>> _address('"ann@bank.example" <Eve@Evil.example>'), _address("ann@bank.example <eve@evil.example>")
    ('eve@evil.example', 'eve@evil.example')
    """
    header = header[:_LONGEST_SENDER].encode("ascii", "surrogateescape").decode(errors="replace").lower()
    with suppress(RecursionError):  # of comments within comments
        addresses = [address for _, address in getaddresses([header])]
        if len(addresses) == 1 and "@" in addresses[0]:
            return addresses[0]
    return next(iter(_ANGLE_ADDRESS.findall(header) or _BARE_ADDRESS.findall(header)), "").strip()
