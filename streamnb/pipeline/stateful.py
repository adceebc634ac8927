"""The parts of a pipeline, beside the model and the ledger, that a checkpoint keeps."""

from typing import NamedTuple, Protocol

from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import new_pace
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.sections import Table


class Stateful(Protocol):
    def depends_on(self, settings: PipelineSettings) -> Table:
        """The settings that give its state meaning. After an edit to one of them, the part starts afresh."""

    def dump(self) -> Statistics:
        """Under names that no other part uses."""

    def load(self, stored: Statistics) -> None: ...


class Pace:
    """How labels keep pace with the stream's events; see `model.mixers.runs`. A `Stateful` part."""

    def __init__(self) -> None:
        self.values = new_pace()

    def depends_on(self, settings: PipelineSettings) -> Table:
        return {}

    def dump(self) -> Statistics:
        return {"pace": self.values}

    def load(self, stored: Statistics) -> None:
        self.values[:] = stored["pace"]


class PipelineState(NamedTuple):
    """All parts' arrays, with the settings under which they were gathered."""

    settings: PipelineSettings
    arrays: Statistics

    def load_into(self, part: Stateful, settings: PipelineSettings) -> None:
        """Unless the part's state is missing, or void under the new `settings`."""
        is_stored = not part.dump().keys().isdisjoint(self.arrays)
        if is_stored and part.depends_on(self.settings) == part.depends_on(settings):
            part.load(self.arrays)
