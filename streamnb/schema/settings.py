"""The config tables that say what an event is, and how large things may get: `[events]` and `[limits]`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from streamnb.schema.values import class_key, label_text
from streamnb.settings import Section

ClassName = Annotated[str, BeforeValidator(label_text)]
RETRACT = "retract"


def distinct_classes(names: list[str]) -> list[str]:
    if len(set(map(class_key, names))) < len(names):
        raise ValueError("a class is named twice (letter case and surrounding space do not count)")
    return names


class EventSettings(Section):
    id: str = "id"
    label: str = "label"
    label_weight: str | None = None
    classes: Annotated[list[ClassName], Field(min_length=1), AfterValidator(distinct_classes)] | None = None
    on_bad_value: Literal["reject", "skip"] = "reject"

    @property
    def reserved_fields(self) -> list[str]:
        """The fields that are about an event, and that no wildcard may take as a feature."""
        return [name for name in (self.id, self.label, self.label_weight, RETRACT) if name]


class Limits(Section):
    max_event_bytes: Annotated[int, Field(ge=1, le=2**28)] = 4 * 2**20
    max_depth: Annotated[int, Field(ge=1, le=250)] = 64
    max_classes: Annotated[int, Field(ge=1, le=10_000)] = 256
    max_tokens: Annotated[int, Field(ge=1, le=10**7)] = 20_000
    max_features: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    max_fields: Annotated[int, Field(ge=1, le=100_000)] = 2_000
    max_model_bytes: Annotated[int, Field(ge=1)] | None = None
