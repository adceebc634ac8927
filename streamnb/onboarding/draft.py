"""A commented config, drafted from a sample."""

import json
import re
from collections import Counter
from typing import NamedTuple

from streamnb.errors import EventError, InputError, shown
from streamnb.model.classes import Classes
from streamnb.onboarding.columns import IDENTIFIER, WITH_UNITS, Column, classify, is_named_like_an_id
from streamnb.onboarding.leaks import find_leaks
from streamnb.onboarding.sample import Sample
from streamnb.schema.settings import RETRACT, Limits
from streamnb.schema.values import label_text

_FEWEST_FOR_A_PATTERN = 20
_PLACEHOLDERS = frozenset({"n/a", "#n/a", "na", "nan", "null", "-", "?", "tbd", "pending"})
_OPTIONAL_TABLES = """
# Alert on a class. Give one of threshold, costs = {{ miss = 20, false_alarm = 1 }}, or budget (a share of events).
# [alert]
# class = {rarest}
# budget = {budget:g}

# Attach the strongest reasons to each prediction.
# [output]
# explain = 3

# Remember events by id, so that a label can come later or be corrected, and a repeated row is not learned twice.
# [feedback]

# Without this table, run on a file: streamnb run CONFIG --input FILE
# [kafka]
# bootstrap_servers = "localhost:9092"
# input_topics = ["events"]
# output_topic = "predictions"
"""


class Draft(NamedTuple):
    text: str
    warnings: list[str]


def draft(sample: Sample, name: str, label_field: str, id_field: str | None) -> Draft:
    labels = _labels(sample, label_field)
    counts = Counter(filter(None, labels))
    columns = [
        classify(field, values)
        for field, values in sample.columns.items()
        if field not in (label_field, id_field, RETRACT)
    ]
    warnings: list[str] = []
    if id_field is None:
        id_field = _choose_id(sample, columns, warnings)
        columns = [column for column in columns if column.name != id_field]
    leaks, usable = find_leaks(columns, labels), [column for column in columns if column.type]
    if not usable:
        raise InputError("no column can be a feature: each is constant, an id or a time")
    excluded = leaks if len(leaks) < len(usable) else {}  # with nothing else to go on, they stay in
    warnings += [
        f"{shown(field)} may give the label away: {reason}. "
        + ("It is commented out" if excluded else "Remove it unless it is known before the label is")
        for field, reason in leaks.items()
    ]
    warnings += [f"{shown(each.name)} is left out: {WITH_UNITS}" for each in columns if each.left_out == WITH_UNITS]
    warnings += [
        f"the label {shown(label)} is taken as a class; empty those cells if it means that there is no verdict"
        for label in counts
        if label.casefold() in _PLACEHOLDERS
    ]
    dirty = ", ".join(_quoted(column.name) for column in columns if column.has_bad_values)
    if len(counts) < 2:
        warnings.append("the sample has only one class")
    rarest, rarest_count = counts.most_common()[-1]
    lines = [
        f"# Drafted by `streamnb init` from {sample.rows:,} events. Try it with `streamnb evaluate CONFIG FILE`.",
        f"name = {_quoted(re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-') or 'streamnb')}",
        "\n[events]",
        f"id = {_quoted(id_field)}"
        if id_field
        else '# id = "id"  # none found; predictions carry the line or offset instead',
        f"label = {_quoted(label_field)}",
        "# "
        + ", ".join(f"{_quoted(label)}: {count:,}" for label, count in counts.most_common(12))
        + ". Any other label is rejected.",
        "# " * (not sample.whole or len(counts) < 2)
        + f"classes = [{', '.join(_quoted(label) for label, _ in counts.most_common())}]",
        *([f'on_bad_value = "skip"  # some values of {dirty} are not numbers; read them as missing'] if dirty else []),
        "\n[features]",
        *_feature_lines(columns, excluded),
    ]
    budget = float(f"{min(rarest_count / counts.total(), 0.5):.1g}")
    return Draft("\n".join(lines) + "\n" + _OPTIONAL_TABLES.format(rarest=_quoted(rarest), budget=budget), warnings)


def _labels(sample: Sample, field: str) -> list[str | None]:
    classes, most = Classes(), Limits().max_classes
    try:
        labels = [classes.names[classes.add(text)] if text else None for text in map(label_text, sample.columns[field])]
    except EventError as error:
        raise InputError(f"{shown(field)} cannot be the label: {error}") from None
    if not 0 < len(classes) <= most:
        raise InputError(
            f"{shown(field)} cannot be the label: it has {len(classes):,} different values, not 1 to {most}"
        )
    return labels


def _choose_id(sample: Sample, columns: list[Column], warnings: list[str]) -> str | None:
    if "id" in sample.columns:
        return "id"
    found = [column.name for column in columns if column.left_out == IDENTIFIER and None not in column.values]
    found = [name for name in found if is_named_like_an_id(name)] or found
    if len(found) > 1:
        warnings.append(f"the id could be {' or '.join(map(shown, found))}; taking the first. Choose with --id")
    return found[0] if found else None


def _feature_lines(columns: list[Column], leaks: dict[str, str]) -> list[str]:
    def stem(column: Column) -> str:
        return column.name.rstrip("0123456789")

    numbered = Counter(stem(column) for column in columns if column.type == "number")
    others = [column.name for column in columns if column.type != "number" or column.name in leaks]
    patterns = {
        prefix
        for prefix, count in numbered.items()
        if prefix and count >= _FEWEST_FOR_A_PATTERN and not any(name.startswith(prefix) for name in others)
    }
    lines = [f'{_quoted(prefix + "*")} = "number"  # {numbered[prefix]} fields' for prefix in sorted(patterns)]
    for column in columns:
        key = column.name if re.fullmatch(r"[A-Za-z0-9_-]+", column.name) else _quoted(column.name, is_key=True)
        entry = f'{key} = {{ type = "vector", size = {column.size} }}' if column.size else f'{key} = "{column.type}"'
        if column.left_out:
            lines.append(f"# {key} is left out: {column.left_out}")
        elif column.name in leaks:
            lines.append(f"# {entry}  # WARNING, may give the label away: {leaks[column.name]}")
        elif stem(column) not in patterns:
            few = column.type == "number" and len(set(column.values)) <= min(8, len(column.values) // 10)
            lines.append(entry + '  # or "categorical", if its few values are codes' * few)
    return lines


def _quoted(text: str, is_key: bool = False) -> str:
    """A TOML string that shows no control character, and that the config reader will not take for a variable."""
    quoted = json.dumps(text if is_key else text.replace("${", "$${"), ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
