"""The `number` type: the recommended model of a reading, under either method."""

from typing import ClassVar, Self

from streamnb.model.features.base import Context, ModelClass
from streamnb.model.features.gaussian import Gaussians
from streamnb.model.features.grouped_number import GroupedNumber
from streamnb.model.features.groups import check_per
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.weighted_number import Numbers
from streamnb.schema.event_settings import Per
from streamnb.sections import Table


class NumberOptions(ReadingOptions):
    per: Per | None = None
    has_history: ClassVar[bool] = True

    @property
    def other_fields(self) -> list[str]:
        return self.per or []

    def with_defaults(self, context: Context) -> Self:
        check_per(self.per, context)
        return self

    def model_class(self, context: Context) -> ModelClass:
        if self.per:
            return GroupedNumber
        return Numbers if context.weighted else Gaussians

    def depends_on(self, context: Context) -> Table:
        if not context.weighted:
            return {"type": "gaussian"}
        return {"type": "number", "per": self.per}
