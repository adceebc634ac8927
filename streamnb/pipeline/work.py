"""What to do with a batch: a plan for the model, and how its rows relate to the batch's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamnb.errors import EventError
from streamnb.model.model import Model
from streamnb.model.plan import Admission, Plan
from streamnb.pipeline.decode import Decoded, explained, read_features
from streamnb.records import DeadLetter


@dataclass(slots=True)
class Work:
    plan: Plan
    rows: Sequence[int]  # for each row of the plan, the batch's row that caused it
    columns: list[Any] | None = None
    # Rows of the plan that stand for a remembered event, and so are not emitted, with their outcomes.
    feedback: dict[int, str] = field(default_factory=dict)
    ungraded: list[int] = field(default_factory=list)  # labels that say nothing new about a prediction
    outcomes: Counter[str] = field(default_factory=Counter)  # of the records that are not rows of the plan
    dead: list[DeadLetter] = field(default_factory=list)

    def reject(self, decoded: Decoded, row: int, problem: EventError, model: Model) -> None:
        problem = explained(problem, decoded.events[row], model)
        self.dead.append(DeadLetter(decoded.batch.record(row), problem.reason, problem.message))


def plan_directly(decoded: Decoded, model: Model, learn: bool) -> Work:
    """Without feedback, each good event is one row."""
    events, labels, weights = decoded.events, decoded.labels, decoded.weights
    columns, bad_features = read_features(events, model)
    problems = bad_features | (decoded.bad_labels if learn else {}) | decoded.faults
    if learn and (decoded.unusual_labels or model.fields.patterns):
        admission = Admission(model)
        for row, label in enumerate(labels):
            if label is not None and row not in problems:
                try:
                    admission.admit(label, events[row])
                except EventError as error:
                    problems[row] = error
    if not problems:
        return Work(Plan(events, labels, weights), range(len(events)), columns)
    rows = [row for row in range(len(events)) if row not in problems]
    plan = Plan(
        [events[row] for row in rows], [labels[row] for row in rows], weights and [weights[row] for row in rows]
    )
    work = Work(plan, rows)
    for row, problem in sorted(problems.items()):
        if decoded.batch.values[row] is None:
            work.outcomes["ignored"] += 1
        else:
            work.reject(decoded, row, problem, model)
    return work
