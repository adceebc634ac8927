"""The schemas that a worker's records need: fetching them, keeping them, and pausing for the registry.

The rules:

1. *A schema is kept before any record is processed with it*: in one worker's checkpoint, or in a cluster's log. So a
   replay has exactly the schemas that the first pass had, and never asks the registry. A record whose schema it lacks
   was a dead letter then, and is passed over now, even if that schema has appeared since.
2. *Only a stray record is rejected for a schema that the registry does not show*; see `strays.py`. The registry is
   asked again at each batch, since a schema may be registered under that id at any moment.
3. *Any other failure pauses the worker*, once it has delivered the records before the first that has to wait. It
   leaves its group while it waits, since a member that does not poll would hold up every rebalance.
4. *An id means one schema for good*, so a kept one is not fetched again, unless it is met under another subject or the
   registry's URL has changed. If the registry cannot give it then, the kept one still serves. Two subjects whose
   contexts give one id to different schemas pause the worker.
5. *`skip_schemas` is the way past any schema.* That it is skipped is kept in the schema's place, for rule 1.
"""

import logging
import time
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from streamnb.codecs.flat import Encoder
from streamnb.codecs.framed.decoder import FieldUses, UnusableSchema
from streamnb.codecs.framed.unframer import SKIPPED, Unframer, Use, Wanted
from streamnb.config import Config
from streamnb.deployment.kafka_connections import kafka_settings
from streamnb.deployment.output_format import flat_records, text_encoder
from streamnb.deployment.strays import Strays
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record, RegisteredSchema
from streamnb.schema.paths import root
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.schema_registry import Registry, RegistryError
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_SECOND_TRY_SECONDS = 0.5  # a blip should not cost a recovery
_RETRY_SECONDS = 1.0
_REPEAT_SECONDS = 60
_SKIP = "kafka.schema_registry.skip_schemas"
_GUESSES_KEPT = 10_000


class RegistryUnavailable(RecoverableError):
    """Recover, beginning with `Schemas.wait_for_registry`."""


class _Failure(NamedTuple):
    request: Callable[[], object]
    schema_id: int | None  # None for the output's schema
    complaint: str


def unframer_for(
    schemas: Mapping[int, RegisteredSchema] | None, settings: PipelineSettings, refuses_default_labels: bool = False
) -> Unframer:
    """Make the unframer for a config. A replay refuses nothing, since its records have been taken once."""
    features, events = settings.spec.features, settings.events
    numbers = [path for name, options in features.items() if options.is_numeric for path in options.sources(name)]
    roots = {root(path) for name, options in features.items() for path in options.sources(name) + options.other_fields}
    reserved = set(map(root, events.reserved_fields))
    ways_in = ("", "after.", "data.") if events.unwrap else ("",)  # of the envelopes that a Protobuf message can be
    labels_as_sent = [way_in + path for way_in in ways_in for path in events.label_fields]

    def is_feature(name: str) -> bool:
        return name in roots or (name not in reserved and any(fnmatchcase(name, each) for each in roots))

    uses = FieldUses(
        labels=events.label_fields,
        numbers=numbers,
        weight=events.label_weight,
        explicit_labels=labels_as_sent if refuses_default_labels else (),
        is_feature=is_feature if settings.feedback else None,
    )
    return Unframer(schemas, settings.limits, uses)


def fetch_usable(registry: Registry, unframer: Unframer, number: int, subject: str) -> RegisteredSchema | None:
    """Fetch a schema, and prepare its decoder. None if the registry does not show it. Raises RegistryError."""
    if (schema := registry.schema(number, subject)) is None:
        return None
    try:
        unframer.prepare(schema)
    except UnusableSchema as error:
        with suppress(RegistryError, UnusableSchema):  # the text's own fault says more
            if schema.format == "PROTOBUF" and (descriptor := registry.schema(number, subject, as_descriptor=True)):
                unframer.prepare(descriptor)
                return descriptor
        raise RegistryError(f"schema {number} at {registry.url} cannot be used: {error}") from None
    return schema


class Schemas:
    """One serves a worker through all its recoveries. Each recovery calls `wait_for_registry`, and later `start`."""

    _unframer: Unframer

    def __init__(self, config: Config, status: Status) -> None:
        self._config = config
        self._status = status
        self._topics = kafka_settings(config).input_topics
        settings = kafka_settings(config).schema_registry
        self._registry = Registry(settings) if settings else None
        self._skipped = set(settings.skip_schemas if settings else ())
        self._refuses_default_labels = not (settings and settings.accept_default_labels)
        self._kept = ChainMap[int, RegisteredSchema]()
        self._keep: Callable[[list[RegisteredSchema]], None] = lambda schemas: None
        self._fetched: dict[int, RegisteredSchema] = {}  # and not yet kept
        self._settled: set[Use] = set()  # those that need no request
        self._bad_guesses: set[int] = set()  # see `Wanted.is_guess`; without this, such keys would cost a request each
        self._strays = Strays()
        self._output_schema: RegisteredSchema | None = None
        self._failed: _Failure | None = None

    def wait_for_registry(self) -> None:
        """Repeat the request that last failed, if one did, for as long as it takes."""
        status = self._status
        said = time.monotonic()
        while self._failed:
            request, number, complaint = self._failed
            status.liveness.forgive()  # a restart would not help
            with status.waiting("registry", complaint):
                status.sleep(_RETRY_SECONDS)
                try:
                    request()
                except RegistryError as error:
                    self._failed = _Failure(request, number, _paused(error, number))
                else:
                    self._failed = None
                    log.info("the schema registry has answered; going on")
            if self._failed and time.monotonic() - said > _REPEAT_SECONDS:
                said = time.monotonic()
                log.warning("%s", self._failed.complaint)

    def start(self, kept: dict[int, RegisteredSchema], keep: Callable[[list[RegisteredSchema]], None]) -> None:
        """`kept` may grow, as in a cluster. `keep` must make new schemas as durable as the next batch's output."""
        self._kept = ChainMap({}, kept)
        self._keep = keep
        self._settled = set()
        self._unframer = unframer_for(
            self._kept if self._registry else None, self._config, self._refuses_default_labels
        )

    def use_config(self, config: Config) -> None:
        """Read records for other features from now on."""
        self._config = config
        self.start(dict(self._kept), self._keep)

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
        kept = self._kept.get(self._output_schema.id)
        if not (kept and kept.subject):  # an input's schema from another context may have the same id
            self._keep_new([self._output_schema])
        return flat.as_avro(self._output_schema.id)

    def batch(self, records: Sequence[Record], are_new: bool = True) -> Batch:
        """Unframe the first records, and nearly always all. The caller must offer the others again.

        Records that were taken before are not new: those of unknown schemas are dead letters already.
        """
        ready = self._fetch_for(records, are_new) if self._registry else len(records)
        return self._unframer.batch(records if ready == len(records) else records[:ready])

    def _fetch_for(self, records: Sequence[Record], are_new: bool) -> int:
        """Returns how many of the first records need nothing more of the registry. Raises if that is none."""
        ready = len(records)
        wanted = self._unframer.wanted(records, self._settled)
        try:
            for each in wanted:
                ready = each.rows[0]
                self._status.tick()
                self._settle(each)
            ready = len(records)
        except RegistryUnavailable:
            if not ready:
                raise
        if not wanted:
            self._strays.note_sound(records)
        elif are_new:
            ready = self._judge_unknown(wanted, records, ready)
        self._failed = None  # the next batch will begin with the record that has to wait
        numbers = {each.use.schema_id for each in wanted}
        self._keep_new([self._fetched.pop(number) for number in sorted(numbers & self._fetched.keys())])
        self._settled.update(each.use for each in wanted if each.rows[0] < ready and self._is_known(each.use))
        return ready

    def _judge_unknown(self, wanted: list[Wanted], records: Sequence[Record], ready: int) -> int:
        """Lower `ready` to the first record of an unknown schema that is no stray. Raises if that leaves none."""
        unknown = [each for each in wanted if each.rows[0] < ready and self._is_needed(each)]
        unknown = [each for each in unknown if not self._is_known(each.use)]
        unreadable = {row for each in unknown for row in each.rows}
        for each in unknown:
            if not self._strays.admit(each, records, unreadable, self._kept.values()):
                if each.rows[0]:
                    return each.rows[0]
                self._insist(partial(self._fetch_or_fail, each.use), each.use.schema_id)
        return ready

    def _is_known(self, use: Use) -> bool:
        known = self._fetched.get(use.schema_id) or self._kept.get(use.schema_id)
        return known is not None and (known.format != SKIPPED or known.id in self._skipped)

    def _is_needed(self, wanted: Wanted) -> bool:
        """Whether its records could be lost for want of it. A forwarded one was judged when it came in."""
        if wanted.use.topic not in self._topics:
            return False
        return wanted.use.part == "value" or (self._config.feedback is not None and not wanted.is_guess)

    def _settle(self, wanted: Wanted) -> None:
        """See that its schema is fetched or kept, if the registry shows it."""
        assert self._registry
        use, number = wanted.use, wanted.use.schema_id
        known = self._fetched.get(number) or self._kept.get(number)
        if number in self._skipped:
            known = self._fetched[number] = RegisteredSchema(number, SKIPPED, "", {}, self._registry.url)
            self._unframer.prepare(known)
        elif known is None or known.format == SKIPPED:  # and no longer is
            if not (wanted.is_guess and number in self._bad_guesses):
                self._insist(partial(self._fetch, use), number)
                if wanted.is_guess and number not in self._fetched and len(self._bad_guesses) < _GUESSES_KEPT:
                    self._bad_guesses.add(number)
        elif known.registry != self._registry.url or not known.subject:
            try:
                self._fetch(use)
            except RegistryError as error:
                log.warning("going on with schema %d as %s gave it: %s", number, known.registry, error)
        elif known.subject != use.subject and use.topic in self._topics and not wanted.is_guess:
            self._insist(partial(self._check_is_same, known, use), number)

    def _fetch(self, use: Use) -> None:
        assert self._registry
        if use.topic not in self._topics:  # a forwarded record's
            use = use._replace(topic=self._topics[0])
        if schema := fetch_usable(self._registry, self._unframer, use.schema_id, use.subject):
            self._fetched[schema.id] = schema

    def _fetch_or_fail(self, use: Use) -> None:
        assert self._registry
        self._fetch(use)
        if use.schema_id not in self._fetched:
            raise RegistryError(
                f"{self._registry.url} shows no schema {use.schema_id} (error 40403), which records of the topic "
                f"{use.topic!r} need. Check that it is their producer's registry, and that the user may read "
                f"the subject {use.subject}. For a context that lacks that subject, end the URL in /contexts/.NAME"
            )

    def _check_is_same(self, known: RegisteredSchema, use: Use) -> None:
        """Raise if the registry says that the id means another schema under this subject."""
        assert self._registry
        try:
            here, there = (self._registry.schema(known.id, subject) for subject in (use.subject, known.subject))
        except RegistryError:
            return  # known schemas flow on through an outage
        if here and there and replace(here, subject=there.subject) != there:
            raise RegistryError(
                f"the id {known.id} means one schema for {there.subject} and another for {here.subject}, as they are "
                "in different contexts. One config can read only one context"
            )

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

    def _insist(self, request: Callable[[], object], number: int | None = None) -> None:
        """Make a request, twice if need be, and else begin a pause. `number` is the schema that it is for."""
        with self._status.waiting("registry", "asking the schema registry"):
            for pause in (0, _SECOND_TRY_SECONDS):
                self._status.sleep(pause)
                try:
                    request()
                    return
                except RegistryError as error:
                    complaint = _paused(error, number)
            self._failed = _Failure(request, number, complaint)
            raise RegistryUnavailable(complaint)


def _paused(error: RegistryError, number: int | None) -> str:
    complaint = f"paused until the schema registry answers: {error}"
    if number is None:
        return complaint
    return f"{complaint}. To make that schema's records dead letters instead, add {number} to {_SKIP}"
