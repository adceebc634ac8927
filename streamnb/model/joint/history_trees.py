"""The history channel: a second forest, over the readings' recent past."""

from streamnb.model.features.base import FeatureOptions
from streamnb.model.features.history import HistoryOptions
from streamnb.model.joint.trees import Trees


class HistoryTrees(Trees):
    """In the first forest these sources would crowd out the readings, even where time says nothing."""

    @staticmethod
    def reads(options: FeatureOptions) -> bool:
        return isinstance(options, HistoryOptions)
