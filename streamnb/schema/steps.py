"""The per-row record that the model's kernels fill in, and that the encoder's kernel reads."""

import numpy as np

# A row is scored, and then learned if its weight is positive. A row of zeros is a plain query.
STEP = np.dtype(
    [
        ("label", np.int32),  # the class to learn
        ("flags", np.int32),
        ("weight", np.float64),
        ("labels_seen", np.int64),  # how many the model held when the row was scored
        ("best", np.int32),  # the likeliest class, or NO_CLASS
        ("skips_mixer", np.int32),  # it is feedback, but with no fair prediction for the mixer to learn from
        ("delay", np.int64),  # for a late label, how many others were learned since its event; -1 if that is unknown
    ]
)
NO_CLASS = -1
EVIDENCE = 1  # some feature had something to say
WARMING_UP = 2
NOVEL = 4
TRUNCATED = 8
NEW_GROUP = 16
STUCK = 32
FLAG_COMBINATIONS = 64
