"""What the pipeline tells the casebook. A cluster's workers send each other the same notes, as MessagePack.

A *case* is an event that people should see: an alert, or one chosen for review. A note's `number` is a place in the
ledger's window, and the note expires with it.
"""

from msgspec import Struct


class _Note(Struct, tag=True, array_like=True, gc=False):
    pass


class Case(_Note):
    """One that is neither an alert nor for review only brings a known case's event up to date."""

    key: str
    number: int
    time: int | None
    is_alert: bool
    is_for_review: bool
    partition: str | None  # in a cluster, each of which has its own episodes
    episode: str | None
    prediction: bytes
    event: bytes  # as the ledger stores it
    words: str  # see `terms`
    facts: str
    text: str  # of its text features, by which it is folded with its near-copies. Only for review
    is_recalled: bool = False  # it was queued after its time, so what is known of it stands


class Verdict(_Note):
    """What became of a label, or with no label, of a retraction."""

    key: str
    number: int
    time: int | None
    outcome: str  # "learned", "unchanged" or "waiting", or else the reason of its dead letter
    label: str | None
    by: str | None = None
    action: str | None = None  # the console's request that sent it
    seen: str | None = None  # the label that it was meant to replace
    earlier: str | None = None  # the label that it did replace
    update_seq: int = 0  # past its own. In a cluster, an offset of the log
    message: str | None = None


class EpisodeState(_Note):
    id: str
    number: int
    first: int | None
    last: int | None
    is_open: bool
    record: bytes  # its JSON
    terms: tuple[str, str]
    group: list[str]  # the facts that its events have
    earlier_alerts: int  # if it has just opened: how many came before the one that opened it


class Arrivals(_Note):
    """The times of consecutive events, where they have no field for it."""

    number: int  # the last one's
    times: bytes  # int64


class Withdrawal(_Note):
    """It is no longer for review, though it has no label."""

    key: str


class Erasure(_Note):
    key: str


class Expiry(_Note):
    oldest: int  # the number of the first event that is still remembered


class Rewind(_Note):
    """A restore took back the labels after this."""

    update_seq: int


Note = Case | Verdict | EpisodeState | Arrivals | Withdrawal | Erasure | Expiry | Rewind
LEARNED = "learned"
UNCHANGED = "unchanged"
WAITING = "waiting"
