"""The messages of a cluster's log. Each is the JSON head of a chunked message, which may also have a body."""

from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct, field

from streamnb.errors import StateError
from streamnb.pipeline.join.lot_store import Verdict
from streamnb.records import RegisteredSchema
from streamnb.transports.kafka.chunked import Head

HANDED_OVER = -1
Rank = tuple[int, int]  # a word's time, and its writer to break ties; see `exchange.py`
NO_RANK: Rank = (0, 0)


class ReplacedLabel(NamedTuple):
    label: str
    weight: float
    epoch: int
    age: float


class LoggedLesson(NamedTuple):
    """An op that learns or unlearns. Its event is in the message's body, followed by its snapshot if it has one."""

    key: str | None  # the id, with feedback
    partition: int  # HANDED_OVER if it only restates what the model holds, and so is not learned
    offset: int
    label: str | None  # None in a retraction
    weight: float
    age: float
    replaces: ReplacedLabel | None
    size: int  # of its event; 0 for a label that was handed over in format 1, or an event that never had one
    snapshot_shape: tuple[int, ...] | None  # None unless the label is late; empty if its snapshot is lost
    labels_seen: int | None = None  # the snapshot's
    erases: bool = False
    digest: int | None = None  # without feedback, if its record has an id: by this a replica knows a repeat
    scope: int = 0  # what its event's label was given for, after its message; see `Scope`


class Word(NamedTuple):
    """The rank of all that one message's lessons say about an event."""

    key: str
    time: int = 0
    source: str = ""  # the topic and partition that it came from
    follows: Rank = NO_RANK  # the last word that its writer knew of
    is_erased: bool = False


class Wait(NamedTuple):
    """Feedback that began to wait for whoever holds its event, or, with no record, stopped."""

    key: str
    partition: int
    label: str | None  # None in a retraction or an erasure
    weight: float | None
    record: list[Any] | None  # see `Record.as_json`
    time: int = 0


class LoggedVerdict(NamedTuple):
    """One on a lot or a span, for every worker to apply to its own events."""

    verdict: Verdict
    sent: int  # its record's timestamp
    source: str
    record: list[Any] | None  # None if it was applied before it was handed over


class _Message(Struct, tag_field="kind", omit_defaults=True, kw_only=True):
    offsets: list[tuple[str, int, int]] = []  # how far its writer has read the input
    topics: dict[str, str] = {}  # the input topics' ids
    schemas: list[RegisteredSchema] = []


class Genesis(_Message, tag="genesis"):
    """Gives the cluster its first model, which is the body. Any later one is ignored."""


class Lessons(_Message, tag="lessons"):
    """What one batch has to teach, and to ask of other workers."""

    lessons: list[LoggedLesson] = []
    words: list[Word] = []
    waits: list[Wait] = []
    erasures: list[Wait] = []
    verdicts: list[LoggedVerdict] = []
    rows: list[int] = []  # with feedback, the digests of the files' rows that it took
    marks: list[tuple[int, int]] = []  # of erased events: the hash of an id, and a digest; see `pipeline.join.ledger`
    sources: list[str] = []  # of CloudEvents, that its writer is the first to meet; see `schema.sources`
    epoch: int = field(default=0, name="era")
    writer: int = 0  # 0 unless it is from a worker with [feedback], since format 3
    heard: int = 0  # its writer knew of every message that began before this offset
    settles: int | None = None  # its writer's partitions have no more to say about what came before this offset
    partitions: dict[str, int] = {}  # with `settles`: how many each input topic has
    as_of: int | None = None  # from `retrain`: the offset at which these labels stood
    repartition: dict[str, Any] | None = None  # in format 2, that the input is copied; see `upgrades.envelope`

    @property
    def has_feedback(self) -> bool:
        return bool(self.lessons or self.waits or self.erasures or self.verdicts)


class Reconfigure(_Message, tag="reconfigure"):
    """Applies a config edit."""

    spec: dict[str, Any]
    reset: list[str]


class Restore(_Message, tag="restore"):
    """Replaces the model with the body, and marks the stretch of the log that this undoes."""

    valid_before: int
    rolled_back_ranges: list[tuple[int, int]] = field(name="voids")


class Retrained(_Message, tag="retrained"):
    """Replaces the model with the body, and teaches it the lessons that came while it was being made."""

    retrained_at: int


Message = Genesis | Lessons | Reconfigure | Restore | Retrained


def head_of(message: Message) -> Head:
    return cast(Head, msgspec.to_builtins(message))


def is_lessons(head: Head) -> bool:
    return bool(head["kind"] == Lessons.__struct_config__.tag)


def message_in(head: Head) -> Message:
    if "retrained_at" in head:  # format 2 called it a restore
        head = head | {"kind": "retrained"}
    try:
        return cast(Message, msgspec.convert(head, Message))
    except msgspec.ValidationError as error:
        raise StateError(f"the lessons topic holds a message that streamnb did not write: {error}") from None
