"""A pipeline and the state directory in which it is kept."""

import logging
import time
from collections.abc import Collection
from typing import Any
from uuid import uuid4

from streamnb.config import Config
from streamnb.errors import ConfigError, StateError
from streamnb.model import archive
from streamnb.model.migrate import differences, migrate
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.settings import PipelineSettings
from streamnb.runtime.status import Status
from streamnb.runtime.warm_up import warm_up
from streamnb.state.store import Checkpoint, Store

log = logging.getLogger("streamnb")
_LEDGER_BYTES_PER_CHECKPOINT = 2**25


class LocalState:
    pipeline: Pipeline
    facts: dict[str, Any]  # sessions keep their positions here

    def __init__(self, config: Config, status: Status, reset: Collection[str] = ()) -> None:
        self.config, self._status, self._reset = config, status, reset
        self.store = Store(config.state_directory, config.state.keep_days)
        self._saved_model: tuple[Model, int, bytes] | None = None

    @property
    def wants_checkpoint(self) -> bool:
        return self.store.ledger.changes > _LEDGER_BYTES_PER_CHECKPOINT

    def load(self, check_config: bool = True) -> None:
        """The last checkpoint, under the config that it was made with: a replay must do what was done then."""
        checkpoint, config = self.store.load(), self.config
        if checkpoint is None:
            self.facts = {"id": uuid4().hex, "settings": config.pipeline_table()}
            self.pipeline = Pipeline(config, Model.new(config), self.store.ledger)
        else:
            self.facts = checkpoint.facts
            model = archive.loads(checkpoint.model, f"the model in {self.store.directory}")
            if check_config:
                migrate(model, config, self._reset)  # refuse a bad edit before anything is connected
            self.pipeline = Pipeline(self._stored_settings(), model, self.store.ledger, checkpoint.pipeline)
        warm_up(self.pipeline)

    def adopt_config(self) -> None:
        """Apply any edits. A checkpoint must follow before the next batch."""
        if self._reset or self.facts["settings"] != self.config.pipeline_table():
            for change in differences(self.pipeline.model.spec, self.config):
                log.info("config changed: %s", change)
            for name in self._reset:
                log.info("dropping what was learned about %r", name)
            self._install(migrate(self.pipeline.model, self.config, self._reset))

    def replace_model(self, data: bytes, model: Model) -> bool:
        """Returns whether the model is one of this state's own earlier ones."""
        own = self.store.rewind(data)
        self._install(model, keep_figures=False)
        return own

    def save(self) -> None:
        model = self.pipeline.model
        if self._saved_model is None or self._saved_model[:2] != (model, model.clock):
            self._saved_model = model, model.clock, archive.dumps(model)
        self.store.save(Checkpoint(self._saved_model[2], self.pipeline.state(), self.facts), model.clock)
        self._reset = ()
        self._status.activity.checkpoint_time = time.time()

    def _install(self, model: Model, keep_figures: bool = True) -> None:
        state = self.pipeline.state()
        del self.pipeline  # its ledger's index is large, and is about to be built again
        self.pipeline = Pipeline(
            self.config, model, self.store.ledger, state if keep_figures else {"records": state["records"]}
        )
        self.facts["settings"] = self.config.pipeline_table()
        warm_up(self.pipeline)

    def _stored_settings(self) -> PipelineSettings:
        try:
            return PipelineSettings.read(self.facts["settings"])
        except ConfigError as error:
            raise StateError(f"the checkpoint in {self.store.directory} cannot be used here: {error}") from None
