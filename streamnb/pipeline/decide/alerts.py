"""Whether to alert: by a cutoff, or within a budget. The *score* is the alert's classes' summed probability."""

from collections.abc import Collection, Sequence

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.decide.budget import FORCE, RANK, Budget, scores_kept
from streamnb.pipeline.join.joined import NO_PIECES
from streamnb.pipeline.pipeline_settings import AlertSettings, PipelineSettings
from streamnb.schema.steps import NOVEL, STEP, WARMING_UP
from streamnb.schema.values import class_key
from streamnb.sections import Table


class Alerts:
    """
    >>> alerts = Alerts(AlertSettings.read({"unless": "ok", "costs": {"miss": 3, "false_alarm": 1}}))
    >>> probabilities = np.array([[0.8, 0.1, 0.1], [0.7, 0.15, 0.15]])
    >>> alerts.decide(np.zeros(2, STEP), probabilities, {0: "ok", 1: "dent", 2: "scratch"}).tolist()
    [False, True]
    """

    def __init__(self, settings: AlertSettings) -> None:
        self._settings = settings
        self.cutoff = settings.cutoff  # with one, each decision stands alone, as it does not under a budget
        self._budget = Budget("alert", settings.budget or 0.0, _scale)
        self.parts = self._budget.parts
        self._visible: dict[int, str] = {}
        self._classes: list[int] = []

    def classes(self, visible: dict[int, str]) -> list[int]:
        """Return the visible classes to alert on."""
        if visible is not self._visible:
            self._classes = alert_classes(self._settings, list(visible), list(visible.values()))
            self._visible = visible
        return self._classes

    def decide(
        self,
        steps: Array,
        probabilities: Array,
        visible: dict[int, str],
        spends: bool = True,
        earlier: Array = NO_PIECES,
        floods: Collection[int] = (),
    ) -> Array:
        """`floods` are the rows that are alerts whatever their score, as far as a budget allows."""
        classes = self.classes(visible)
        scores = probabilities[:, classes[0]] if len(classes) == 1 else probabilities[:, classes].sum(axis=1)
        ready = steps["flags"] & WARMING_UP == 0 if classes else np.zeros(len(steps), np.bool_)
        forced = steps["flags"] & NOVEL != 0 if self._settings.on_novel else None
        if floods:
            forced = np.zeros(len(steps), np.bool_) if forced is None else forced
            forced[list(floods)] = True
        if self.cutoff is not None:
            raised = ready & (scores >= self.cutoff)
            return np.array(raised if forced is None else raised | forced)
        treatments = ready.astype(np.int8) * np.int8(RANK)
        if forced is not None:
            treatments[forced] = FORCE
        return self._budget.choose(scores, treatments, spends, earlier)

    def warm_up(self) -> None:
        self.decide(np.zeros(0, STEP), np.zeros((0, 0)), {})


def alert_classes(settings: AlertSettings, indices: Sequence[int], names: Sequence[str]) -> list[int]:
    """Return the classes to alert on: none if the model lacks the `unless` class, lest a typo alert on all."""
    found = [k for k, name in zip(indices, names) if settings.watches(name)]
    return [] if settings.unless and len(found) == len(names) else found


def _scale(settings: PipelineSettings) -> Table:
    alert = settings.alert
    if alert is None:
        return {}
    return {
        "method": settings.model.method,
        "priors": settings.model.priors,
        "classes": sorted(map(class_key, alert.named)),
        "unless": bool(alert.unless),
        "scores": scores_kept(alert.budget or 0),
    }
