"""A pipeline, and the state directory in which it is kept."""

import logging
import time
from collections.abc import Collection
from uuid import uuid4

from streamnb.config import Config
from streamnb.errors import ConfigError, StateError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.settings import PipelineSettings
from streamnb.pipeline.stateful import PipelineState
from streamnb.runtime.config_edit import ConfigEdit
from streamnb.runtime.status import Status
from streamnb.runtime.warm_up import warm_up
from streamnb.state.meta import CheckpointMeta
from streamnb.state.store import Store

log = logging.getLogger("streamnb")
_LEDGER_BYTES_PER_CHECKPOINT = 2**25


class LocalState:
    pipeline: Pipeline
    meta: CheckpointMeta  # sessions keep their positions here

    def __init__(self, config: Config, status: Status, reset: Collection[str] = ()) -> None:
        self.config = config
        self._status = status
        self._edit = ConfigEdit(config.spec, reset)
        self.store = Store(config.state_directory, config.state.keep_days)
        self._saved_seq: int | None = None  # the model's when it was last saved; None if it has been replaced since

    @property
    def wants_checkpoint(self) -> bool:
        return self.store.ledger.changes > _LEDGER_BYTES_PER_CHECKPOINT

    def load(self, check_config: bool = True) -> None:
        """The last checkpoint, under the config that it was made with: a replay must do what was done then."""
        vars(self).pop("pipeline", None)  # so that memory never holds two models
        self._saved_seq = None
        checkpoint = self.store.load()
        if checkpoint is None:
            self.meta = CheckpointMeta(id=uuid4().hex, settings=self.config.pipeline_table())
            self._start(self.config, Model.new(self.config.spec), None)
            return
        self.meta = checkpoint.meta
        model = archive.loads(checkpoint.model, f"the model in {self.store.directory}")
        if check_config:
            self._edit.check(model)  # a bad edit is refused before anything is connected
        settings = self._stored_settings()
        self._start(settings, model, PipelineState(settings, checkpoint.pipeline))

    def adopt_config(self) -> None:
        """Apply any edits. A checkpoint must follow before the next batch."""
        model = self.pipeline.model
        if self._edit.changes(model) or self.meta.settings != self.config.pipeline_table():
            self._edit.announce(model)
            self._restart(self._edit.apply(model), self.pipeline.state())

    def replace_model(self, data: bytes, model: Model) -> bool:
        """Returns whether the model is one of this state's own earlier ones."""
        is_own = self.store.rewind(data)
        self._restart(model, self.pipeline.state(with_parts=False))
        return is_own

    def save(self) -> None:
        model = self.pipeline.model
        data = None if model.update_seq == self._saved_seq else archive.dumps(model)
        self.store.save(data, model.update_seq, self.pipeline.state().arrays, self.meta)
        self._saved_seq = model.update_seq
        self._edit = self._edit._replace(reset=())
        self._status.activity.checkpoint_time = time.time()

    def _restart(self, model: Model, stored: PipelineState) -> None:
        del self.pipeline  # its ledger's index is large, and is about to be built again
        self._saved_seq = None
        self.meta.settings = self.config.pipeline_table()
        self._start(self.config, model, stored)

    def _start(self, settings: PipelineSettings, model: Model, stored: PipelineState | None) -> None:
        self.pipeline = Pipeline(settings, model, self.store.ledger, stored)
        warm_up(self.pipeline)

    def _stored_settings(self) -> PipelineSettings:
        try:
            return PipelineSettings.read(self.meta.settings)
        except ConfigError as error:
            raise StateError(f"the checkpoint in {self.store.directory} cannot be used here: {error}") from None
