"""How a retrained model gets from the `retrain` command to a single worker, which may be running.

The command learns the labels of one checkpoint, and leaves an *offer* in the state directory: the new model, and each
label as that model learned it. The worker takes it between two batches. The rules, and why:

1. **The worker first brings the new model up to date.** It takes back each label that has been corrected, retracted or
   erased since that checkpoint, and learns those that have come. So each label counts once, whenever it came.
2. **One checkpoint adopts the model and its labels.** A kill before it changes nothing, and the offer still stands.
3. **The new model's `update_seq` starts far past the old one's**, which is still growing. So the ledger keeps both
   sets of labels apart, restoring the replaced model brings its own back, and an offer is never taken twice.
4. **An offer lasts only while its command holds a lock.** It holds events, so one that a kill leaves is deleted.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import filelock
import orjson

from streamnb import private
from streamnb.config import Config
from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel
from streamnb.pipeline.join.ledger import erased_key, id_hash
from streamnb.sections import Table
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.relearning import Relearned, Relearner, labeled_events, require_all_labels

SEQ_GAP = 2**30  # more labels than can come during one retraining
_PREFIX = "retraining-"
_LOCK = "retraining.lock"
# The files of an offer, and of its answer, each in the order in which they are written.
_LABELS, _MODEL, _TERMS = "labels.sqlite", "model.npz", "terms"
_REFUSED, _PROMISED, _CONFIRMED = "refused", "promised", "confirmed"
_PORTION = 1000
# A row has no `label` if the config rejects it. `is_first` says that the ledger's page holds the same bytes.
_SETUP = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE labels (
    number INTEGER PRIMARY KEY, key TEXT, value BLOB, is_first INTEGER,
    label TEXT, weight REAL, clock INTEGER, age REAL, receipt BLOB
);
"""


class Terms(NamedTuple):
    as_of: int  # the old model's `update_seq`, at the checkpoint whose labels were learned
    settings: Table  # the pipeline's
    force: bool

    @property
    def first_seq(self) -> int:
        return self.as_of + SEQ_GAP


class Adopted(NamedTuple):
    labels: int
    rejected: int
    replaced: str  # where the old model is kept
    postponed: list[str]  # the edited tables that apply only from the worker's next start


class Offer:
    """The command's side."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder = folder
        self._database = database

    def keep(self, portion: list[Relearned]) -> None:
        _keep(self._database, portion)

    def publish(self, model: Model, terms: Terms) -> None:
        self._database.commit()
        archive.write_file(self._folder / _MODEL, archive.dumps(model))
        archive.write_file(self._folder / _TERMS, orjson.dumps(terms[:]))

    def answer(self) -> Adopted | None:
        """Return the worker's answer, if there is one yet. Raises StateError if it is a refusal."""
        if (self._folder / _REFUSED).exists():
            raise StateError(orjson.loads((self._folder / _REFUSED).read_bytes()))
        if (self._folder / _CONFIRMED).exists():
            return Adopted(*orjson.loads((self._folder / _PROMISED).read_bytes()))
        return None


class Received:
    """The worker's side. The files vanish if the command is stopped, so all are open or read from the start."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder = folder
        self._database = database
        self.terms = Terms(*orjson.loads((folder / _TERMS).read_bytes()))
        self._model = (folder / _MODEL).read_bytes()
        # Changes stay in memory and are never committed, so that after a kill the offer can be taken again.
        database.executescript("PRAGMA journal_mode = MEMORY; PRAGMA cache_spill = OFF;")

    def refuse(self, reason: str) -> None:
        self._answer(_REFUSED, reason)

    def promise(self, outcome: Adopted) -> None:
        """Say what will be adopted, before the checkpoint: a worker that is killed after it no longer knows."""
        self._answer(_PROMISED, outcome[:])

    def confirm(self) -> None:
        self._answer(_CONFIRMED, True)

    def brought_up_to_date(self, old: Model, store: SqliteLedger, pulse: Callable[[], None]) -> tuple[Model, int]:
        """Return the model with the labels that stand in the ledger now, and how many of those it rejects.

        Raises StateError if that would lose some without the user's word. The ledger is left as it is.
        """
        terms = self.terms
        relearner = Relearner(archive.loads(self._model, "the retrained model"))
        unchanged = set()
        later = []
        for label in store.standing_labels():
            if label.applied.update_seq < terms.as_of:
                unchanged.add(label.number)
            else:
                later.append(label)
        held = len(unchanged) + len(later)
        if not terms.force:
            require_all_labels(held, old)
        outdated = [number for (number,) in self._execute("SELECT number FROM labels") if number not in unchanged]
        self._take_back(relearner, outdated, store, pulse)
        for portion in relearner.learn(labeled_events(store, later)):
            _keep(self._database, portion)
            pulse()
        if not terms.force:
            relearner.require_none_rejected(held)
        return relearner.model, self._execute("SELECT count(*) FROM labels WHERE label IS NULL").fetchone()[0]

    def relabel(self, store: SqliteLedger, pulse: Callable[[], None]) -> None:
        """Give the ledger the new model's labels in place of the old one's."""
        columns = "number, CASE WHEN NOT is_first THEN value END, label, weight, clock, age, receipt"
        rows = self._execute(f"SELECT {columns} FROM labels")
        while portion := rows.fetchmany(_PORTION):
            labels = {number: None if own[0] is None else AppliedLabel(*own) for number, _, *own in portion}
            values = {number: value for number, value, *_ in portion if value is not None}
            store.relabel(labels, self.terms.first_seq, values)
            pulse()

    def _take_back(
        self, relearner: Relearner, numbers: list[int], store: SqliteLedger, pulse: Callable[[], None]
    ) -> None:
        """An event that has only left the window keeps its label, as in any model."""
        if not numbers:
            return
        oldest, keys = store.index()
        erased_ids = {mark.id_hash for mark in store.marks()}
        for number in numbers:
            _, key, value, _, *applied = self._execute("SELECT * FROM labels WHERE number = ?", number).fetchone()
            self._execute("DELETE FROM labels WHERE number = ?", number)
            is_erased = keys[number - oldest] == erased_key(number) if number >= oldest else id_hash(key) in erased_ids
            if applied[0] is not None and (number >= oldest or is_erased):
                relearner.take_back(value, AppliedLabel(*applied), is_erased)
            pulse()

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, values)

    def _answer(self, name: str, value: object) -> None:
        with suppress(FileNotFoundError):
            archive.write_file(self._folder / name, orjson.dumps(value))


def _keep(database: sqlite3.Connection, portion: list[Relearned]) -> None:
    rows = []
    for earlier, value, new in portion:
        applied = (new.label, new.weight, new.update_seq, new.age, new.undo_record) if new else (None,) * 5
        rows.append((earlier.number, earlier.key, value, value == earlier.first_value, *applied))
    database.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


@contextmanager
def offering(directory: Path) -> Iterator[Offer]:
    """Begin an offer. Raises StateError if another is under way."""
    with no_retraining(directory):
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=directory))
        try:
            with closing(sqlite3.connect(private.database(folder / _LABELS))) as database:
                database.executescript(_SETUP)
                yield Offer(folder, database)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def received(directory: Path) -> Iterator[Received | None]:
    """Open the offer that awaits the worker's answer, if there is one."""
    offer = None
    with ExitStack() as resources:
        for folder in (terms.parent.resolve() for terms in directory.glob(f"{_PREFIX}*/{_TERMS}")):
            if not ((folder / _CONFIRMED).exists() or (folder / _REFUSED).exists()):
                with suppress(FileNotFoundError, sqlite3.OperationalError):  # it has just been withdrawn
                    database = sqlite3.connect(f"{(folder / _LABELS).as_uri()}?mode=rw", uri=True)
                    offer = Received(folder, resources.enter_context(closing(database)))
        yield offer


@contextmanager
def no_retraining(directory: Path, timeout: float = 1) -> Iterator[None]:
    """Keep any `retrain` from starting, and delete what a killed one has left. Raises StateError if one is running."""
    lock = filelock.FileLock(directory / _LOCK, mode=private.FILE_MODE)
    try:
        lock.acquire(timeout)
    except filelock.Timeout:
        raise StateError(f"`streamnb retrain` is at work on {directory}; wait until it has ended") from None
    try:
        for folder in directory.glob(f"{_PREFIX}*"):
            shutil.rmtree(folder, ignore_errors=True)
        yield
    finally:
        lock.release()


def drop_abandoned(directory: Path) -> None:
    if any(directory.glob(f"{_PREFIX}*")):
        with suppress(StateError), no_retraining(directory, timeout=0):
            pass


def is_being_made(directory: Path) -> bool:
    """Whether a `retrain` is still reading the checkpoint."""
    return any(not (folder / _TERMS).exists() for folder in directory.glob(f"{_PREFIX}*"))


def with_settings(config: Config, settings: Table) -> tuple[Config, list[str]]:
    """Return a running worker's config under an offer's settings, and the edited tables that must wait for a restart.

    Those say where and in what form the results go, and the worker has opened its outputs already.
    Raises ConfigError if the others do not go with them.
    """
    own = config.pipeline_table()
    postponed = [name for name in ("output", "review", "episodes") if settings.get(name) != own.get(name)]
    outside = {name: getattr(config, name) for name in Config.model_fields if name not in own}
    return Config.read(settings | {name: own[name] for name in postponed} | outside), postponed
