"""A new model from the ledger's labeled events, under the config as it is now.

The rules, and why:

1. **Labels are learned in their first order**, each as if it had come with its event.
2. **Nothing is lost without the user's word.** It stops if the ledger lacks labels that the model holds, or if the
   config rejects some. The replaced model is kept.
3. **Workers keep running**, since the model is made here. They teach it whatever came while it was being made: see
   `worker.handover`, and for a cluster its `replica`.
"""

from functools import partial

from streamnb.admin.remembered import require_ledger
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.deployment.interface import Keep, Retraining
from streamnb.model.model import Model
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.relearning import Relearner, labeled_events, require_all_labels


def retrain(config: Config, force: bool) -> Retraining:
    require_ledger(config, "retrain")
    with deployment_of(config) as deployment:
        return deployment.retrain(partial(_relearn, config, force), force)


def _relearn(
    config: Config, force: bool, old: Model, store: SqliteLedger, first_seq: int, keep: Keep
) -> tuple[Model, int]:
    """Return the new model, and how many labels were rejected."""
    held = sum(1 for _ in store.standing_labels())
    if not force:
        require_all_labels(held, old)
    model = Model.new(config.spec)
    model.update_seq = first_seq
    relearner = Relearner(model)
    for relearned in relearner.learn(labeled_events(store)):
        keep(relearned)
    if not force:
        relearner.require_none_rejected(held)
    return model, held - model.labels_seen
