"""The real pipeline, driven from memory."""

from collections import deque
from unittest import mock

import orjson

from streamnb.model import archive
from streamnb.model.describe import describe
from streamnb.model.migrate import migrate
from streamnb.model.model import Model
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.state.ledger import SqliteLedger
from tests.support.commands import as_bytes


class Driven:
    is_a_file = False

    def __init__(self, features, method="weighted", **tables):
        model = {"method": method} | tables.pop("model", {})
        self.settings = PipelineSettings.read({"features": features, "model": model, **tables})
        self._store = SqliteLedger.temporary()
        self.pipeline = Pipeline(self.settings, Model.new(self.settings.spec), self._store)
        self.episodes = []
        self.counters, self.output, self.dead, self._count = Counters(), b"", [], 0

    def feed(self, events, batch=256):
        """Returns these events' predictions."""
        before = len(self.output)
        for start in range(0, len(events := list(events)), batch):
            self.output += b"".join(
                chunk for results in self._process(events[start : start + batch]) for chunk in results.output.chunks
            )
        return [orjson.loads(line) for line in self.output[before:].splitlines()]

    def end(self):
        """Returns the predictions that the end of a file gives."""
        return [orjson.loads(line) for each in self.pipeline.process_file([]) for line in each.output.lines()]

    def feed_unread(self, events):
        """As one batch, dropping each part of the output as a worker does once it is delivered."""
        deque(self._process(events), maxlen=0)

    def _process(self, events):
        records = [_as_record(each, line) for line, each in enumerate(events, self._count + 1)]
        self._count += len(records)
        for results in self.pipeline.process_all(Batch.of(records)._replace(is_from_a_file=self.is_a_file)):
            self.counters.add(results.counters)
            self.dead += results.output.dead
            self.episodes += [orjson.loads(line) for _, line in results.output.episodes]
            yield results

    def ask(self, **event):
        (answer,) = self.feed([{"id": "asked"} | event])
        return answer

    def restart(self):
        self.pipeline = Pipeline(self.settings, archive.loads(self.saved), self._store, self.pipeline.state())

    def edit(self, reset=(), **tables):
        """Restart under an edited config. Each of `tables` replaces the old one."""
        self.settings = PipelineSettings.read(self.settings.model_dump(by_alias=True) | tables)
        model = migrate(archive.loads(self.saved), self.settings.spec, reset)
        self.pipeline = Pipeline(self.settings, model, self._store, self.pipeline.state())

    @property
    def saved(self):
        return archive.dumps(self.pipeline.model)

    @property
    def state(self):
        return {name: array.tobytes() for name, array in self.pipeline.state().arrays.items()}

    @property
    def summary(self):
        return describe(self.pipeline.model)

    @property
    def outcomes(self):
        return +self.counters.outcomes

    @property
    def reasons(self):
        return [letter.reason for letter in self.dead]


def sent(event, topic="test", key=None, headers=()):
    """For `feed`, where more than the value matters."""
    return Record(topic, 0, 0, 0, key, as_bytes(event), headers)


def _as_record(event, line):
    return event if isinstance(event, Record) else Record("test", -1, line, 0, None, as_bytes(event), ())


def labeled(field, values, label):
    return [{field: value, "label": label} for value in values]


def cut_batches_short(monkeypatch, session_class):
    """Have the pipeline stop at a batch's first results, as if they were large. Returns a spy on `put_back`."""
    monkeypatch.setattr("streamnb.pipeline.pipeline._RESULT_BYTES", 1)
    monkeypatch.setattr(Pipeline, "_rows_that_fit", lambda _: 2)
    put_back = mock.create_autospec(session_class.put_back, side_effect=session_class.put_back)
    monkeypatch.setattr(session_class, "put_back", put_back)
    return put_back
