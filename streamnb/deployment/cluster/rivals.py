"""Settling a race: two workers spoke of one event, and neither had heard the other.

A lesson names the label that it replaces, as its writer knew it. Each message also says how much of the log its
writer had heard. Other workers' words since then are its *rivals*, and the highest rank stands: a lower word is passed
over, and a higher one takes back the rival's label in place of the one that it named. This depends on the log alone,
so every replica decides alike, and a checkpoint needs nothing of it.
"""

from collections.abc import Callable, Iterator

from streamnb.deployment.cluster.lessons import Delivered, Posted
from streamnb.deployment.cluster.messages import HANDED_OVER, LoggedLesson, Rank, ReplacedLabel

Between = Callable[[int, int], Iterator[Posted]]  # the messages that lie wholly between two offsets, newest first


def to_learn(posted: Posted, between: Between) -> Iterator[Delivered]:
    """Yield the lessons that bring the model to what this message says, as far as that stands."""
    rivals = _best_rivals(posted, between) if posted.message.words else {}
    for each in posted:
        if each.lesson.partition != HANDED_OVER and each.lesson.key not in rivals:
            yield each
    last_lessons = posted.last_lessons() if rivals else {}
    for key, (rank, label, value) in sorted(rivals.items()):
        if (posted.words[key].time, posted.message.writer) > rank:
            yield from _in_place_of(label, value, last_lessons[key])


def _best_rivals(posted: Posted, between: Between) -> dict[str, tuple[Rank, ReplacedLabel | None, bytes]]:
    best: dict[str, tuple[Rank, ReplacedLabel | None, bytes]] = {}
    for other in between(posted.message.heard, posted.offset):
        writer = other.message.writer
        if writer in (0, posted.message.writer) or not (shared := posted.words.keys() & other.words.keys()):
            continue
        last_lessons = other.last_lessons()
        for key in shared:
            rank = other.words[key].time, writer
            if rank > (best[key][0] if key in best else posted.words[key].follows):
                best[key] = rank, last_lessons[key].standing(other.message.epoch), last_lessons[key].value
    return best


def _in_place_of(label: ReplacedLabel | None, value: bytes, winner: Delivered) -> Iterator[Delivered]:
    lesson = winner.lesson
    if label and (label.label, label.weight, value) == (lesson.label, lesson.weight, winner.value):
        return
    if label or (lesson.erases and value):
        taking_back = LoggedLesson(lesson.key, 0, -1, None, 1.0, 0.0, label, len(value), None, None, lesson.erases)
        yield Delivered(taking_back, value, None)
    if lesson.label or (lesson.erases and winner.value):
        yield winner._replace(lesson=lesson._replace(replaces=None))
