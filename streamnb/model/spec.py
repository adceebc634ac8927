"""The part of a config that defines a model, and is saved with it."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from streamnb.errors import ConfigError
from streamnb.model.features.block import Options
from streamnb.model.features.registry import options_from
from streamnb.model.names import class_key, label_text
from streamnb.settings import Section

ClassName = Annotated[str, BeforeValidator(label_text)]
RETRACT = "retract"


def _distinct(names: list[str]) -> list[str]:
    if len(set(map(class_key, names))) < len(names):
        raise ValueError("a class is named twice (letter case and surrounding space do not count)")
    return names


class EventSettings(Section):
    id: str = "id"
    label: str = "label"
    label_weight: str | None = None
    classes: Annotated[list[ClassName], Field(min_length=1), AfterValidator(_distinct)] | None = None
    on_bad_value: Literal["reject", "skip"] = "reject"


class ModelSettings(Section):
    method: Literal["weighted", "textbook"] = "weighted"
    priors: str | dict[str, float] = "learned"
    half_life: Annotated[float, Field(ge=1)] | None = None
    min_labels: Annotated[int, Field(ge=0, le=10**12)] = 10

    @field_validator("priors", mode="before")
    @classmethod
    def _check_priors(cls, priors: Any) -> Any:
        if priors in ("learned", "uniform"):
            return priors
        if not isinstance(priors, dict) or not all(isinstance(p, int | float) and 0 < p <= 1 for p in priors.values()):
            raise ValueError('should be "learned", "uniform", or a table with a positive share for each class')
        if not math.isclose(sum(priors.values()), 1, abs_tol=0.011):
            raise ValueError(f"the shares add up to {sum(priors.values()):g}, not 1")
        return dict(zip(_distinct([label_text(name) or "" for name in priors]), map(float, priors.values())))


class Limits(Section):
    max_event_bytes: Annotated[int, Field(ge=1, le=2**28)] = 4 * 2**20
    max_depth: Annotated[int, Field(ge=1, le=250)] = 64
    max_classes: Annotated[int, Field(ge=1, le=10_000)] = 256
    max_tokens: Annotated[int, Field(ge=1, le=10**7)] = 20_000
    max_features: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    max_fields: Annotated[int, Field(ge=1, le=100_000)] = 2_000


class Spec(Section):
    events: EventSettings = Field(default_factory=EventSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    limits: Limits = Field(default_factory=Limits)
    features: Annotated[dict[str, SerializeAsAny[Options]], Field(min_length=1)]

    @field_validator("features", mode="before")
    @classmethod
    def _read_features(cls, features: Any, context: Any) -> Any:
        if not isinstance(features, dict):
            return features
        model = context.data.get("model") or ModelSettings()
        parsed = {}
        for name, table in features.items():
            try:
                parsed[name] = options_from(table).settled(model.method == "weighted", model.half_life is not None)
            except ConfigError as error:
                raise ValueError(f"{name!r}: {error}") from None
        return parsed

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        priors, classes = self.model.priors, self.events.classes
        if isinstance(priors, dict) and classes and set(map(class_key, priors)) != set(map(class_key, classes)):
            raise ValueError("model.priors and events.classes must name the same classes")
        if len(self.declared_classes) > self.limits.max_classes:
            raise ValueError("more classes are declared than limits.max_classes allows")
        if self.events.label in self.features:
            raise ValueError(f"{self.events.label!r} is the label, so it cannot also be a feature")
        return self

    @property
    def weighted(self) -> bool:
        return self.model.method == "weighted"

    @property
    def declared_classes(self) -> list[str]:
        """The closed list of classes, or an empty one if classes may appear freely."""
        return self.events.classes or (list(self.model.priors) if isinstance(self.model.priors, dict) else [])

    @property
    def reserved_fields(self) -> list[str]:
        return [name for name in (self.events.id, self.events.label, self.events.label_weight, RETRACT) if name]

    def table(self) -> dict[str, Any]:
        """The model's own tables, with every default spelled out."""
        return self.model_dump(include=set(Spec.model_fields))
