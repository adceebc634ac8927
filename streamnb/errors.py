"""Expected failures. Each message names the cause and the remedy; each class has its exit code."""

# Every reason that a dead letter can have. Each has a series from the start, or Prometheus would miss its first burst.
REJECTIONS = (
    *("bad_json", "not_an_object", "bad_row", "schema_mismatch", "unknown_schema"),
    *("too_large", "too_deep", "too_many_classes", "too_many_fields", "model_too_large"),
    *("no_features", "bad_value", "bad_label", "bad_weight", "bad_id"),
    *("unknown_class", "missing_label", "missing_id", "unknown_id", "ambiguous_id", "needs_feedback"),
    *("bad_time", "missing_time", "late_reading", "future_time"),
)


class StreamnbError(Exception):
    """A failure at run time."""

    exit_code = 1


class ConfigError(StreamnbError, ValueError):
    """The config or an argument is wrong."""

    exit_code = 2


class InputError(StreamnbError):
    """An input file cannot be read as a whole."""

    exit_code = 2


class StateError(StreamnbError):
    """A saved model or a checkpoint cannot be used."""

    exit_code = 3


class EventError(StreamnbError, ValueError):
    """One event is wrong. `reason` is the short code that its dead letter carries."""

    exit_code = 2

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def missing_extra(purpose: str, extra: str, packages: str) -> ConfigError:
    """streamnb is not on PyPI, so `pip install streamnb[extra]` would not work."""
    return ConfigError(
        f"{purpose} needs streamnb's [{extra}] extra. "
        f'Run `pip install ".[{extra}]"` in its source directory, or `pip install {packages}` anywhere'
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(value: object) -> str:
    """A user's value as it may appear in a message: quoted, escaped and short."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = repr(value[:80] if isinstance(value, str) else value)
    return text if len(text) <= 60 else text[:57] + "..."
