"""The start of a file as documents, read before there is a config to say what their fields are."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streamnb.codecs.json_text import parse_documents
from streamnb.codecs.mail.records import holds_mail, mail_documents
from streamnb.errors import EventError, InputError, counted
from streamnb.onboarding.number_columns import looks_numeric
from streamnb.records import Batch
from streamnb.schema.event_settings import EventSettings, Limits
from streamnb.schema.events import Document, RowErrors
from streamnb.schema.paths import Unpacker
from streamnb.transports.files.chunk import JSON, NUMBER, FileOptions, Input, Layout
from streamnb.transports.files.source import Source

_MOST_CELLS = 2_000_000
_MOST_BYTES = 2**26


class Sample(NamedTuple):
    name: str  # of its file or topic
    documents: list[Document]  # as they were sent, envelopes and all
    whole: bool  # there are no more
    warnings: Sequence[str] = ()
    is_table: bool = False
    is_mail: bool = False  # and then the documents are the messages' fields
    classes: Sequence[str] = ()  # all that there are, if each input was given one


def read_sample(inputs: str | Sequence[Input], options: FileOptions, known: list[str], as_text: bool = False) -> Sample:
    """A table's header is the row with the `known` names. Those columns stay text, as all do with `as_text`."""
    limits = Limits()
    source = Source(inputs, options, Layout(known, lambda _: None, limits.max_event_bytes))
    sample = _read(source)._replace(classes=source.classes)
    if source.is_table and not as_text:  # again, now that its numbers and lists can be told from its text
        names = dict.fromkeys(name for row in sample.documents for name in row if name not in known)
        kinds = {name: _kind(name, [row.get(name) for row in sample.documents]) for name in names}
        source.lay_out(Layout([*known, *kinds], kinds.get, limits.max_event_bytes))
        sample = _read(source)
    return sample


def _kind(name: str, column: list[object]) -> str | None:
    cells = [cell for cell in column if isinstance(cell, str)]
    if cells and all(Unpacker().unpack(cell, 0) is not None for cell in cells):
        return JSON
    return NUMBER if looks_numeric(name, cells) else None


def _read(source: Source) -> Sample:
    batches = (chunk.batch(source.name) for chunk in source.chunks())
    return sample_of(source.name, batches, lambda: source.warnings, source.is_mail)._replace(is_table=source.is_table)


def sample_of(
    name: str, batches: Iterable[Batch], notes: Callable[[], list[str]] = list, is_mail: bool = False
) -> Sample:
    """`notes` gives the warnings that reading the batches has drawn."""
    limits = Limits()
    documents: list[Document] = []
    cells = size = unread = 0
    first_error = ""
    is_whole = True
    for batch in batches:
        errors: RowErrors = {row: EventError(*fault) for row, fault in batch.faults.items()}
        is_mail = is_mail or holds_mail(batch)
        read = (
            mail_documents(batch, EventSettings(), limits, errors)
            if is_mail
            else parse_documents(batch.values, limits, errors)
        )
        for row, document in enumerate(read):
            if cells >= _MOST_CELLS or size >= _MOST_BYTES:
                is_whole = False
                break
            cells += max(len(document), 20)
            size += len(batch.values[row] or b"")
            if row in errors:
                unread += 1
                first_error = first_error or f"{batch.record(row).place}: {errors[row]}"
            else:
                documents.append(document)
        if not is_whole:
            break
    if not documents:
        if unread:
            raise InputError(f"{name}: no record can be read; {first_error}")
        raise InputError("; ".join(notes()) or f"{name} is empty")
    warnings = notes()
    if unread:
        warnings.append(f"{name}: {counted(unread, 'record')} cannot be read, such as {first_error}")
    return Sample(name, documents, is_whole, warnings, is_mail=is_mail)
