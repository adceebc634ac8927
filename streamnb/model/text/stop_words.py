"""English words that say nothing about a class. Negations and "you" are not among them: they do say something."""

ENGLISH = frozenset(
    """
    a about after also am an and are as at be because been before being between both but by could did do does doing
    during each for from had has have having he her here hers him his how i if in into is it its itself me my of on
    or our ours she should so some such than that the their theirs them then there these they this those through to
    until was we were what when where which while who whom why will with would
    """.split()  # noqa: SIM905
)
