"""The class that a user would want to be alerted to, if a sample shows one."""

import re
from collections import Counter
from typing import NamedTuple

_USUAL = re.compile(
    r"ok|okay|good|ham|pass(ed)?|normal|none|legit(imate)?|benign|healthy|accept(ed)?|io|(no|non|not) (?!ok|good).+"
)
_UNWANTED = re.compile(r"spam|bad|nok|ng|nio|not ok|scrap|toxic|(fail|fault|defect|reject|fraud|anomal|abus|malic).*")
_FEWEST_LABELS = 20  # twice what the model needs to leave its warm-up
_RARE = 0.25
_LEAST_BUDGET = 0.01  # a budget starts empty, and this one allows its first alert after 100 events


class Alert(NamedTuple):
    label: str
    budget: float | None  # None if the class is too common for one, or comes in runs


def suggest_alert(counts: Counter[str], in_runs: bool = False) -> Alert | None:
    """By the classes' names, or else by their shares. Of several unwanted classes, the commonest.

    A budget holds over every stretch of a stream, so it would silence most of each run of a class that comes `in_runs`.

    >>> suggest_alert(Counter(spam=1005, ham=951)), suggest_alert(Counter(up=500, down=400))
    (Alert(label='spam', budget=None), None)
    >>> suggest_alert(Counter({"0": 9652, "heat": 112, "random": 9}))
    Alert(label='heat', budget=0.01)
    """
    ranked = [label for label, _ in counts.most_common()]
    plain = {label: re.sub(r"[\s_-]+", " ", label.casefold()) for label in ranked}
    usual = [label for label in ranked if _USUAL.fullmatch(plain[label])]
    unwanted = [label for label in ranked if _UNWANTED.fullmatch(plain[label])]
    if usual:
        candidates = [label for label in ranked if label not in usual]
    elif unwanted and len(ranked) == 2:
        candidates = unwanted
    else:
        candidates = ranked[1:] if counts[ranked[0]] >= (1 - _RARE) * counts.total() else []
    candidates.sort(key=lambda label: label not in unwanted)
    if len(ranked) < 2 or not candidates or counts[candidates[0]] < _FEWEST_LABELS:
        return None
    share = counts[candidates[0]] / counts.total()
    return Alert(candidates[0], max(float(f"{share:.1g}"), _LEAST_BUDGET) if share <= _RARE and not in_runs else None)
