"""Compile every kernel ahead of time, as an image's build does: `python -m streamnb.onboarding.precompile`."""

import orjson

from streamnb.model import archive
from streamnb.model.features.feature_types import TYPES
from streamnb.model.mixers.methods import MIXERS
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.state.ledger import SqliteLedger


def precompile() -> None:
    features: dict[str, object] = {name: {"type": name} for name in TYPES}
    features |= {"vector": {"type": "vector", "size": 1}, "edges": {"type": "binned", "edges": [0]}}
    features["count"] = {"type": "count", "within": "1m"}
    features["copies"] = {"type": "copies", "from": "text", "within": "1m"}
    features["grouped"] = {"type": "number", "per": "categorical"}
    settings = PipelineSettings.read(
        {
            "features": features,
            "history": {},
            "episodes": {},
            "feedback": {},
            "alert": {"class": "a", "budget": 0.1},
            "review": {"budget": 0.1},
            "limits": {"max_model_bytes": 2**30},
        }
    )
    pipeline = Pipeline(settings, Model.new(settings.spec), SqliteLedger.temporary())
    pipeline.warm_up()
    # Unlearning has kernels of its own, which warming up leaves until the first correction.
    # A second class makes the joint models reshape themselves, which takes more kernels.
    event = {"binned": 1, "grouped": 1, "text": "a"}
    events = [event | {"id": number, "label": label} for number, label in enumerate("aab", 1)]
    events.append({"id": 1, "erase": True})
    pipeline.process(Batch.of([Record("", -1, 0, 1, None, orjson.dumps(event), ()) for event in events]))
    archive.loads(archive.dumps(pipeline.model))
    for method in MIXERS:
        words = {"words": {"type": "text", "model": "bernoulli"}}
        tables = {"features": words, "model": {"method": method}, "limits": {"max_model_bytes": 2**30}}
        settings = PipelineSettings.read(tables)
        Pipeline(settings, Model.new(settings.spec)).warm_up()


if __name__ == "__main__":
    precompile()
