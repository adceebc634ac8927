"""Kernels that take snapshots of a workspace's rows, and put them back in the rows of their late labels.

`late` is [label, (its row, its event's row, the labels that the model had then)]. The second is -1 unless the event is
in the same workspace, where it stands in for the snapshot. The third is -1 if it is not known.
"""

import numpy as np

from streamnb.compiled import Array, kernel
from streamnb.schema.steps import EVIDENCE, STEP


def warm_up() -> None:
    late, probabilities, evidence = np.zeros((0, 3), np.int64), np.zeros((0, 0)), np.zeros((0, 0, 0))
    snapshots = np.frombuffer(b"", np.float32).reshape(0, 1, 0)
    take_snapshots(probabilities, evidence, np.zeros(0, np.intp), snapshots.copy())
    restore_evidence(late, snapshots, np.zeros(0, STEP), evidence, 0)
    restore_probabilities(late, snapshots, probabilities)


@kernel
def take_snapshots(probabilities: Array, evidence: Array, rows: Array, snapshots: Array) -> None:
    for place in range(len(rows)):
        for k in range(snapshots.shape[2]):
            snapshots[place, 0, k] = probabilities[rows[place], k]
            for channel in range(snapshots.shape[1] - 1):
                snapshots[place, 1 + channel, k] = evidence[rows[place], channel, k]


@kernel
def restore_evidence(late: Array, snapshots: Array, steps: Array, evidence: Array, labels_seen: int) -> None:
    """Also tell the mixer how late each label is. It skips one whose snapshot is lost."""
    if snapshots.shape[1] == 1:
        return
    labels_before = np.empty(len(steps), np.int64)
    for row in range(len(steps)):
        labels_before[row] = labels_seen
        labels_seen += steps[row].weight > 0.0
    for place in range(len(late)):
        row, source = late[place, 0], late[place, 1]
        then = late[place, 2] if source < 0 else labels_before[source]
        is_lost = True
        for channel in range(evidence.shape[1]):
            for k in range(evidence.shape[2]):
                value = snapshots[place, 1 + channel, k] if source < 0 else np.float32(evidence[source, channel, k])
                evidence[row, channel, k] = value
                is_lost &= value == 0.0
        steps[row].delay = max(labels_before[row] - then, 0) if then >= 0 else -1
        steps[row].flags |= EVIDENCE
        steps[row].skips_mixer |= is_lost


@kernel
def restore_probabilities(late: Array, snapshots: Array, probabilities: Array) -> None:
    for place in range(len(late)):
        row, source = late[place, 0], late[place, 1]
        for k in range(probabilities.shape[1]):
            probabilities[row, k] = snapshots[place, 0, k] if source < 0 else np.float32(probabilities[source, k])
