"""One line on stderr for each notable thing, as text or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or start a new line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class _Lines(logging.Handler):
    def __init__(self, as_json: bool, timestamps: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._timestamps = timestamps

    def emit(self, record: logging.LogRecord) -> None:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level = record.levelname.lower()
        message = record.getMessage()
        if self._as_json:
            line = json.dumps({"time": moment, "level": level, "message": message})
        else:
            line = printable(message)
            if level != "info":
                line = f"{level}: {line}"
            if self._timestamps:
                line = f"{moment} {line}"
        # Looked up each time, since a progress bar puts its own stream there.
        print(line, file=sys.stderr, flush=True)


def start_logging(as_json: bool = False, timestamps: bool = False, verbose: bool = False) -> None:
    """The Kafka clients' own logs are long and mostly alarming, so they are only shown when asked for."""
    handler = _Lines(as_json, timestamps)
    ours = logging.getLogger("streamnb")
    ours.handlers = [handler]
    ours.propagate = False
    ours.setLevel(logging.INFO)
    clients = logging.getLogger("kafka")
    clients.propagate = False
    clients.setLevel(logging.INFO if verbose else logging.WARNING)
    clients.addHandler(handler if verbose else logging.NullHandler())
