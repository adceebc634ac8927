"""The base of every config table, and pydantic's findings put as sentences."""

import difflib
import json
from collections.abc import Iterable
from typing import Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from streamnb.errors import ConfigError

Table = dict[str, object]  # as TOML or JSON holds it
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])  # for a list


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=likeness)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


class Section(BaseModel):
    """A table of settings: strictly typed, unchangeable, and with no key that is not known."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: object) -> object:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    hint = did_you_mean(str(key), known) or f" (the keys are {', '.join(known)})"
                    raise ValueError(f"unknown key {key!r}{hint}")
        return table

    @classmethod
    def read(cls, table: object) -> Self:
        """Validate a table. The message never quotes a value, which could be a secret."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise ConfigError("; ".join(map(_sentence, error.errors()))) from None


def _sentence(finding: ErrorDetails) -> str:
    place = ".".join(map(str, finding["loc"]))
    if finding["type"] == "missing":
        return f"{place} is required"
    message: str = finding["msg"].removeprefix("Value error, ")
    if finding["type"] == "model_type":
        message = "should be a table"
    return f"{place}: {message}" if place else message


def quoted(text: str, is_key: bool = False) -> str:
    """A TOML string that shows no control character, and that the config reader will not take for a variable."""
    escaped = json.dumps(text if is_key else text.replace("${", "$${"), ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped)
