"""Bringing the arrays of a model in an earlier format to today's, as it is read.

Each function takes one part's arrays, not yet checked, and the version that they were stored in.
"""

import numpy as np

from streamnb.compiled import Array
from streamnb.sections import Table

Arrays = dict[str, Array]


def upgrade_tables(tables: Table) -> Table:
    """A stored config's tables, of any version."""
    limits = tables.get("limits")
    if isinstance(limits, dict) and limits.get("max_model_bytes", 1) is None:  # before format 3, it had no default
        return tables | {"limits": {key: value for key, value in limits.items() if key != "max_model_bytes"}}
    return tables


def upgrade_mixer(stored: Arrays, version: int) -> Arrays:
    if version < 2:  # there were no averages
        stored = {
            "by_channel": stored["by_channel"][[0, 1, 0]],
            "by_class": stored["by_class"][[0, 1, 2, 3, 2]],
            "lateness": np.array([0, stored["by_class"][0].sum()]),
        }
    if version < 3:  # there were no quick weights, and no restraint
        by_class = stored["by_class"]
        # The bias's squared gradients span 1,000 labels, and an excess about 50.
        usual_excess = by_class[3] * 50 / np.clip(stored["lateness"][1], 50, 1000)
        lateness, trained = stored["lateness"]
        if stored["by_channel"][2].sum() < 1:  # it trusts next to nothing, as after a flood, and must be free to move
            trained = min(trained, 10)
        nothing = np.zeros_like(usual_excess)
        stored = {
            "by_channel": stored["by_channel"][[0, 1, 2, 0, 1, 2]],
            "by_class": np.vstack([by_class, by_class[2:4], nothing, usual_excess, nothing]),
            "progress": np.array([lateness, trained, 0, 0, 0, 0, 0]),
        }
    return stored


def upgrade_feature(stored: Arrays, empty: Arrays, version: int, update_seq: int) -> Arrays:
    """`empty` has a new feature's arrays."""
    if "undisguised_since" in empty:  # if it lacks this, its labels so far were learned with their disguises on
        stored = {"undisguised_since": np.array([update_seq], float)} | stored
    if version < 3 and "markup_since" in empty:  # the labels so far were learned from another reading of HTML
        return stored | {"markup_since": np.array([update_seq], float)}
    if version < 2 and "fault_codes" in empty:
        codes = empty["fault_codes"].copy()
        codes[0] = min(stored["moments"][0, 3].sum(), 10)  # the readings that have served their probation
        return stored | {"fault_codes": codes}
    return stored


def upgrade_joint_model(kind: str, stored: Arrays, empty: Arrays, version: int) -> Arrays:
    if version < 3 and kind == "trees":
        return stored | {"pass_shares": _pass_shares(stored)}
    if version < 3 and kind == "linear":  # its errors were not kept, so it is taken to have had few
        labels = stored["class_weights"].sum(keepdims=True)
        return empty | stored | {"labels": labels, "usual_excesses": empty["usual_excesses"] + 1}
    if version < 3 and kind == "covariance":
        kept = {name: array for name, array in stored.items() if name in empty}
        return kept | {"readings": stored["is_seen"] * stored["progress"][0]}
    return stored


def _pass_shares(trees: Arrays) -> np.ndarray:
    sizes = trees["sizes"]
    children = trees["links"][:, 1] + (sizes.cumsum() - sizes).repeat(sizes)
    inner = np.flatnonzero(children != np.arange(len(children)))
    failed, passed = (trees["counts"][children[inner] + side].sum(axis=1) for side in (0, 1))
    shares = np.zeros(len(children), np.float32)
    shares[inner] = passed / np.maximum(failed + passed, 1e-30)
    return shares
