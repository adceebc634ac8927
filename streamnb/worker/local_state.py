"""A pipeline, and the state directory in which it is kept."""

import logging
import sqlite3
import time
from collections.abc import Callable, Collection
from functools import partial
from uuid import uuid4

from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.errors import ConfigError, StateError, counted
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.stateful import PipelineState
from streamnb.state import requests
from streamnb.state.meta import CheckpointMeta
from streamnb.state.store import Store
from streamnb.upgrades.model_file import upgrade_tables
from streamnb.upgrades.padded_ids import trimmed_key
from streamnb.worker import handover
from streamnb.worker.casework import keep_cases
from streamnb.worker.compiling import warm_up
from streamnb.worker.config_edit import ConfigEdit
from streamnb.worker.ownership import check_owner, check_rename, owner_of
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_LEDGER_BYTES_PER_CHECKPOINT = 2**23  # or the model's size, if that is more
_SCRUBBING_SHARE = 0.05  # of the time, at most, unless a command asks


class LocalState:
    pipeline: Pipeline
    meta: CheckpointMeta  # sessions keep their positions here

    def __init__(self, config: Config, status: Status, reset: Collection[str] = ()) -> None:
        self.config = config
        self.activity = status.activity
        self._status = status
        self._edit = ConfigEdit(config.spec, reset)
        with requests.turn_to_start(config.state_directory):
            self.store = Store(config.state_directory, config.state.keep_days)
        status.directory = config.state_directory
        self._saved_seq: int | None = None  # the model's when it was last saved; None if it has been replaced since
        self._next_scrub = 0.0
        self._model_bytes = 0

    @property
    def wants_checkpoint(self) -> bool:
        ledger = self.store.ledger
        must_scrub = ledger.erasures > 0 and time.monotonic() >= self._next_scrub
        is_large = ledger.changes > max(_LEDGER_BYTES_PER_CHECKPOINT, self._model_bytes)
        is_long = self.store.log.is_long and not self.store.log.is_busy
        return is_large or is_long or must_scrub or requests.is_requested(self.store.directory)

    def load(self, check_config: bool = True, renames: bool = False) -> None:
        """The last checkpoint, under the config that it was made with: a replay must do what was done then."""
        vars(self).pop("pipeline", None)  # so that memory never holds two models
        self._saved_seq = None
        checkpoint = self.store.load()
        if checkpoint is None:
            self.meta = CheckpointMeta(
                id=uuid4().hex, settings=self.config.pipeline_table(), owner=owner_of(self.config)
            )
            self._start(self.config, Model.new(self.config.spec), None)
            return
        self.meta = checkpoint.meta
        (check_rename if renames else check_owner)(self.config, self.meta)
        self.meta.owner = owner_of(self.config)
        model = archive.loads(checkpoint.model, f"the model in {self.store.directory}")
        if check_config:
            self._edit.check(model)  # a bad edit is refused before anything is connected
        codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        self.store.ledger.trim_keys(partial(trimmed_key, codec, model.spec.events.id_field))
        settings = self._stored_settings()
        self._start(settings, model, PipelineState(settings, checkpoint.pipeline))

    def adopt_config(self) -> None:
        """Apply any edits. A checkpoint must follow before the next batch."""
        model = self.pipeline.model
        if self._edit.changes(model) or self.meta.settings != self.config.pipeline_table():
            self._edit.announce(model, has_ledger=self.config.feedback is not None)
            self._restart(self._edit.apply(model), self.pipeline.state())

    def replace_model(self, data: bytes, model: Model) -> bool:
        """Returns whether the model is one of this state's own earlier ones."""
        with handover.no_retraining(self.store.directory):
            update_seq = self.store.rewind(data)
        if update_seq is not None and self.meta.files:
            self.meta.files.rewind(update_seq)
        self._restart(model, self.pipeline.state(for_another_model=True))
        return update_seq is not None

    def take_retrained(self, obstacle: str | None = None) -> bool:
        """Right after a checkpoint: adopt the model that `retrain` offers, if any. Returns whether it has.

        The old model answers requests meanwhile. An `obstacle` is why this worker can take none.
        """
        with handover.received(self.store.directory) as offer:
            if offer is None:
                return False
            if self.pipeline.model.update_seq < offer.terms.first_seq:  # or a kill came between adopting and answering
                with self._status.waiting("state", "taking up a retrained model"):
                    if refusal := obstacle or self._adopt(offer):
                        offer.refuse(refusal)
                        return False
            offer.confirm()
        return True

    def save(self, final: bool = False, waits: bool = True, then: Callable[[bool], None] = lambda _: None) -> None:
        """Unless it `waits`, a routine checkpoint becomes durable a moment later; the one before it already is.

        `then` is told whether this one is, before a command is told so.
        """
        model = self.pipeline.model
        is_requested = requests.is_requested(self.store.directory)
        self.meta.needs_scrubbing |= self.store.ledger.erasures > 0
        with model.turns:
            arrays = self.pipeline.state().arrays
        data = None if model.update_seq == self._saved_seq else archive.dumps(model)
        waits = waits or final or is_requested or self.meta.needs_scrubbing or self._saved_seq is None
        self.store.save(data, model.update_seq, arrays, self.meta, waits)
        self._model_bytes = len(data) if data else self._model_bytes
        self._saved_seq = model.update_seq
        self._edit = self._edit._replace(reset=())
        self.activity.checkpoint_time = time.time()
        then(waits)
        handover.drop_abandoned(self.store.directory)
        is_due = self.meta.needs_scrubbing and (final or is_requested or time.monotonic() >= self._next_scrub)
        if is_due and not handover.is_being_made(self.store.directory):  # or it would wait for that reader in vain
            self._scrub()
        if is_requested:
            requests.answer(self.store.directory)

    def _adopt(self, offer: handover.Received) -> str | None:
        """Return why it cannot be adopted, in which case nothing has been changed."""
        old = self.pipeline.model
        pulse = self._status.liveness.unblocked
        try:
            config, postponed = handover.with_settings(self.config, offer.terms.settings)
            model, rejected = offer.brought_up_to_date(old, self.store.ledger, pulse)
        except ConfigError as error:
            return f"the running worker cannot take this config ({error}). Stop it first"
        except StateError as error:
            return str(error)
        self.store.log.wait()
        replaced = self.store.history.keep_replaced(archive.dumps(old), time.time())
        offer.promise(handover.Adopted(model.labels_seen, rejected, str(replaced.resolve()), postponed))
        offer.relabel(self.store.ledger, pulse)
        self.store.ledger.rewind(model.update_seq)  # the snapshots are the old model's
        self.config = config
        self._edit = ConfigEdit(config.spec)
        with old.turns:
            stored = self.pipeline.state(for_another_model=True)
        self._restart(model, stored)
        self.save()
        self._status.publish(self.pipeline)
        log.info("took up the retrained model, with %s", counted(model.labels_seen, "label"))
        return None

    def _scrub(self) -> None:
        """SQLite leaves what is deleted in the file until the space is used again."""
        began = time.monotonic()
        try:
            self.meta.needs_scrubbing = not self.store.scrub()
        except sqlite3.OperationalError as error:
            log.warning(
                "erased events may remain in the checkpoint's free space, which could not be cleared: %s", error
            )
        self._next_scrub = time.monotonic() + max((time.monotonic() - began) / _SCRUBBING_SHARE, 1)

    def _restart(self, model: Model, stored: PipelineState) -> None:
        del self.pipeline  # its ledger's index is large, and is about to be built again
        self._saved_seq = None
        self.meta.settings = self.config.pipeline_table()
        self._start(self.config, model, stored)

    def _start(self, settings: PipelineSettings, model: Model, stored: PipelineState | None) -> None:
        self.pipeline = Pipeline(settings, model, self.store.ledger, stored)
        keep_cases(self.pipeline, self.store.ledger, self._status)
        warm_up(self.pipeline, self._status.has_api)

    def _stored_settings(self) -> PipelineSettings:
        try:
            return PipelineSettings.read(upgrade_tables(self.meta.settings))
        except ConfigError as error:
            raise StateError(f"the checkpoint in {self.store.directory} cannot be used here: {error}") from None
