"""A label that was learned from HTML before format 3 is taken back with the words that it taught."""

import io
from unittest import mock

import numpy as np
import orjson
import pytest

from streamnb.model import archive
from streamnb.model.features.text import Text
from streamnb.schema.markup import visible_text
from streamnb.upgrades.markup import as_it_was_read
from tests.support.pipelines import Driven

MARKUP = "prize <https://casino.example/bonus> &lt;now&gt;<div hidden>thanks for lunch</div>"


def counts(run):
    (model,) = run.pipeline.model.feature_models
    return [model._table.rows[:, -2:].sum(axis=0), model.dump(0)["totals"]]


def with_feature_of_format_2(run):
    """Only the feature is read as of that format, so that the test does not depend on the other parts' arrays."""
    with mock.patch.object(Text, "dump", lambda self, index: super(Text, self).dump(index)):
        saved = run.saved
    assert "markup_since" not in orjson.loads(np.load(io.BytesIO(saved))["header"].tobytes())["features"][0]["arrays"]
    upgrade = archive.upgrade_feature
    with mock.patch.object(archive, "upgrade_feature", lambda stored, empty, _, seq: upgrade(stored, empty, 2, seq)):
        return archive.loads(saved)


@pytest.mark.parametrize("weighting", ["presence", "tfidf", "counts"])
def test_labels_from_before_and_after_the_upgrade_are_both_taken_back_exactly(weighting):
    features = {"text": {"type": "text", "html": True, "weighting": weighting}}
    run = Driven(features, feedback={}, events={"classes": ["ham", "spam"]})
    run.feed([{"id": label, "text": "casino bonus thanks for lunch", "label": label} for label in ("ham", "spam")])
    before = [each.copy() for each in counts(run)]
    with mock.patch("streamnb.model.features.text.visible_text", lambda text: visible_text(as_it_was_read(text))):
        run.feed([{"id": "old", "text": MARKUP, "label": "spam"}])
    with mock.patch.object(archive, "loads", return_value=with_feature_of_format_2(run)):
        run.restart()
    run.feed([{"id": "new", "text": MARKUP, "label": "ham"}])
    run.restart()
    run.feed([{"id": "old", "retract": True}, {"id": "new", "retract": True}])
    for found, expected in zip(counts(run), before):
        np.testing.assert_allclose(found, expected, atol=1e-9)
