"""The cluster's model, as of an offset in the lessons topic. The same log gives the same model everywhere."""

import io
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from streamnb.errors import StreamnbError
from streamnb.model import archive
from streamnb.model.migrate import migrate
from streamnb.model.model import Model
from streamnb.model.plan import Run
from streamnb.model.spec import Spec
from streamnb.records import Offsets, offsets_from_json, offsets_to_json
from streamnb.runtime.cluster.lessons import read_lessons
from streamnb.transports.kafka.chunked import ChunkedMessage


@dataclass
class Facts:
    log: str  # the lessons topic's id
    offset: int = 0
    topics: dict[str, str] = field(default_factory=dict)  # the input topics' ids
    progress: list[Any] = field(default_factory=list)  # input offsets before which every label has been learned
    eras: list[int] = field(default_factory=list)  # the model's clock at each restore or change of config
    voids: list[list[int]] = field(default_factory=list)  # stretches of the log that a restore undid


class Replica:
    def __init__(self, facts: Facts, model: Model | None = None) -> None:
        self.facts, self.model = facts, model

    @property
    def progress(self) -> Offsets:
        return offsets_from_json(self.facts.progress)

    def apply(self, parcel: ChunkedMessage) -> None:
        head, facts, kind = parcel.head, self.facts, parcel.head["kind"]
        if kind == "restore" or (kind == "genesis" and self.model is None):
            self.model = archive.loads(parcel.body, "the model in the lessons topic")
            if kind == "restore":
                facts.voids = [*head["voids"], [head["valid_before"], parcel.offset]]
                facts.eras = [min(clock, self.model.clock) for clock in [*facts.eras, self.model.clock]]
            else:
                facts.eras = [self.model.clock]  # era 0 is that of the labels which a single worker handed over
        elif self.model is None or kind == "genesis":
            return
        elif kind == "reconfigure":
            try:
                self.model = migrate(self.model, Spec.read(head["spec"]), head["reset"])
                facts.eras.append(self.model.clock)
            except StreamnbError:  # the model has changed since its sender checked; the sender will say so
                return
        else:
            for _ in Run(self.model, read_lessons(parcel, self.model, facts.eras)).stretches():
                pass
        self._note_progress(head.get("topics", {}), offsets_from_json(head.get("offsets", [])))

    def export(self) -> bytes:
        """The model's file, with its place in the log as the ZIP comment, by which a restore knows what it holds."""
        assert self.model
        buffer = io.BytesIO(archive.dumps(self.model))
        with zipfile.ZipFile(buffer, "a") as members:
            place = {key: value for key, value in asdict(self.facts).items() if key in ("log", "offset", "voids")}
            members.comment = orjson.dumps(place)
        return buffer.getvalue()

    def restore_head(self, data: bytes) -> dict[str, Any]:
        with zipfile.ZipFile(io.BytesIO(data)) as members:
            own = members.comment.startswith(orjson.dumps({"log": self.facts.log})[:-1] + b",")
            place = orjson.loads(members.comment) if own else {"offset": 0, "voids": []}
        return {"kind": "restore", "valid_before": place["offset"], "voids": place["voids"]}

    def _note_progress(self, topics: dict[str, str], offsets: Offsets) -> None:
        facts = self.facts
        recreated = {name for name, identity in topics.items() if facts.topics.get(name, identity) != identity}
        progress = {partition: offset for partition, offset in self.progress.items() if partition[0] not in recreated}
        facts.progress = offsets_to_json(progress | offsets)
        facts.topics |= topics
