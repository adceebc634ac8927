"""Predictions for single events, with no effect on the model."""

from streamnb.model import ops
from streamnb.model.model import Model
from streamnb.model.workspace import RowWorkspace
from streamnb.schema.events import EventBatch


class Scorer:
    """A read-only view of a model, with its own scratch space.

    Threads with a scorer each may score at the same time, as long as nothing is changing the model.

    >>> from streamnb.model.spec import Spec
    >>> from streamnb.schema.events import Event
    >>> model = Model.new(Spec.read({"features": {"x": "number"}, "events": {"classes": ["ok", "bad"]}}))
    >>> Scorer(model).probabilities(EventBatch([Event({"x": 1})]))
    {'ok': 0.5, 'bad': 0.5}
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shape = model.shape
        self._workspace = RowWorkspace(*model.shape)
        self.pace = self._workspace.pace

    @property
    def workspace(self) -> RowWorkspace:
        """For one row of the model as it is now."""
        if self._shape is not self._model.shape:
            self._shape = self._model.shape
            self._workspace = RowWorkspace(*self._shape)
            self._workspace.pace = self.pace
        return self._workspace

    def probabilities(self, event: EventBatch) -> dict[str, float]:
        model = self._model
        workspace = self.workspace
        ops.apply_one(model, event, workspace)
        (row,) = workspace.probabilities.tolist()
        if model.hidden:
            return {name: row[k] for k, name in model.visible.items()}
        return dict(zip(model.classes.names, row))

    def likeliest(self, event: EventBatch) -> str | None:
        workspace = self.workspace
        ops.apply_one(self._model, event, workspace)
        return self._model.visible.get(workspace.steps["best"].item())
