"""Everything that a model has learned, in the form in which it is saved and migrated."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamnb.model.features.base import SomeFeature
from streamnb.model.joint.base import JointChannel
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics

VERSION = 3  # of the stored formats; see docs/contributing.md


class StoredFeature(NamedTuple):
    feature: SomeFeature
    statistics: Statistics


class StoredJointModel(NamedTuple):
    own: JointChannel
    statistics: Statistics


class EarlierLimit(NamedTuple):
    """A value that `limits.max_tokens` once had. A label is taken back as it was read."""

    until_seq: int
    max_tokens: int


@dataclass
class ModelState:
    spec: Spec
    mixer: Statistics
    classes: list[str] = field(default_factory=list)
    features: list[StoredFeature] = field(default_factory=list)  # in order of channel
    update_seq: int = 0  # labels learned plus labels taken back
    half_lives: float = 0.0  # gone by before half_life last changed
    labels_since: int = 0  # learned since then
    earlier_limits: list[EarlierLimit] = field(default_factory=list)
    joint_models: list[StoredJointModel] = field(default_factory=list)
    # For each class that first appeared late, by its index: how many labels each older class had then.
    labels_at_arrival: dict[int, list[int]] = field(default_factory=dict)
