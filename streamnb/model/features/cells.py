"""Counts over a fixed set of cells, as [cell, class]. A row's cell is -1 if its value is missing."""

import numpy as np

from streamnb.compiled import Array, kernel
from streamnb.model.features.base import SomeFeature, Undo
from streamnb.model.stats.maths import apply_decay, cell_evidence, total
from streamnb.schema.steps import EVIDENCE


def unlearn(cell: int, counts: Array, feature: SomeFeature, undo: Undo) -> None:
    if cell >= 0 and feature.created_seq <= undo.update_seq:
        left = counts[cell, undo.label] - undo.weight
        counts[cell, undo.label] = left if left > 1e-12 * undo.weight else 0.0


@kernel
def score_and_learn(
    cells: Array, counts: Array, steps: Array, evidence: Array, channel: int, alpha: float, weighted: bool, decay: float
) -> None:
    totals = np.empty(counts.shape[1])
    stale = True
    for row in range(len(steps)):
        step = steps[row]
        cell = cells[row]
        if stale:
            for k in range(len(totals)):
                totals[k] = total(counts[:, k])
        if cell >= 0 and total(totals) > 0.0:
            step.flags |= EVIDENCE
            cell_evidence(counts[cell], totals, len(counts), alpha, weighted, evidence[row, channel])
        stale = step.weight > 0.0
        if stale and decay < 1.0:
            for other in range(len(counts)):
                apply_decay(counts[other], decay)
        if stale and cell >= 0:
            counts[cell, step.label] += step.weight
