"""A commented config, drafted from a sample."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from streamnb.errors import InputError, shown
from streamnb.evaluation.label_order import Order, label_order
from streamnb.onboarding import sequence
from streamnb.onboarding.alert import suggest_alert
from streamnb.onboarding.columns import IDENTIFIER, Column
from streamnb.onboarding.event_time import Times, find_times
from streamnb.onboarding.historian import Historian, UnusableError, find_historian
from streamnb.onboarding.labeled import Labeled, labeled_events
from streamnb.onboarding.leaks import find_leaks
from streamnb.onboarding.mail_draft import mail_tables
from streamnb.onboarding.names import listed, short_name
from streamnb.onboarding.repeated_things import find_repeat
from streamnb.onboarding.sample import Sample
from streamnb.onboarding.verdicts import lot_column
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
    sample: Sample,
    name: str,
    label: str | None,
    identifier: str | None,
    label_file: Sample | None = None,
    kafka: str = _KAFKA,
) -> Draft:
    """`label` and `identifier` are fields as the user named them. `kafka` is the text of that table."""
    if sample.is_mail:
        tables, warnings = mail_tables(sample.documents, label or "label", identifier, sample.classes)
        title = f"# Drafted by `streamnb init` from {len(sample.documents):,} messages."
        return Draft("\n".join([title, _name_line(name), "", tables, kafka]), [*sample.warnings, *warnings])
    if label is None:
        raise InputError("name the field that holds the class, with --label FIELD")
    events, historian = _events(sample, label, identifier, label_file)
    counts = Counter(filter(None, events.labels))
    warnings = [*events.warnings]
    columns = events.columns
    times = find_times(columns)
    time_field = historian.time if historian else times.name if times and not times.fault else None
    if times and times.fault:
        warnings.append(
            f"{shown(times.name)} is not taken as the events' time, or some would be rejected: {times.fault}"
        )
    if lot := events.verdicts and events.verdicts.lot:
        warnings.append(f"the labels are verdicts on each {shown(lot)}. To learn them, choose lot_verdict before a run")
        columns = [Column(lot, [], left_out="it names a lot") if each.name == lot else each for each in columns]
    if not historian and (repeat := find_repeat(columns, events.labels)):
        warnings.append(repeat.warning)
        repeated = Column(repeat.column, [], left_out="it is an id that repeats")
        columns = [repeated if column.name == repeat.column else column for column in columns]
    # An id needs no remark, unless it may be a reading that was taken for one.
    is_guess = not identifier and not events.needs_feedback and not label_file
    guessed = [each for each in columns if is_guess and each.left_out == IDENTIFIER and each.name != "id"]
    warnings += _remarks([each for each in columns if each.name not in events.id_fields or each in guessed])
    columns = [column for column in columns if column.name not in (*events.id_fields, time_field)]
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
    features = [column for column in usable if column.name not in excluded]
    tallies = sequence.tallies(events.columns, [column for column in features if column.type == "text"], times)
    history, episodes = _sequence_tables(events, features, order, times, historian)
    options = (" --labels LABELS" if label_file else "") + (" --shuffle" if order == "sorted" else "")
    lines = [
        f"# Drafted by `streamnb init` from {len(events.labels):,} events. Try it with "
        f"`streamnb evaluate CONFIG FILE{options}`.",
        *_ORDER_NOTES[order],
        _name_line(name),
        "\n[events]",
        *_event_lines(events, columns, counts, sample.whole),
        *_time_lines(time_field, historian),
        "\n[features]",
        *_feature_lines(columns, excluded, {*events.id_fields, events.label_field, "id", RETRACT}),
        *_tally_lines(tallies),
        *_table_lines("history", history, "Readings follow on from each other, so each is judged by its past too."),
        *_alert_lines(counts, order, is_on=episodes is not None),
        *_table_lines("episodes", episodes, "That class comes in runs, so a run of alerts is one episode."),
        _OUTPUT,
        *_feedback_lines(events),
        "",
        kafka,
    ]
    return Draft("\n".join(lines), warnings)


def _events(
    sample: Sample, label: str, identifier: str | None, label_file: Sample | None
) -> tuple[Labeled, Historian | None]:
    """A row that the user has given an id is an event, and no historian's reading."""
    try:
        historian = None if identifier else find_historian(sample, None if label_file else label)
    except UnusableError as unusable:
        historian, sample = None, sample._replace(warnings=[*sample.warnings, str(unusable)])
    if not historian:
        return labeled_events(sample, label, identifier, label_file), None
    events = labeled_events(historian.events, label if label_file else historian.label, "id", label_file)
    return events._replace(envelope=historian.envelope), historian


def _sequence_tables(
    events: Labeled, features: list[Column], order: Order, times: Times | None, historian: Historian | None
) -> tuple[Table | None, Table | None]:
    """`[history]` and `[episodes]`. Sorting by class makes neighbours alike too, so that order needs times."""
    if order == "sorted" and not historian and not (times and times.direction > 0):
        return None, None
    ways = sequence.groupings(
        [each for each in events.columns if each.name not in events.id_fields], len(events.labels)
    )
    per = historian and historian.table.get("per")
    readings = [column for column in features if column.type == "number"]
    history = sequence.history(readings, ways)
    alert = suggest_alert(Counter(filter(None, events.labels)))
    episodes = alert and sequence.episodes(events.labels, alert.label, [history] if history and history.per else ways)
    first, second = (way and ({"per": per} if per else way.table) for way in (history, episodes))
    return first, second


def kafka_lines(table: Table, name: str = "kafka") -> str:
    """The table as it was given. Its `${VARIABLES}` stay as they are."""
    own = [f"{_key(key)} = {json.dumps(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    inner = [kafka_lines(value, f"{name}.{_key(key)}") for key, value in table.items() if isinstance(value, dict)]
    return "\n".join([f"[{name}]\n{''.join(own)}", *inner])


def _name_line(name: str) -> str:
    return f"name = {quoted(re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-') or 'streamnb')}"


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


def _time_lines(field: str | None, historian: Historian | None) -> list[str]:
    why = "Each row is one reading of one tag. Those of each period make an event, whose features are the tags."
    return [f"time = {quoted(field)}", *_table_lines("tags", historian and historian.table, why)] if field else []


def _table_lines(name: str, table: Table | None, why: str) -> list[str]:
    return [] if table is None else [f"\n# {why}", f"[{name}]", *_pairs(table)]


def _pairs(table: Table) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in table.items() if value is not None]


def _tally_lines(tallies: sequence.Tallies) -> list[str]:
    off = "" if tallies.are_on else "# "
    lines = [f"{off}{name} = {{ {', '.join(_pairs(table))} }}" for name, table in tallies.features.items()]
    why = (
        "# These show a flood before it has labels. They need a time in every event. Add alert_at = 12 to alert on one."
    )
    return [why, *lines] if lines else []


def _feedback_lines(events: Labeled) -> list[str]:
    off = "" if events.needs_feedback or events.has_ids else "# "
    lines = [f"{off}[feedback]"]
    if events.verdicts and events.verdicts.span:
        lines.append(f"{off}span = {_toml(events.verdicts.span)}  # a label covers the events between these times")
    if lot := lot_column([each for each in events.columns if each.name not in events.id_fields]):
        lines += [
            "# For verdicts on whole lots, take the first of these lines and one of the other two.",
            f"# lot = {quoted(lot.name)}",
            '# lot_verdict = "all"  # a verdict holds for each part of its lot',
            '# lot_verdict = "any"  # a bad one only means that some part is bad. This needs [alert]',
        ]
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
    options: Table = {
        "type": column.type,
        "from": column.name if name else None,
        "size": column.size,
        "missing": list(column.missing) or None,
        "default": None if "*" in column.name else column.default,
        "case_sensitive": column.case_sensitive or None,
    }
    given = _pairs(options)
    value = f"{{ {', '.join(given)} }}" if len(given) > 1 else _toml(column.type)
    return f"{_key(name or column.name)} = {value}"


def _alert_lines(counts: Counter[str], order: Order, is_on: bool) -> list[str]:
    alert = suggest_alert(counts, in_runs=is_on or order == "runs")
    off = "" if is_on else "# "
    if alert is None:
        return [
            "\n# For alerts, add an [alert] table. No class stands out here, with enough labels, as the one to watch."
        ]
    return [
        "\n# Alert on a class. Give one of threshold, costs = { miss = 20, false_alarm = 1 }, or budget (a share of "
        "events).",
        f"{off}[alert]",
        f"{off}class = {quoted(alert.label)}",
        off + (f"budget = {alert.budget:g}" if alert.budget else "threshold = 0.5"),
    ]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name, is_key=True)


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
