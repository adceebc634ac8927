"""A Protobuf schema, with all that it imports, as descriptors.

A registry gives a schema as a serialized descriptor in base64 if it can, and otherwise as `.proto` text.
"""

import binascii
import importlib
import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from pathlib import Path

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.text_format import Parse

from streamnb.codecs.framed.decoder import UnusableSchema
from streamnb.errors import shown
from streamnb.records import RegisteredSchema

_OWN_NAME = "streamnb-registered-schema.proto"
_COMPILE_SECONDS = 60
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']\s*;""")
_FROM_GOOGLE = re.compile(r"google/(protobuf|type)/[a-z_]+\.proto")
# Confluent's serializers register neither Google's files nor their own. These are the parts of the latter that a
# schema can name: a decimal number, and options that carry notes on a field.
_DECIMAL = """
package: "confluent.type" syntax: "proto3"
message_type {
  name: "Decimal"
  field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "precision" number: 2 type: TYPE_UINT32 label: LABEL_OPTIONAL }
  field { name: "scale" number: 3 type: TYPE_INT32 label: LABEL_OPTIONAL }
}
"""
_META = """
package: "confluent" syntax: "proto3" dependency: "google/protobuf/descriptor.proto"
message_type {
  name: "Meta"
  field { name: "doc" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "params" number: 2 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: ".confluent.Meta.Param" }
  field { name: "tags" number: 3 type: TYPE_STRING label: LABEL_REPEATED }
  nested_type {
    name: "Param"
    field { name: "key" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
    field { name: "value" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL }
  }
}
""" + "".join(
    f'extension {{ name: "{place}_meta" number: 1088 type: TYPE_MESSAGE label: LABEL_OPTIONAL '
    f'type_name: ".confluent.Meta" extendee: ".google.protobuf.{place.title().replace("_", "")}Options" }}'
    for place in ("file", "message", "field", "enum", "enum_value")
)
_FROM_CONFLUENT = {
    "confluent/type/decimal.proto": _DECIMAL,
    "confluent/types/decimal.proto": _DECIMAL,
    "confluent/meta.proto": _META,
}


def file_descriptor(schema: RegisteredSchema) -> FileDescriptor:
    """In a pool of its own, since two versions of a schema have the same names."""
    files: dict[str, FileDescriptorProto] = {}
    pool = DescriptorPool()
    try:
        _gather(_OWN_NAME, schema.references | {_OWN_NAME: schema.text}, files)
        for file in files.values():
            pool.Add(file)
        found: FileDescriptor = pool.FindFileByName(_OWN_NAME)
    except (TypeError, DecodeError, RecursionError) as error:
        raise UnusableSchema(str(error)) from None
    return found


def _gather(name: str, texts: dict[str, str], files: dict[str, FileDescriptorProto]) -> None:
    """Add a file to `files`, after those that it imports."""
    if name in files:
        return
    file = _built_in(name)
    if file is None and name not in texts:
        raise UnusableSchema(f"it imports {shown(name)}, which is not among its references")
    if file is None:
        try:
            file = FileDescriptorProto.FromString(b64decode(texts[name], validate=True))
        except (binascii.Error, ValueError):
            for imported in _IMPORT.findall(re.sub(r"(?m)^\s*//.*", "", texts[name])):
                _gather(imported, texts, files)
            file = _compiled(texts[name], files)
    for imported in file.dependency:
        _gather(imported, texts, files)
    file.name = name
    files[name] = file


def _built_in(name: str) -> FileDescriptorProto | None:
    if name in _FROM_CONFLUENT:
        return Parse(_FROM_CONFLUENT[name], FileDescriptorProto())
    if not _FROM_GOOGLE.fullmatch(name):
        return None
    package, _, module = name.removesuffix(".proto").replace("/", ".").rpartition(".")
    importlib.import_module(package)  # if that is missing, the extra is
    try:
        return FileDescriptorProto.FromString(
            importlib.import_module(f"{package}.{module}_pb2").DESCRIPTOR.serialized_pb
        )
    except ModuleNotFoundError:
        return None


def _compiled(text: str, imported: dict[str, FileDescriptorProto]) -> FileDescriptorProto:
    """By protoc, in another process, since it aborts on some input. No name from the registry becomes a path."""
    importlib.import_module("grpc_tools")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "source.proto").write_text(text, encoding="utf-8")
        Path(directory, "imported").write_bytes(FileDescriptorSet(file=imported.values()).SerializeToString())
        arguments = ["-I.", "--descriptor_set_in=imported", "--descriptor_set_out=compiled", "source.proto"]
        try:
            done = subprocess.run(
                [sys.executable, "-m", "grpc_tools.protoc", *arguments],
                cwd=directory,
                capture_output=True,
                timeout=_COMPILE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UnusableSchema(f"protoc did not finish in {_COMPILE_SECONDS} s") from None
        if done.returncode:
            raise UnusableSchema(f"protoc says {done.stderr.decode(errors='replace')[:300]!r}")
        return FileDescriptorSet.FromString(Path(directory, "compiled").read_bytes()).file[0]
