"""The part of a config that defines a model, and is saved with it."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from streamnb.errors import ConfigError
from streamnb.model.features.base import Context, FeatureOptions
from streamnb.model.features.feature_types import options_from
from streamnb.model.features.history import HistoryOptions, HistorySettings
from streamnb.schema.event_settings import EventSettings, Limits, TagSettings, distinct_classes
from streamnb.schema.fields import Fields
from streamnb.schema.history_fields import history_fields, is_history_field, reading_and_aspect
from streamnb.schema.values import class_key, label_text
from streamnb.sections import Section, Table


class ModelSettings(Section):
    method: Literal["weighted", "textbook"] = "weighted"
    priors: str | dict[str, float] = "learned"
    half_life: Annotated[float, Field(ge=1)] | None = None
    min_labels: Annotated[int, Field(ge=0, le=10**12)] = 10
    interactions: bool = True

    @field_validator("priors", mode="before")
    @classmethod
    def _check_priors(cls, priors: object) -> object:
        if priors in ("learned", "uniform"):
            return priors
        if not isinstance(priors, dict) or not all(isinstance(p, int | float) and 0 < p <= 1 for p in priors.values()):
            raise ValueError('should be "learned", "uniform", or a table with a positive share for each class')
        if not math.isclose(sum(priors.values()), 1, abs_tol=0.011):
            raise ValueError(f"the shares add up to {sum(priors.values()):g}, not 1")
        return dict(zip(distinct_classes([label_text(name) or "" for name in priors]), map(float, priors.values())))

    def context(self, limits: Limits) -> Context:
        return Context(self.method == "weighted", self.half_life is not None, limits)


class ModelTables(Section):
    """The tables that define a model. They stand at the top level of a config, and of a `Spec`."""

    events: EventSettings = Field(default_factory=EventSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    limits: Limits = Field(default_factory=Limits)
    tags: TagSettings | None = None
    history: HistorySettings | None = None
    features: Annotated[dict[str, SerializeAsAny[FeatureOptions]], Field(min_length=1)]

    @field_validator("features", mode="before")
    @classmethod
    def _read_features(cls, features: object, earlier: ValidationInfo) -> object:
        if not isinstance(features, dict):
            return features
        context = (earlier.data.get("model") or ModelSettings()).context(earlier.data.get("limits") or Limits())
        parsed = {}
        for name, table in features.items():
            try:
                parsed[name] = options_from(table).with_defaults(context)
            except ConfigError as error:
                raise ValueError(f"{name!r}: {error}") from None
        return parsed

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for name, options in self.features.items():
            options.check_reading(name, self.events)
        if all(options.is_derived for options in self.features.values()):
            raise ValueError("features: give at least one that events send, beside those from the past")
        priors = self.model.priors
        classes = self.events.classes
        if isinstance(priors, dict) and classes and set(map(class_key, priors)) != set(map(class_key, classes)):
            raise ValueError("model.priors and events.classes must name the same classes")
        if len(self.declared_classes) > self.limits.max_classes:
            raise ValueError("more classes are declared than limits.max_classes allows")
        if self.events.label_field in self.features:
            raise ValueError(f"{self.events.label_field!r} is the label, so it cannot also be a feature")
        for name, options in self.features.items():
            for group in set(self.events.places(options.other_fields)) & set(self.events.label_fields):
                raise ValueError(f"{name!r}: {group!r} is the label, so it cannot also be a group")
        return self

    @model_validator(mode="after")
    def _check_history(self) -> Self:
        if not self.history:
            return self
        if self.model.method != "weighted":
            raise ValueError('[history] needs method = "weighted", which learns how far to trust the past')
        if not any(options.has_history for options in self.features.values()):
            raise ValueError('[history] needs a feature of the type "number", since it follows only those')
        for group in set(self.events.places(self.history.per or [])) & set(self.events.label_fields):
            raise ValueError(f"history.per: {group!r} is the label, so it cannot also be a group")
        for name in filter(is_history_field, self.features):
            raise ValueError(
                f"{name!r} is named like the fields that [history] adds, so the feature needs another name"
            )
        return self

    @property
    def declared_classes(self) -> list[str]:
        """The closed list of classes, or an empty one if classes may appear freely."""
        return self.events.classes or (list(self.model.priors) if isinstance(self.model.priors, dict) else [])

    @property
    def spec(self) -> "Spec":
        """These tables alone. A model is never handed the rest of a config, which may hold secrets."""
        return Spec.model_construct(**{name: getattr(self, name) for name in ModelTables.model_fields})


class Spec(ModelTables):
    """
    >>> spec = Spec.read({"features": {"s_*": "number", "note": "text"}})
    >>> spec.options("s_1").type, spec.options("note").alpha, spec.options("other")
    ('number', 0.1, None)
    """

    @cached_property
    def context(self) -> Context:
        return self.model.context(self.limits)

    @cached_property
    def declared_keys(self) -> frozenset[str]:
        return frozenset(map(class_key, self.declared_classes))

    def new_fields(self) -> Fields:
        """With no field known yet."""
        groups = [name for table in (self.tags, self.history) if table for name in table.per or ()]
        return Fields(self.features, self.events, self.limits, groups, self.history is not None)

    def options(self, name: str) -> FeatureOptions | None:
        """Those of a field, if it is a feature or could become one."""
        if self.history and is_history_field(name):
            return self.history_of(reading_and_aspect(name)[0]).get(name)
        key = name if name in self._patterns.derived else self._patterns.config_key(name)
        return None if key is None else self.features[key]

    def history_of(self, name: str) -> dict[str, FeatureOptions]:
        """Return the derived features that follow a field's recent past, if it has any."""
        options = self.options(name) if self.history else None
        if not (options and options.has_history):
            return {}
        return dict.fromkeys(history_fields(name), HistoryOptions(is_grouped=bool(options.other_fields)))

    def table(self) -> Table:
        """With every default spelled out, so that a later release's defaults cannot change what it means."""
        return self.model_dump(by_alias=True, exclude=None if self.history else {"history"})

    @cached_property
    def _patterns(self) -> Fields:
        return self.new_fields()
