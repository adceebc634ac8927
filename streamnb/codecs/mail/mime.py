"""A message's parts, by the standard library's parser, kept off its slow paths.

A sender chooses every byte, so the rules are:

1. **Only the `compat32` policy is used.** The newer ones parse each header by a grammar that is quadratic or worse, and
   that raises on some.
2. **Limits are checked while parsing**, so a message is refused as soon as it passes one. The parser tests each line
   against the boundary of every part around it, so lines and nesting are both limited.
3. **A header is cut before the library looks into it**, since its search for parameters is quadratic.
"""

import re
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from typing import Any

from streamnb.errors import EventError
from streamnb.raw_mail import MOST_EDITS

MOST_PARTS = 1_000
DEEPEST = 20
MOST_HEADERS = 10_000  # of all parts together
MOST_HEADER_BYTES = 2**19  # likewise
MOST_LINES = 250_000
_LINE_BYTES = 16  # where the limit on size is raised, a line is allowed for each so many bytes
_LONGEST_HEADER = 4_000
_FIRST_PARAMETERS = re.compile(r"(?:[^;]*+;?){,32}")
# The library would take either for the start of the body, and so miss the headers below it.
_SPACE_BEFORE_COLON = re.compile(rb"^([!-9;-~]++)[ \t]++:", re.MULTILINE)
_STRAY_LINE = re.compile(rb"\n(?![ \t]|[!-9;-~]++:|--)(?=[^\n]++\n[A-Za-z][\w-]*+: )")


class Part(Message):
    depth = 0

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        if payload.depth > DEEPEST:
            raise EventError("too_deep", f"the message's parts are nested over {DEEPEST} deep")
        super().attach(payload)

    def get_param(self, param: str, failobj: Any = None, header: str = "content-type", unquote: bool = True) -> Any:
        """Return a parameter undecoded, since its sender could name any of Python's codecs, however slow."""
        try:
            value = super().get_param(param, failobj, header, unquote)
        except (TypeError, ValueError):  # its pieces are numbered wrongly
            return failobj
        return value[2] if isinstance(value, tuple) else value

    @property
    def children(self) -> list["Part"]:
        return self.get_payload() if self.is_multipart() else []  # type: ignore[return-value]


class _Tally:
    """What one message has had so far."""

    def __init__(self) -> None:
        self._parts = -1  # the parser makes one to try its factory
        self._headers = 0
        self._header_bytes = 0

    def new_part(self, policy: Any) -> Part:
        self._parts += 1
        if self._parts > MOST_PARTS:
            raise EventError("too_large", f"the message has over {MOST_PARTS:,} parts")
        return Part(policy)

    def add_header(self, lines: list[str]) -> None:
        self._headers += 1
        self._header_bytes += sum(map(len, lines))
        if self._headers > MOST_HEADERS or self._header_bytes > MOST_HEADER_BYTES:
            limits = f"{MOST_HEADERS:,} headers, or {MOST_HEADER_BYTES >> 10} KiB of them"
            raise EventError("too_large", f"the message has over {limits}")


class _Policy(Compat32):
    tally = _Tally()  # each message gets its own

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        self.tally.add_header(sourcelines)
        name, value = super().header_source_parse(sourcelines)
        name = name.lower()
        value = value.replace("\n", "").strip()[:_LONGEST_HEADER]
        if name == "content-transfer-encoding":  # the library knows none that has a comment or a semicolon after it
            value = re.split(r"[\s;(]", value, maxsplit=1)[0].strip('"')
        elif name.startswith("content-"):
            value = next(_FIRST_PARAMETERS.finditer(value))[0]
        return name, value

    def header_fetch_parse(self, name: str, value: str) -> str:
        """Return it as it is. Its bytes above 127 are surrogates."""
        return value

    def register_defect(self, obj: Message, defect: Exception) -> None:
        """Keep none: there can be one for each line."""


def parse(message: bytes, max_bytes: int) -> Part:
    """Parse a `canonical` message as far as it goes. Raises EventError only if it is past a limit."""
    most_lines = max(MOST_LINES, max_bytes // _LINE_BYTES)
    if message.count(b"\n") >= most_lines:
        raise EventError("too_large", f"the message has over {most_lines:,} lines")
    headers, gap, body = message.partition(b"\n\n")
    if not message.startswith(b"\n"):
        headers = _STRAY_LINE.sub(b"\n ", _SPACE_BEFORE_COLON.sub(rb"\1:", headers, MOST_EDITS), MOST_EDITS)
    tally = _Tally()
    parser: Any = BytesParser(tally.new_part, policy=_Policy(tally=tally))  # type: ignore[call-arg,arg-type]
    return parser.parsebytes(headers + gap + body)  # type: ignore[no-any-return]
