"""The config tables that the pipeline reads, beyond the model's own."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamnb.codecs.flat import Format, copied_columns
from streamnb.model.spec import ModelTables
from streamnb.schema.event_settings import ClassName, Per
from streamnb.schema.times import length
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
    lot: Annotated[str, Field(pattern=r"^[^*]+$")] | None = None
    lot_verdict: Literal["all", "any"] | None = None
    span: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None

    @model_validator(mode="after")
    def _check_verdicts(self) -> Self:
        if (self.lot is None) != (self.lot_verdict is None):
            raise ValueError(
                'give both lot and lot_verdict: "all" if a verdict holds for each part, or "any" if a bad one '
                "only means that some part is bad"
            )
        if self.span and len({*self.span, self.lot}) < 3:
            raise ValueError("the two fields of span, and lot, must be different")
        return self

    @property
    def records_to_wait(self) -> int:
        return min(self.window, 100_000) if self.wait is None else self.wait


class ReviewSettings(Section):
    budget: Share
    random_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    topic: str | None = None


class EpisodeSettings(Section):
    per: Per | None = None
    open: Annotated[
        list[Annotated[int, Field(ge=1, le=1000)]], Field(min_length=2, max_length=2, default_factory=[2, 3].copy)
    ]
    quiet: int | str = 30
    topic: str | None = None

    @field_validator("quiet", mode="before")
    @classmethod
    def _check_quiet(cls, quiet: object) -> object:
        if not (length(quiet) if isinstance(quiet, str) else type(quiet) is int and quiet > 0):
            raise ValueError('should be a number of events, or a length of time such as "5m"')
        return quiet

    @model_validator(mode="after")
    def _check_open(self) -> Self:
        if self.open[0] > self.open[1]:
            raise ValueError("open is [alerts, events], so its first number cannot be the larger")
        return self


class PipelineSettings(ModelTables):
    """All that decides what a stream's records become. A checkpoint keeps these, so that a replay can use them."""

    alert: AlertSettings | None = None
    output: OutputSettings = Field(default_factory=lambda: OutputSettings.read({}))
    feedback: FeedbackSettings | None = None
    review: ReviewSettings | None = None
    episodes: EpisodeSettings | None = None

    @property
    def groupings(self) -> dict[str, list[str]]:
        """The fields by which each setting keeps a past, by the setting's name."""
        tables = {"[tags]": self.tags, "[history]": self.history, "[episodes]": self.episodes}
        found = {name: table.per or [] for name, table in tables.items() if table}
        for name, options in self.features.items():
            if options.tally and not options.tally.of_copies:
                found[f"the feature {name!r}"] = options.fields_of_the_past
        return found

    @property
    def keeps_past(self) -> bool:
        return bool(self.groupings or self.needs_time)

    @property
    def other_fields(self) -> list[str]:
        """Those that the pipeline reads, and the model does not."""
        lot = [self.feedback.lot] if self.feedback and self.feedback.lot else []
        return [*self.output.copied, *((self.episodes and self.episodes.per) or ()), *lot]

    @cached_property
    def needs_time(self) -> str | None:
        """The first setting for which every event must have a time."""
        if self.episodes and isinstance(self.episodes.quiet, str):
            return "episodes.quiet"
        return next((f"the feature {name!r}" for name, options in self.features.items() if options.tally), None)

    @model_validator(mode="after")
    def _check_decisions(self) -> Self:
        if self.review and not self.feedback:
            raise ValueError("[review] needs a [feedback] table, even an empty one, since its labels come back by id")
        if self.feedback and self.feedback.lot_verdict == "any" and not self.alert:
            raise ValueError('feedback.lot_verdict = "any" needs an [alert] table, which says what classes are bad')
        if self.feedback and self.feedback.lot in [*self.events.id_fields, *self.events.label_fields]:
            raise ValueError("feedback.lot must be another field than the id and the label")
        if self.episodes and not self.alert:
            raise ValueError("[episodes] needs an [alert] table, since an episode is a run of alerts")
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
