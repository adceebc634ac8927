"""Counts over a fixed set of cells, as [cell, class]. A row's cell is -1 if its value is missing."""

import numpy as np

from streamnb.model.compiled import Array, kernel
from streamnb.model.features.block import Feature, Undo
from streamnb.model.maths import cell_evidence, fade, total
from streamnb.model.sheet import EVIDENCE, Sheet


def walk_cells(cells: Array, counts: Array, feature: Feature, weighted: bool, sheet: Sheet) -> None:
    _walk(cells, counts, sheet.steps, sheet.evidence, feature.channel, feature.options.alpha, weighted, sheet.decay)


def unlearn_cell(cell: int, counts: Array, feature: Feature, undo: Undo) -> None:
    if cell >= 0 and feature.born <= undo.clock:
        left = counts[cell, undo.label] - undo.weight
        counts[cell, undo.label] = left if left > 1e-12 * undo.weight else 0.0


@kernel
def _walk(
    cells: Array, counts: Array, steps: Array, evidence: Array, channel: int, alpha: float, weighted: bool, decay: float
) -> None:
    totals = np.empty(counts.shape[1])
    stale = True
    for row in range(len(steps)):
        step, cell = steps[row], cells[row]
        if stale:
            for k in range(len(totals)):
                totals[k] = total(counts[:, k])
        if cell >= 0 and total(totals) > 0.0:
            step.flags |= EVIDENCE
            cell_evidence(counts[cell], totals, len(counts), alpha, weighted, evidence[row, channel])
        stale = step.weight > 0.0
        if stale:
            for other in range(len(counts) if decay < 1.0 else 0):
                fade(counts[other], decay)
            if cell >= 0:
                counts[cell, step.label] += step.weight
