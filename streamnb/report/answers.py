"""The four questions that the status page answers first, each in a word and a sentence."""

from typing import Literal, NamedTuple

from streamnb.errors import counted
from streamnb.pipeline.quality.sampling import Basis
from streamnb.pipeline.quality.scores import base_rate_loss, beats_base_rate, log_loss
from streamnb.pipeline.quality.trend import LEAST_LABELS, Trend
from streamnb.worker.activity import Requests
from streamnb.worker.status import Status
from streamnb.worker.summary import Summary

STALE_AFTER_S = 5.0
RECENT_S = 600
_QUIET_AFTER_S = 60
_SILENT_AFTER_S = 900
_USUAL_GAPS = 5  # that a slow line may be quiet for
_REJECTED_SHARE = 0.01
_RENAMED = "Check whether a label was renamed or mistyped. If the new class is meant, declare it in events.classes."


class Since(NamedTuple):
    time: float
    is_bound: bool = False  # it was already so at that time


class Answer(NamedTuple):
    level: Literal["good", "idle", "warning", "bad"]
    word: str
    text: str
    since: Since | None = None
    task: str = ""  # what someone should do about it


class Problem(NamedTuple):
    """With an input."""

    subject: str
    complaint: str
    since: Since | None = None
    is_grave: bool = False
    suspect: str = ""  # what to check, unless it is the subject


class Lately(NamedTuple):
    """Within RECENT_S."""

    records: int = 0
    rejected: int = 0
    alerts: int = 0
    novel: int = 0
    posts: int = 0  # these three as in `Requests`
    questions: int = 0
    refused: int = 0


class Pace(NamedTuple):
    """A rate, in the shortest unit that makes it at least one.

    >>> Pace.of(1234.5), Pace.of(0.1), Pace.of(0)
    (Pace(number=1234, unit='a second'), Pace(number=6, unit='a minute'), Pace(number=0, unit='a second'))
    """

    number: int
    unit: str

    @classmethod
    def of(cls, per_second: float) -> "Pace":
        units = (1, "a second"), (60, "a minute"), (3600, "an hour")
        found = (cls(round(per_second * seconds), unit) for seconds, unit in units if per_second * seconds >= 1)
        return next(found, cls(0, "a second"))

    def in_words(self, noun: str) -> str:
        return f"{counted(self.number, noun)} {self.unit}"


class Paces(NamedTuple):
    records: Pace
    questions: Pace


def paces(summary: Summary, lately: Lately, now: float) -> Paces:
    """Work out the rates. The last few seconds say nothing of a slow line, so its rate is over RECENT_S."""
    activity = summary.activity
    seconds = min(max(now - activity.start_time, 1), RECENT_S)
    records = activity.events_per_second if activity.events_per_second >= 1 else lately.records / seconds
    return Paces(Pace.of(records), Pace.of(lately.questions / seconds))


def is_it_working(status: Status, lately: Lately, now: float) -> Answer:
    summary = status.summary
    pause = status.liveness.pause(STALE_AFTER_S if status.is_serving else 0)
    if summary is None:
        return Answer("idle", "Starting", _sentence(pause.detail) if pause else "")
    if pause:
        word = "Stalled" if status.is_serving or pause.seconds > STALE_AFTER_S else "Recovering"
        return Answer("bad", word, _sentence(pause.detail), Since(now - pause.seconds))
    if fault := status.inbox_fault:
        return Answer("bad", "Refusing records", _sentence(f"the API cannot store what is posted: {fault}"))
    activity = summary.activity
    lag = sum(activity.lag.values())
    pace = paces(summary, lately, now)
    rate = pace.records.in_words("record")
    if lag > 1000 + 60 * activity.events_per_second:
        return Answer("warning", "Behind", f"{counted(lag, 'record')} are waiting, and it takes {rate}.")
    last = max(activity.last_event_time or 0, status.requests.last_question_time or 0)
    if not last:
        return Answer("idle", "Waiting", "It is ready, and has had no record yet.", Since(activity.start_time))
    usual_gap = (last - activity.start_time) / max(activity.counters.outcomes.total() + status.requests.questions, 1)
    if (quiet := now - last) > min(max(_QUIET_AFTER_S, _USUAL_GAPS * usual_gap), RECENT_S):
        level: Literal["idle", "warning"] = "warning" if quiet > _SILENT_AFTER_S else "idle"
        return Answer(level, "No input", "It is ready, but no record is coming.", Since(last))
    sentences = [f"{rate}, with {lag:,} waiting."] if lately.records or not lately.questions else []
    if lately.questions:
        sentences.append(f"It answers {pace.questions.in_words('request')} for a prediction.")
    return Answer("good", "Working", " ".join(sentences))


def is_the_input_sound(summary: Summary, problems: list[Problem], lately: Lately) -> Answer:
    if problems:
        first = problems[0]
        others = f" See {counted(len(problems) - 1, 'other finding')} below." if len(problems) > 1 else ""
        word = "Faulty" if first.is_grave else "Changed"
        return Answer(
            "bad" if first.is_grave else "warning", word, f"{first.subject} {first.complaint}.{others}", first.since
        )
    if not summary.health.is_judging:
        return Answer("idle", "Too early to say", "It takes about 400 events to learn what is usual.")
    novel = f" {counted(lately.novel, 'event')} lately had a reading far outside the usual." if lately.novel else ""
    return Answer("good", "Sound", f"No field is stuck, shifted or missing more than usual.{novel}")


def rejections(summary: Summary, requests: Requests, lately: Lately) -> list[Problem]:
    """Find whether too much is turned away, by the API or by the stream."""
    problems = []
    if lately.refused > _REJECTED_SHARE * lately.posts:
        ((reason, _),) = requests.reasons.most_common(1)
        last = requests.last_refusal.rstrip(".")
        complaint = f"of recent requests were refused, most often as {reason}. The last was told: {last}"
        problems.append(Problem(f"{lately.refused / lately.posts:.0%}", complaint, None, True, "what is being posted"))
    if lately.rejected > _REJECTED_SHARE * lately.records:
        ((reason, _),) = summary.activity.counters.reasons.most_common(1)
        complaint = f"of recent records were rejected, most often as {reason}"
        problems.append(Problem(f"{lately.rejected / lately.records:.0%}", complaint, None, True, "the dead letters"))
    return problems


def is_the_model_improving(summary: Summary, trend: Trend | None, since: Since | None) -> Answer:
    if late := next((each for each in summary.late_classes if each.silences_alert), None):
        return Answer("bad", "A class was replaced", _sentence(late.sentence), task=_RENAMED)
    if summary.warming_up:
        text = f"It has {counted(summary.labels_seen, 'label')}, and needs a few of each of two classes (min_labels)."
        return Answer("idle", "Warming up", text, task="Send it labels.")
    basis, graded, _ = summary.sample
    if trend and trend.direction == "worse":
        task = "Check the latest labels, and roll the model back if they are wrong."
        return Answer("bad", "Getting worse", _in_figures(trend, basis), since, task)
    if late := next((each for each in summary.late_classes if each.needs_attention), None):
        return Answer("warning", "A new class", _sentence(late.sentence), task=_RENAMED)
    if basis == "unknown":
        text = "The events that get labels are not typical of the stream, so what it misses is not known."
        return Answer("idle", "Cannot tell", text, task="Label more events at random, as [review] draws them.")
    if len(graded.truths) < LEAST_LABELS:
        return Answer("idle", "Too early to say", f"It takes {LEAST_LABELS} labels to tell.")
    is_useful = beats_base_rate(graded)
    if is_useful is None:
        return Answer("idle", "Cannot tell", f"Nearly all of the last {len(graded.truths):,} labels are of one class.")
    if not is_useful:
        text = (
            f"Its error (log loss) is {log_loss(graded):.3f}. "
            f"Guessing by how common each class is gives {base_rate_loss(graded):.3f}."
        )
        return Answer("warning", "No better than the base rate", text, task="Give it more labels, or better features.")
    if trend is None:
        return Answer("idle", "Too early to say", f"It takes {LEAST_LABELS} labels of one kind of event to tell.")
    return Answer("good", "Getting better" if trend.direction == "better" else "Steady", _in_figures(trend, basis))


def _in_figures(trend: Trend, basis: Basis) -> str:
    kind = "" if basis == "counted" else " of one kind of event"
    return (
        f"Its error (log loss) is {trend.now:.3f} over the last {counted(trend.labels, 'label')}{kind}, "
        f"and was {trend.before:.3f} over the {trend.earlier_labels:,} before."
    )


def what_needs_me(working: Answer, inputs: Answer, model: Answer, problems: list[Problem], lately: Lately) -> Answer:
    tasks = []
    if working.level in ("bad", "warning"):
        tasks.append("Look at the worker's log.")
    if problems:
        names = ", ".join(dict.fromkeys(each.suspect or each.subject for each in problems[:3]))
        tasks.append(f"Check {names}.")
    if model.task:
        tasks.append(model.task)
    if lately.alerts:
        tasks.append(f"See the {counted(lately.alerts, 'alert')} of the last {RECENT_S // 60} minutes.")
    levels = {working.level, inputs.level, model.level}
    if "bad" in levels:
        return Answer("bad", "Act now", " ".join(tasks))
    if "warning" in levels or lately.alerts:
        return Answer("warning", "Take a look", " ".join(tasks))
    return Answer("idle", "Labels", tasks[0]) if tasks else Answer("good", "Nothing", "All is well.")


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
