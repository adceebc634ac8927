"""What a checkpoint holds beside its arrays: the config, and how far each input has been read."""

from pydantic import BaseModel

from streamnb.records import RegisteredSchema
from streamnb.sections import Table


class KafkaPositions(BaseModel, defer_build=True):
    offsets: list[tuple[str, int, int]] = []  # topic, partition and next offset
    topics: dict[str, str] = {}  # each topic's id, by which a recreated one is noticed
    stopped_cleanly: bool = True  # so there is nothing to replay
    schemas: list[RegisteredSchema] | None = None  # None if there is no registry


StoredBookmark = tuple[int, int, int, int]


class FilePositions(BaseModel, defer_build=True):
    inputs: list[StoredBookmark] = []
    unfinished: StoredBookmark | None = None  # that of a file whose run was cut short
    history: list[tuple[int, StoredBookmark]] = []  # each that a checkpoint moved to, after the model's `update_seq`
    undone: list[StoredBookmark] = []  # those of `inputs` that were read after the model which has been restored
    # The length to which a crash cuts each output back, or None after a clean stop.
    outputs: dict[str, int | None] = {}
    dead_letters: int | None = None
    inbox: int = 0  # the number of its last record that has been applied
    inbox_output: str | None = None  # the file that its predictions last went to

    def rewind(self, update_seq: int) -> None:
        """Note what a model that is restored to `update_seq` has not learned. It may have been saved in mid-file."""
        kept = [(moment, bookmark) for moment, bookmark in self.history if moment <= update_seq]
        later = {bookmark for _, bookmark in self.history} - {bookmark for _, bookmark in kept}
        if self.unfinished in later:
            self.inputs = [bookmark for bookmark in self.inputs if bookmark != self.unfinished]
            self.unfinished = None
        self.history = kept
        undone = later.union(self.undone)
        self.inputs += [bookmark for _, bookmark in kept[-1:] if bookmark not in self.inputs]
        self.undone = [bookmark for bookmark in self.inputs if bookmark in undone]


class Owner(BaseModel, defer_build=True):
    """The config that a state belongs to."""

    name: str
    label_fields: list[str]


class CheckpointMeta(BaseModel, defer_build=True):
    id: str  # of the state directory; it names the worker's transactions
    settings: Table  # the pipeline's
    owner: Owner | None = None  # formats 1 and 2 have none
    kafka: KafkaPositions | None = None
    files: FilePositions | None = None
    restored: bool = False  # the model came from `restore`, so the group's offsets may be taken as they are
    needs_scrubbing: bool = False  # the file's free space may hold erased events
