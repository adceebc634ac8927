"""The config tables that the pipeline reads, beyond the model's own."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from streamnb.codecs.flat import Format, copied_columns
from streamnb.model.spec import ModelTables
from streamnb.schema.settings import ClassName
from streamnb.schema.values import class_key
from streamnb.settings import Section, SparseSection, did_you_mean

Share = Annotated[float, Field(gt=0, lt=1)]


class Costs(Section):
    miss: Annotated[float, Field(gt=0)]
    false_alarm: Annotated[float, Field(gt=0)]


class AlertSettings(Section):
    label: Annotated[ClassName, Field(alias="class")]
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    costs: Costs | None = None
    budget: Share | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if [self.threshold, self.costs, self.budget].count(None) != 2:
            raise ValueError("give exactly one of threshold, costs and budget")
        return self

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


class FeedbackSettings(SparseSection):
    window: Annotated[int, Field(ge=1)] = 1_000_000
    wait: Annotated[int, Field(ge=0)] | None = None
    label_topics: Annotated[list[str], Field(min_length=1)] | None = None
    on_repeat: Literal["keep", "replace"] = "keep"
    sparse: ClassVar[frozenset[str]] = frozenset({"label_topics", "on_repeat"})

    @property
    def records_to_wait(self) -> int:
        return min(self.window, 100_000) if self.wait is None else self.wait


class PipelineSettings(ModelTables):
    """All that decides what a stream's records become. A checkpoint keeps these, so that a replay can use them."""

    alert: AlertSettings | None = None
    output: OutputSettings = Field(default_factory=lambda: OutputSettings.read({}))
    feedback: FeedbackSettings | None = None

    @model_validator(mode="after")
    def _check_alert_class(self) -> Self:
        declared = self.declared_classes
        if self.alert and declared and class_key(self.alert.label) not in map(class_key, declared):
            raise ValueError(
                f"alert.class {self.alert.label!r} is not a declared class{did_you_mean(self.alert.label, declared)}"
            )
        return self
