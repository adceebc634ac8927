"""Records in Confluent's wire format, written by each format's own library."""

import io
import tempfile
from base64 import b64encode
from functools import cache
from importlib.resources import files
from pathlib import Path

import fastavro
import orjson
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from grpc_tools import protoc

from streamnb.records import RegisteredSchema


def prefix(schema_id):
    return b"\0" + schema_id.to_bytes(4)


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def avro_bytes(schema, value):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()


def registered(kind, schema, references=None, schema_id=1):
    def text(each):
        return each if isinstance(each, str) else orjson.dumps(each).decode()

    texts = {name: text(each) for name, each in (references or {}).items()}
    return RegisteredSchema(schema_id, kind, text(schema), texts, "http://127.0.0.1", "parts-value")


@cache
class Proto:
    """A `.proto` file, compiled. `imported` are pairs of a name and a text."""

    def __init__(self, text, *imported):
        self.text = text
        with tempfile.TemporaryDirectory() as directory:
            for name, source in [("main.proto", text), *imported]:
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_text(source)
            out = Path(directory, "out")
            paths = [f"-I{directory}", f"-I{files('grpc_tools') / '_proto'}"]
            assert protoc.main(["protoc", *paths, "--include_imports", f"-o{out}", f"{directory}/main.proto"]) == 0
            compiled = FileDescriptorSet.FromString(out.read_bytes()).file
        self._pool = DescriptorPool()
        for file in compiled:
            self._pool.Add(file)
        self.serialized = b64encode(compiled[-1].SerializeToString()).decode()

    def type(self, name):
        return GetMessageClass(self._pool.FindMessageTypeByName(name))

    def bytes(self, name, fields, indexes=b"\0"):
        """What follows the prefix."""
        return indexes + ParseDict(fields, self.type(name)()).SerializeToString()
