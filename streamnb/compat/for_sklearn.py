"""The estimator for scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from streamnb.classifier import Classifier
from streamnb.compat.inference import infer_features
from streamnb.compiled import Array
from streamnb.errors import ConfigError


class SklearnClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """X is a DataFrame, an array, whose columns are named x0, x1 and so on, or a list of dicts.

    With no `features`, their types are inferred from the first X. The other parameters are the keys of `[model]`.

    >>> X = [{"weight": 490}, {"weight": 488}, {"weight": 503}, {"weight": 501}]
    >>> SklearnClassifier(method="textbook").fit(X, [1, 1, 0, 0]).predict([{"weight": 491}]).tolist()
    [1]
    """

    def __init__(
        self,
        features: Mapping[str, Any] | None = None,
        *,
        method: str = "weighted",
        priors: str | Mapping[Any, float] = "learned",
        half_life: float | None = None,
        min_labels: int = 10,
        interactions: bool = True,
    ) -> None:
        self.features = features
        self.method = method
        self.priors = priors
        self.half_life = half_life
        self.min_labels = min_labels
        self.interactions = interactions

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows are learned in a fixed shuffle, since a table sorted by class would mislead online learning."""
        return self._learn(X, y, None, sample_weight, afresh=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Rows are learned in their order. The first call must name all the `classes`."""
        afresh = not hasattr(self, "classes_")
        if afresh and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if not afresh and classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call to partial_fit")
        return self._learn(X, y, classes, sample_weight, afresh)

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        return np.array([list(row.values()) for row in self.model_.predict_proba_many(self._events(X, reset=False))])

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.dict = True
        return tags

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: Any, afresh: bool) -> Self:
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        events = self._events(X, reset=afresh)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else check_array(sample_weight, ensure_2d=False)
        check_consistent_length(events, y, column_or_1d(weights))
        if (weights < 0).any() or not weights.any():
            raise ValueError("sample_weight must have no negative weight, and not all weights may be zero.")
        if afresh:
            self._begin(events, unique_labels(y if classes is None else classes))
        if not np.isin(y, self.classes_).all():
            raise ValueError(f"y has labels that are not among the classes {self.classes_.tolist()}")
        rows = np.flatnonzero(weights)
        if afresh and classes is None:
            rows = np.random.default_rng(0).permutation(rows)
        # By their numbers, since streamnb would take "a" and "A", or 1 and "1", for one class.
        labels = np.searchsorted(self.classes_, y[rows]).tolist()
        self.model_.learn_many([events[row] for row in rows], labels, weights[rows].tolist())
        return self

    def _begin(self, events: list[dict[str, Any]], classes: Array) -> None:
        options = self.get_params()
        features = options.pop("features") or infer_features(events)
        if not features:
            raise ConfigError("no column of X can be a feature; name them, with their types, in `features`")
        if isinstance(self.priors, Mapping):
            numbers = {label: str(k) for k, label in enumerate(classes.tolist())}
            options["priors"] = {numbers.get(label, repr(label)): share for label, share in self.priors.items()}
        options = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
        self.model_ = Classifier(features, classes=range(len(classes)), **options)
        self.features_ = features
        self.classes_ = classes

    def _events(self, X: Any, reset: bool) -> list[dict[str, Any]]:
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            return list(map(dict, X))
        if hasattr(X, "iloc") and X.ndim == 2:  # which would otherwise be given one type throughout
            X = X.astype(object).where(X.notna(), None)
        table = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(table.shape[1])])
        return [dict(zip(names, row)) for row in table.tolist()]
