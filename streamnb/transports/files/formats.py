"""Which format a file has, or else what it is instead."""

import re
from pathlib import Path

from streamnb import raw_mail
from streamnb.errors import InputError

MAIL_FORMATS = ["eml", "mbox"]
FORMATS = ["jsonl", "json", "csv", "tsv", "parquet", "xlsx", *MAIL_FORMATS]
MAIL_BY_SUFFIX = {".eml": "eml", ".mbox": "mbox", ".mbx": "mbox"}
_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_BY_SIGNATURE = {rb"PAR1[\x15\x00-\x08]": "parquet", rb"PK\x03\x04": "xlsx"}
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls), or one with a password. Save it as .xlsx, with no password",
    rb"Obj\x01": "an Avro container file. Convert it to JSON Lines, as with `fastavro FILE`",
    rb"ARROW1\0\0|ORC[\0-\x1f]": "an Arrow or ORC file. Save it as Parquet",
    rb"PARE[\0-\x1f]": "an encrypted Parquet file. Save it without encryption",
    rb"!BDN": "an Outlook data file. Convert it to mboxes, as with `readpst FILE`",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf": "compressed with something other than gzip. Unpack it first",
}
# A zero, and a schema's id in four bytes. UTF-32 text, which also starts with zeros, goes on with three more.
_REGISTRY_PREFIX = re.compile(rb"\0\0..(?!\0\0\0)", re.DOTALL)


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def mail_format(name: str, start: bytes, stated: str | None, is_expected: bool) -> str | None:
    """One of MAIL_FORMATS, or None. What the user says comes first, since a message may begin like anything."""
    if stated:
        return stated if stated in MAIL_FORMATS else None
    if (suffix := suffix_of(name)) in MAIL_BY_SUFFIX or suffix in _BY_SUFFIX:
        return MAIL_BY_SUFFIX.get(suffix)
    start = start.lstrip()
    if raw_mail.is_surely_mail(start) or (is_expected and (raw_mail.begins_as_mail(start) or not start)):
        return "mbox" if start.startswith(b"From ") or not start else "eml"
    return None


def find_format(name: str, start: bytes, encoding: str, stated: str | None) -> str:
    """One of FORMATS, or "unknown" for a table of text. A binary format is known by its `start`, whatever its name."""
    for signature, form in _BY_SIGNATURE.items():
        if re.match(signature, start):
            return form
    for signature, what in _UNREAD.items():
        if re.match(signature, start):
            raise InputError(f"this is {what}")
    if _REGISTRY_PREFIX.match(start) and not encoding.startswith("utf-32") and b'\n{"' not in start:
        raise InputError(
            "this is a dump of records in a Schema Registry's wire format: each starts with a zero and a schema's id. "
            "Read the topic itself, with [kafka.schema_registry], or dump it as JSON Lines with the registry's console "
            "consumer"
        )
    if stated and stated in _BY_SIGNATURE.values():
        return stated
    beginning = start.decode(encoding, "replace").lstrip()
    by_name = _BY_SUFFIX.get(suffix_of(name))
    is_list = "".join(beginning.split()).startswith("[{")
    form = stated or by_name or ("jsonl" if is_list or beginning[:1] in ("{", "") else "unknown")
    if form not in ("jsonl", "json"):
        return form
    _check_json(beginning)
    return "json" if is_list else "jsonl"


def _check_json(beginning: str) -> None:
    if beginning.lstrip("\ufffd").lstrip("\0").startswith(("{\0", "[\0")):
        raise UnicodeError("every other byte is zero")
    if beginning.split("\n")[0].strip() == "{":
        raise InputError(
            "this is one JSON document, not one event per line. `jq -c .` converts an event, and "
            "`jq -c '.FIELD[]'` a list of them that is in a field"
        )
