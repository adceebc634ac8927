"""The report's part on episodes."""

from typing import NamedTuple

from streamnb.evaluation.faults import EpisodeFigures, Fault
from streamnb.evaluation.replay import Evaluation

_FAULTS_SHOWN = 200


class EpisodesView(NamedTuple):
    figures: EpisodeFigures
    faults: list[tuple[str, Fault]]  # each with the id or the line at which it begins


def episodes_view(evaluation: Evaluation) -> EpisodesView | None:
    """If there are too many faults to list, those that were missed come first."""
    decided, paging = evaluation.decided, evaluation.paging
    if not (decided and paging):
        return None
    faults = paging.faults
    if len(faults) > _FAULTS_SHOWN:
        faults = sorted(faults, key=lambda fault: fault.delay is not None)[:_FAULTS_SHOWN]
    # Where `evaluate` has had to number the events itself, a line says more.
    ids = [decided.ids[fault.first] for fault in faults]
    places = [own if isinstance(own, str) else f"line {decided.lines[each.first]:,}" for own, each in zip(ids, faults)]
    return EpisodesView(evaluation.figures["episodes"], list(zip(places, faults)))
