"""Bringing a checkpoint in an earlier format to today's."""

import numpy as np

from streamnb.upgrades.model_file import Arrays

STATEMENTS = {  # from each format to the next
    1: [
        "ALTER TABLE pages ADD COLUMN layout BLOB",
        "ALTER TABLE labels ADD COLUMN value BLOB",
        "CREATE TABLE edits (number INTEGER PRIMARY KEY, value BLOB, snapshot BLOB, classes INTEGER,"
        " labels_seen INTEGER, decision INTEGER)",
        "CREATE TABLE model_parts (number INTEGER PRIMARY KEY, data BLOB)",
    ],
    2: [
        "CREATE TABLE IF NOT EXISTS seen (last INTEGER PRIMARY KEY, clock INTEGER, checksum INTEGER, digests BLOB)",
        "CREATE TABLE IF NOT EXISTS marks (number INTEGER, id INTEGER, digest INTEGER,"
        " PRIMARY KEY (number, id, digest)) WITHOUT ROWID",
    ],
}
_MADE, _SAMPLED = 1, 32  # of a stored `Decision`
_EARNED_WHEN_FULL = 10 / 0.15  # the tokens that a budget has earned once its bucket has its whole size


def upgrade_pipeline(stored: Arrays) -> Arrays:
    """Return a pipeline's arrays as today's parts load them."""
    arrays = dict(stored)
    for name, bucket in stored.items():
        if name.endswith("_bucket") and len(bucket) == 2:  # format 1
            arrays[name] = np.append(bucket, [_EARNED_WHEN_FULL, 0])
    if "truths" in stored and "labeling" not in stored:
        # Format 1 kept no decisions. Format 2 made one mainly where the label came later, and so had been chosen.
        decisions = stored.get("decisions", np.zeros(len(stored["truths"]), np.uint8))
        arrays["decisions"] = np.where(decisions & _MADE, decisions | _SAMPLED, decisions)
        arrays["labeling"] = np.zeros((2, 4), np.int64)
    return arrays
