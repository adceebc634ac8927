"""The joint models, by the names under which they are stored. They run in this order."""

from streamnb.model.joint.base import JointModel
from streamnb.model.joint.covariance import Covariance
from streamnb.model.joint.history_trees import HistoryTrees
from streamnb.model.joint.linear import Linear
from streamnb.model.joint.trees import Trees

JOINT_MODELS: dict[str, type[JointModel]] = {
    "linear": Linear,
    "trees": Trees,
    "covariance": Covariance,
    "history": HistoryTrees,
}
