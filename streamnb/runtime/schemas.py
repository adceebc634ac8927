"""The schemas that a worker's records need: fetching them, keeping them, and pausing for the registry.

The rules:

1. *A schema is kept before any record is processed with it*: in one worker's checkpoint, or in a cluster's log. So a
   replay has exactly the schemas that the first pass had, and never asks the registry. A record whose schema it lacks
   was a dead letter then, and is passed over now, even if that schema has appeared since.
2. *Only the registry's word that it has no such schema rejects a record.* That word is not remembered past the batch,
   since a schema may be registered under that id at any moment.
3. *Any other failure pauses the worker*, once it has delivered the records before the first that has to wait. It
   leaves its group while it waits, since a member that does not poll would hold up every rebalance.
4. *An id means one schema for good*, so a kept one is not fetched again, unless the registry's URL has changed. If the
   new one cannot give it, the kept one still serves.
"""

import logging
import time
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from streamnb.codecs.flat import Encoder
from streamnb.codecs.framed.decoder import FieldUses, UnusableSchema
from streamnb.codecs.framed.unframer import Unframer, Wanted
from streamnb.config import Config
from streamnb.pipeline.settings import PipelineSettings
from streamnb.records import Batch, Record, RegisteredSchema
from streamnb.runtime.connections import kafka_settings
from streamnb.runtime.output_format import flat_records, text_encoder
from streamnb.runtime.status import Status
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.registry import Registry, RegistryError

log = logging.getLogger("streamnb")
_SECOND_TRY_SECONDS = 0.5  # a blip should not cost a recovery
_RETRY_SECONDS = 1.0
_REPEAT_SECONDS = 60
_GUESSES_KEPT = 10_000


class RegistryUnavailable(RecoverableError):
    """Recover, beginning with `Schemas.wait_for_registry`."""


def unframer_for(schemas: Mapping[int, RegisteredSchema] | None, settings: PipelineSettings) -> Unframer:
    features = settings.spec.features.items()
    numbers = [path for name, options in features if options.is_numeric for path in options.sources(name)]
    return Unframer(schemas, settings.limits, FieldUses(settings.events.label_fields, numbers))


class Schemas:
    """One serves a worker through all its recoveries. Each recovery calls `wait_for_registry`, and later `start`."""

    _unframer: Unframer

    def __init__(self, config: Config, status: Status) -> None:
        self._config = config
        self._status = status
        settings = kafka_settings(config).schema_registry
        self._registry = Registry(settings) if settings else None
        self._kept = ChainMap[int, RegisteredSchema]()
        self._keep: Callable[[list[RegisteredSchema]], None] = lambda schemas: None
        self._fetched: dict[int, RegisteredSchema] = {}  # and not yet kept
        self._settled: set[int] = set()  # the ids that need no request
        self._bad_guesses: set[int] = set()  # see `Wanted.is_guess`; without this, such keys would cost a request each
        self._output_schema: RegisteredSchema | None = None
        self._failed: tuple[Callable[[], object], str] | None = None  # a request, and what went wrong

    def wait_for_registry(self) -> None:
        """Repeat the request that last failed, if one did, for as long as it takes."""
        status = self._status
        said = time.monotonic()
        while self._failed:
            request, complaint = self._failed
            status.liveness.forgive()  # a restart would not help
            with status.waiting("registry", complaint):
                status.sleep(_RETRY_SECONDS)
                try:
                    request()
                except RegistryError as error:
                    self._failed = request, _paused(error)
                else:
                    self._failed = None
                    log.info("the schema registry has answered; going on")
            if self._failed and time.monotonic() - said > _REPEAT_SECONDS:
                said = time.monotonic()
                log.warning("%s", self._failed[1])

    def start(self, kept: dict[int, RegisteredSchema], keep: Callable[[list[RegisteredSchema]], None]) -> None:
        """`kept` may grow, as in a cluster. `keep` must make new schemas as durable as the next batch's output."""
        self._kept = ChainMap({}, kept)
        self._keep = keep
        self._settled = set()
        self._unframer = unframer_for(self._kept if self._registry else None, self._config)

    def encoder(self) -> Encoder | None:
        """For the output's format. Avro's schema is registered first, unless it was before and the registry is down."""
        if self._config.output.format != "avro":
            return text_encoder(self._config)
        flat = flat_records(self._config)
        if self._output_schema is None:
            text = flat.avro_schema
            try:
                self._insist(partial(self._register, text))
            except RegistryUnavailable:
                self._output_schema = next((each for each in self._kept.values() if each.text == text), None)
                if self._output_schema is None:
                    raise
                self._failed = None
        assert self._output_schema
        self._keep_new([self._output_schema])
        return flat.as_avro(self._output_schema.id)

    def batch(self, records: Sequence[Record]) -> Batch:
        """Of the first records, and nearly always all. The caller must offer the others again."""
        ready = self._fetch_for(records) if self._registry else len(records)
        return self._unframer.batch(records if ready == len(records) else records[:ready])

    def _fetch_for(self, records: Sequence[Record]) -> int:
        """Returns how many of the first records need nothing more of the registry. Raises if that is none."""
        ready = len(records)
        wanted = self._unframer.wanted(records, self._settled)
        for place, each in enumerate(wanted):
            self._status.tick()
            try:
                self._settle(each)
            except RegistryUnavailable:
                if not each.row:
                    raise
                self._failed = None  # the next batch will begin with that record
                ready = each.row
                del wanted[place:]
                break
        found = [self._fetched.pop(each.schema_id) for each in wanted if each.schema_id in self._fetched]
        self._keep_new(found)
        self._settled.update(schema.id for schema in found)
        return ready

    def _settle(self, wanted: Wanted) -> None:
        assert self._registry
        number = wanted.schema_id
        if number in self._fetched:
            self._unframer.prepare(self._fetched[number])
        elif kept := self._kept.get(number):
            if kept.registry != self._registry.url:
                try:
                    self._fetch(number)
                except RegistryError as error:
                    log.warning("going on with schema %d as %s gave it: %s", number, kept.registry, error)
            if number not in self._fetched:
                self._settled.add(number)
        elif not (wanted.is_guess and (number in self._bad_guesses or not number)):
            self._insist(partial(self._fetch, number))
            if wanted.is_guess and number not in self._fetched and len(self._bad_guesses) < _GUESSES_KEPT:
                self._bad_guesses.add(number)

    def _fetch(self, number: int) -> None:
        assert self._registry
        if schema := self._registry.schema(number):
            try:
                self._unframer.prepare(schema)
            except UnusableSchema as error:
                raise RegistryError(f"schema {number} at {schema.registry} cannot be used: {error}") from None
            self._fetched[number] = schema

    def _register(self, text: str) -> None:
        assert self._registry
        settings = kafka_settings(self._config)
        topics = settings.prediction_topics(self._config.review_topic)
        ids = [self._registry.register(f"{topic}-value", text) for topic in topics]
        self._output_schema = RegisteredSchema(ids[0], "AVRO", text, {}, self._registry.url)

    def _keep_new(self, schemas: list[RegisteredSchema]) -> None:
        if new := [schema for schema in schemas if self._kept.get(schema.id) != schema]:
            self._keep(new)
            self._kept.update({schema.id: schema for schema in new})

    def _insist(self, request: Callable[[], object]) -> None:
        with self._status.waiting("registry", "asking the schema registry"):
            for pause in (0, _SECOND_TRY_SECONDS):
                self._status.sleep(pause)
                try:
                    request()
                    return
                except RegistryError as error:
                    complaint = _paused(error)
            self._failed = request, complaint
            raise RegistryUnavailable(complaint)


def _paused(error: RegistryError) -> str:
    return f"paused until the schema registry answers: {error}"
