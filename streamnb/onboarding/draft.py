"""A commented config, drafted from a sample."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from streamnb.errors import InputError, shown
from streamnb.evaluation.label_order import Order, label_order
from streamnb.onboarding.alert import suggest_alert
from streamnb.onboarding.columns import IDENTIFIER, Column
from streamnb.onboarding.labeled import Labeled, labeled_events
from streamnb.onboarding.leaks import find_leaks
from streamnb.onboarding.names import listed, short_name
from streamnb.onboarding.repeated_things import find_repeat
from streamnb.onboarding.sample import Sample
from streamnb.schema.event_settings import RETRACT
from streamnb.schema.lookalikes import lookalike_warning
from streamnb.sections import Table, quoted
from streamnb.transports.files.decimals import is_placeholder

_FEWEST_FOR_A_PATTERN = 20
_THROUGH_A_LIST = re.compile(r"\.\d+\.|=.*\]\.")
_ORDER_NOTES: dict[Order, list[str]] = {
    "mixed": [],
    "runs": [
        "# The labels come in runs, so `evaluate` gives them late, as a live stream would. Keep the file in its order,",
        "# and choose the alert's threshold in the page that `--report` writes.",
    ],
    "sorted": [
        "# The file is sorted by class. Unless the events really came in that order, shuffle it before `run` too."
    ],
}
_OUTPUT = """
# Attach the strongest reasons to each prediction.
# [output]
# explain = 3

# Remember events by id, so that a label can come later or be corrected. Every event then needs an id of its own."""
_KAFKA = """\
# Without this table, run on a file: streamnb run CONFIG --input FILE
# [kafka]
# bootstrap_servers = "localhost:9092"
# input_topics = ["events"]
# output_topic = "predictions"
"""


class Draft(NamedTuple):
    text: str
    warnings: list[str]


def draft(
    sample: Sample, name: str, label: str, identifier: str | None, label_file: Sample | None = None, kafka: str = _KAFKA
) -> Draft:
    """`label` and `identifier` are fields as the user named them. `kafka` is the text of that table."""
    events = labeled_events(sample, label, identifier, label_file)
    counts = Counter(filter(None, events.labels))
    warnings = [*events.warnings]
    columns = events.columns
    if repeat := find_repeat(columns, events.labels):
        warnings.append(repeat.warning)
        repeated = Column(repeat.column, [], left_out="it is an id that repeats")
        columns = [repeated if column.name == repeat.column else column for column in columns]
    # An id needs no remark, unless it may be a reading that was taken for one.
    is_guess = not identifier and not events.needs_feedback and not label_file
    guessed = [each for each in columns if is_guess and each.left_out == IDENTIFIER and each.name != "id"]
    warnings += _remarks([each for each in columns if each.name not in events.id_fields or each in guessed])
    columns = [column for column in columns if column.name not in events.id_fields]
    usable = [column for column in columns if column.type]
    if not usable:
        reasons = [f"{shown(column.name)}: {column.left_out}" for column in columns[:5]]
        raise InputError(". ".join([f"no column can be a feature ({'; '.join(reasons) or 'it has none'})", *warnings]))
    leaks = find_leaks(columns, events.labels)
    excluded = leaks if len(leaks) < len(usable) else {}  # with nothing else to go on, they stay in
    warnings += [
        f"{shown(field)} may give the label away: {reason}. "
        + ("It is commented out" if excluded else "Remove it unless it is known before the label is")
        for field, reason in leaks.items()
    ]
    warnings += [
        f"the label {shown(label)} is taken as a class; empty those cells if it means that there is no verdict"
        for label in counts
        if is_placeholder(label) and label.casefold() not in ("bad", "none", "error")
    ]
    warnings += filter(None, [lookalike_warning(list(counts))])
    order = label_order(events.labels).kind
    options = (" --labels LABELS" if label_file else "") + (" --shuffle" if order == "sorted" else "")
    lines = [
        f"# Drafted by `streamnb init` from {len(events.labels):,} events. Try it with "
        f"`streamnb evaluate CONFIG FILE{options}`.",
        *_ORDER_NOTES[order],
        f"name = {quoted(re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-') or 'streamnb')}",
        "\n[events]",
        *_event_lines(events, columns, counts, sample.whole),
        "\n[features]",
        *_feature_lines(columns, excluded, {*events.id_fields, events.label_field, "id", RETRACT}),
        *_alert_lines(counts, order),
        _OUTPUT,
        "[feedback]\n" if events.needs_feedback or events.has_ids else "# [feedback]\n",
        kafka,
    ]
    return Draft("\n".join(lines), warnings)


def kafka_lines(table: Table, name: str = "kafka") -> str:
    """The table as it was given. Its `${VARIABLES}` stay as they are."""
    own = [f"{_key(key)} = {json.dumps(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    inner = [kafka_lines(value, f"{name}.{_key(key)}") for key, value in table.items() if isinstance(value, dict)]
    return "\n".join([f"[{name}]\n{''.join(own)}", *inner])


def _remarks(columns: list[Column]) -> list[str]:
    """One warning for all the columns with the same remark."""
    names = defaultdict(list)
    for column in columns:
        for remark in column.remarks:
            names[remark].append(column.name)
    return [f"{listed(each)}: {remark}" for remark, each in names.items()]


def _event_lines(events: Labeled, columns: list[Column], counts: Counter[str], is_whole: bool) -> list[str]:
    lines = [f"unwrap = {quoted(events.envelope)}"] if events.envelope else []
    if events.id_fields:
        lines.append(f"id = {_toml(events.id_fields if len(events.id_fields) > 1 else events.id_fields[0])}")
    elif events.envelope == "cloudevents":
        lines.append('# id = "id"  # none found in the data, so it is the envelope\'s')
    else:
        lines.append('# id = "id"  # none found; predictions carry the line or offset instead')
    shares = ", ".join(f"{quoted(label)}: {count:,}" for label, count in counts.most_common(12))
    classes = f"classes = {_toml([label for label, _ in counts.most_common()])}"
    lines += [
        f"label = {quoted(events.label_field)}",
        f"# {shares}. Any other label is rejected.",
        classes if is_whole and len(counts) > 1 else f"# {classes}",
    ]
    if dirty := [quoted(column.name) for column in columns if column.type and column.has_bad_values]:
        lines.append(f'on_bad_value = "skip"  # read the odd values of {", ".join(dirty[:5])} as missing')
    return lines


def _feature_lines(columns: list[Column], leaks: dict[str, str], reserved: set[str]) -> list[str]:
    lines = []
    for pattern, members in _patterns(columns, leaks).items():
        missing = dict.fromkeys(each for column in members for each in column.missing)
        lines.append(f"{_entry(Column(pattern, [], 'number', missing=tuple(missing)))}  # {len(members)} fields")
        covered = {column.name for column in members}
        columns = [column for column in columns if column.name not in covered]
    shorts = Counter([*reserved, *(short_name(column.name) for column in columns)])
    for column in columns:
        short = short_name(column.name)
        is_renamed = _THROUGH_A_LIST.search(column.name) and shorts[short] == 1 and "*" not in column.name
        entry = _entry(column, short if is_renamed else None)
        if column.left_out:
            lines.append(f"# {_key(column.name)} is left out: {column.left_out}")
        elif column.name in leaks:
            lines.append(f"# {entry}  # WARNING, may give the label away: {leaks[column.name]}")
        elif column.type == "number" and len(set(column.values)) <= min(8, len(column.values) // 10):
            lines.append(f'{entry}  # or "categorical", if its few values are codes')
        else:
            lines.append(entry)
    return lines


def _patterns(columns: list[Column], leaks: dict[str, str]) -> dict[str, list[Column]]:
    """Numbered readings that one line can stand for. One that needs options of its own keeps its own line too."""
    numbered = defaultdict(list)
    others = []
    for column in columns:
        if column.type != "number" or column.name in leaks:
            others.append(column.name)
        elif column.default is None:
            numbered[column.name.rstrip("0123456789")].append(column)
    patterns = {}
    for stem, members in numbered.items():
        if stem and len(members) >= _FEWEST_FOR_A_PATTERN and not any(name.startswith(stem) for name in others):
            codes = Counter(each for column in members for each in column.missing if not isinstance(each, str))
            # A few sensors' code may be another's true reading.
            own = {code for code, count in codes.items() if 2 * count < len(members)}
            patterns[f"{stem}*"] = [column for column in members if own.isdisjoint(column.missing)]
    return patterns


def _entry(column: Column, name: str | None = None) -> str:
    options = {
        "type": column.type,
        "from": column.name if name else None,
        "size": column.size,
        "missing": list(column.missing) or None,
        "default": None if "*" in column.name else column.default,
        "case_sensitive": column.case_sensitive or None,
    }
    given = [f"{key} = {_toml(value)}" for key, value in options.items() if value is not None]
    value = f"{{ {', '.join(given)} }}" if len(given) > 1 else _toml(column.type)
    return f"{_key(name or column.name)} = {value}"


def _alert_lines(counts: Counter[str], order: Order) -> list[str]:
    alert = suggest_alert(counts, in_runs=order == "runs")
    if alert is None:
        return [
            "\n# For alerts, add an [alert] table. No class stands out here, with enough labels, as the one to watch."
        ]
    return [
        "\n# Alert on a class. Give one of threshold, costs = { miss = 20, false_alarm = 1 }, or budget (a share of "
        "events).",
        "# [alert]",
        f"# class = {quoted(alert.label)}",
        f"# budget = {alert.budget:g}" if alert.budget else "# threshold = 0.5",
    ]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name, is_key=True)


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
