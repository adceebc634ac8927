"""The config tables that the pipeline reads, beyond the model's own."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamnb.codecs.flat import Format, copied_columns
from streamnb.model.spec import ModelTables
from streamnb.schema.event_settings import ClassName
from streamnb.schema.values import class_key
from streamnb.sections import ONE_OR_MORE, Section, did_you_mean

Share = Annotated[float, Field(gt=0, lt=1)]


class Costs(Section):
    miss: Annotated[float, Field(gt=0)]
    false_alarm: Annotated[float, Field(gt=0)]


ClassNames = Annotated[list[ClassName], Field(min_length=1), ONE_OR_MORE]


class AlertSettings(Section):
    classes: Annotated[ClassNames | None, Field(alias="class")] = None
    unless: ClassNames | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    costs: Costs | None = None
    budget: Share | None = None
    on_novel: bool = False

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.classes is None) == (self.unless is None):
            raise ValueError("give exactly one of class and unless")
        if [self.threshold, self.costs, self.budget].count(None) != 2:
            raise ValueError("give exactly one of threshold, costs and budget")
        return self

    @property
    def named(self) -> list[str]:
        """The classes that it names, whether to alert on them or on all others."""
        return self.classes or self.unless or []

    @property
    def title(self) -> str:
        return f"{'not ' if self.unless else ''}{' or '.join(self.named)}"

    def watches(self, name: str) -> bool:
        return (class_key(name) in map(class_key, self.named)) == (self.unless is None)

    @property
    def cutoff(self) -> float | None:
        """The probability from which to alert; None under a budget."""
        if self.costs:
            return self.costs.false_alarm / (self.costs.false_alarm + self.costs.miss)
        return self.threshold


class OutputSettings(Section):
    labeled: bool = False
    explain: Annotated[int, Field(ge=0, le=1000)] = 0
    copied: Annotated[list[str], Field(alias="copy", default_factory=list)]
    format: Format = "json"
    headers: bool = True

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.format != "json":
            copied_columns(self.copied)
        return self


class FeedbackSettings(Section):
    window: Annotated[int, Field(ge=1)] = 1_000_000
    wait: Annotated[int, Field(ge=0)] | None = None
    label_topics: Annotated[list[str], Field(min_length=1)] | None = None
    on_repeat: Literal["keep", "replace"] = "keep"

    @property
    def records_to_wait(self) -> int:
        return min(self.window, 100_000) if self.wait is None else self.wait


class ReviewSettings(Section):
    budget: Share
    random_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    topic: str | None = None


class PipelineSettings(ModelTables):
    """All that decides what a stream's records become. A checkpoint keeps these, so that a replay can use them."""

    alert: AlertSettings | None = None
    output: OutputSettings = Field(default_factory=lambda: OutputSettings.read({}))
    feedback: FeedbackSettings | None = None
    review: ReviewSettings | None = None

    @model_validator(mode="after")
    def _check_decisions(self) -> Self:
        if self.review and not self.feedback:
            raise ValueError("[review] needs a [feedback] table, even an empty one, since its labels come back by id")
        declared = self.declared_classes
        if not (self.alert and declared):
            return self
        key = "unless" if self.alert.unless else "class"
        for name in self.alert.named:
            if class_key(name) not in map(class_key, declared):
                raise ValueError(f"alert.{key} {name!r} is not a declared class{did_you_mean(name, declared)}")
        if len(declared) > 1 and len(set(map(self.alert.watches, declared))) == 1:
            raise ValueError(f"alert.{key} names every class, so nothing would tell an alert from the other events")
        return self
