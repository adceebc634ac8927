"""What the commands ask of a deployment, whether it is one worker or a cluster."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from streamnb.errors import StateError, StreamnbError
from streamnb.model.model import Model
from streamnb.records import Submitted
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.client import Client, RecoverableError
from streamnb.worker.loop import Session
from streamnb.worker.relearning import Relearned
from streamnb.worker.status import Status


class Stored(NamedTuple):
    data: bytes
    earlier: list[float]  # the times of the earlier models kept


class Retraining(NamedTuple):
    labels: int
    rejected: int
    replaced: Path  # where the old model is kept


Keep = Callable[[list[Relearned]], None]
# Takes the old model, its ledger and the first `update_seq`. Returns the new model, and how many labels it rejects.
Relearn = Callable[[Model, SqliteLedger, int, Keep], tuple[Model, int]]
OpenLedger = AbstractContextManager[tuple[Model, SqliteLedger]]


class Eraser(Protocol):
    def ledger(self, deadline: float) -> OpenLedger:
        """Open the ledger, with the erasures that have been applied so far."""

    def send(self, erasures: list[Submitted], deadline: float) -> None: ...

    def missed(self, labeled: set[str]) -> set[str]:
        """Return those of these erased events whose labels the model still holds."""


class Deployment(Protocol):
    def session(
        self, client: Client, status: Status, until_end: bool, reconfigure: bool, reset: Collection[str]
    ) -> Session:
        """Make a worker's session on Kafka."""

    def model(self, before: float | None = None) -> Stored:
        """Read the latest model, or the latest one kept from `before` or earlier. A worker may be running."""

    def ledger(self) -> OpenLedger:
        """Open the whole ledger for reading. A worker may be running."""

    def restore(self, data: bytes, model: Model) -> bool:
        """Adopt `model`, which is the file `data` under today's config. Returns whether it once held that file."""

    def retrain(self, relearn: Relearn, force: bool) -> Retraining:
        """Adopt the model that `relearn` makes. With `force`, labels that come meanwhile may be lost too."""

    def eraser(self) -> Eraser: ...


def no_model(place: object, before: float | None = None) -> StateError:
    if before is not None:
        return StateError("no model is kept from that time or earlier; `streamnb inspect` lists those that are")
    return StateError(f"there is no model in {place} yet; `streamnb run` makes one")


@contextmanager
def broker_errors() -> Iterator[None]:
    """Report a broker's failure, since outside the loop nothing is retried."""
    try:
        yield
    except RecoverableError as error:
        raise StreamnbError(str(error)) from error
