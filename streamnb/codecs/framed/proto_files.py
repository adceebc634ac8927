"""A Protobuf schema, with all that it imports, as descriptors.

A registry gives a schema as `.proto` text, or as a serialized descriptor in base64.
"""

import importlib
import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.text_format import Parse

from streamnb.codecs.framed.decoder import UnusableSchema
from streamnb.errors import shown
from streamnb.records import RegisteredSchema

_OWN_NAME = "streamnb-registered-schema.proto"
_COMPILE_SECONDS = 60
_COMMENT_OR_STRING = r"""//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_IMPORT = re.compile(_COMMENT_OR_STRING + r"""|\bimport\s*(?:public\s*|weak\s*)?["']([^"'\n]+)["']""")
# A registry that is given a descriptor writes each map's entry out as a message with this option, which protoc
# refuses. So it is compiled as another option, which has no effect here, and is then put back.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\b")
_STAND_IN = "no_standard_descriptor_accessor"
_FROM_GOOGLE = re.compile(r"google/(protobuf|type)/[a-z_]+\.proto")
# Confluent's serializers register neither Google's files nor their own. These are the parts of the latter that a
# schema can name: a decimal number, a variant, and options that carry notes and rules.
_DECIMAL = """
package: "confluent.type" syntax: "proto3"
message_type {
  name: "Decimal"
  field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "precision" number: 2 type: TYPE_UINT32 label: LABEL_OPTIONAL }
  field { name: "scale" number: 3 type: TYPE_INT32 label: LABEL_OPTIONAL }
}
"""
_VARIANT = """
package: "confluent.type" syntax: "proto3"
message_type {
  name: "Variant"
  field { name: "metadata" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "value" number: 2 type: TYPE_BYTES label: LABEL_OPTIONAL }
}
"""
_META = """
package: "confluent" syntax: "proto3" dependency: "google/protobuf/descriptor.proto"
message_type {
  name: "Meta"
  field { name: "doc" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "params" number: 2 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: ".confluent.Meta.Param" }
  field { name: "tags" number: 3 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "rules" number: 4 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: ".confluent.Rule" }
  nested_type {
    name: "Param"
    field { name: "key" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
    field { name: "value" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL }
  }
}
message_type {
  name: "Rule"
  field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "doc" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "expr" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "sql" number: 4 type: TYPE_STRING label: LABEL_OPTIONAL }
}
""" + "".join(
    f'extension {{ name: "{place}_meta" number: 1088 type: TYPE_MESSAGE label: LABEL_OPTIONAL '
    f'type_name: ".confluent.Meta" extendee: ".google.protobuf.{place.title().replace("_", "")}Options" }}'
    for place in ("file", "message", "field", "enum", "enum_value")
)
_FROM_CONFLUENT = {
    "confluent/type/decimal.proto": _DECIMAL,
    "confluent/types/decimal.proto": 'dependency: "confluent/type/decimal.proto" public_dependency: 0',
    "confluent/type/variant.proto": _VARIANT,
    "confluent/meta.proto": _META,
}


class ProtoFile:
    """The messages that a schema's records can be. It has a pool of its own, since versions share their names."""

    def __init__(self, schema: RegisteredSchema) -> None:
        self._texts = schema.references | {_OWN_NAME: schema.text}
        self._files: dict[str, FileDescriptorProto] = {}
        self._undeclared: set[str] = set()  # the full names of the entries that protoc made for `map<K, V>`
        pool = DescriptorPool()
        try:
            self._gather(_OWN_NAME)
            for each in self._files.values():
                pool.Add(each)
            file: FileDescriptor = pool.FindFileByName(_OWN_NAME)
        except (TypeError, DecodeError, RecursionError) as error:
            raise UnusableSchema(str(error)) from None
        while not file.message_types_by_name and len(file.public_dependencies) == 1:  # it only stands for another
            (file,) = file.public_dependencies
        self.messages: list[Descriptor] = list(file.message_types_by_name.values())

    def message_at(self, indexes: tuple[int, ...]) -> Descriptor | None:
        """Find the message that a record's indexes name, if there is one.

        Confluent's Java serializer counts the messages that the schema declares. Its Python one counts as protoc
        does, with maps' entries, so that count serves where the first leads to no message.
        """
        return self._counting_without(self._undeclared, indexes) or self._counting_without(set(), indexes)

    def _counting_without(self, left_out: set[str], indexes: tuple[int, ...]) -> Descriptor | None:
        choices = self.messages
        for index in indexes:
            if not 0 <= index < len(choices):
                return None
            found = choices[index]
            choices = [each for each in found.nested_types if each.full_name not in left_out]
        return None if found.GetOptions().map_entry else found

    def _gather(self, name: str) -> None:
        """Add a file, after those that it imports."""
        if name in self._files:
            return
        file = _built_in(name)
        if file is None and name not in self._texts:
            raise UnusableSchema(f"it imports {shown(name)}, which is not among its references")
        if file is None:
            try:
                file = FileDescriptorProto.FromString(b64decode(self._texts[name], validate=True))
            except ValueError:
                file = self._from_text(self._texts[name])
        for imported in file.dependency:
            self._gather(imported)
        file.name = name
        self._files[name] = file

    def _from_text(self, text: str) -> FileDescriptorProto:
        for imported in filter(None, _IMPORT.findall(text)):
            self._gather(imported)
        text, entries = _MAP_ENTRY.subn(f"option {_STAND_IN}", text)
        file = _compiled(text, self._files)
        for name, message in _with_names(file.message_type, file.package):
            if message.options.map_entry:
                self._undeclared.add(name)
            elif entries and getattr(message.options, _STAND_IN):
                message.options.map_entry = True
        return file


def _with_names(messages: Iterable[DescriptorProto], scope: str) -> Iterator[tuple[str, DescriptorProto]]:
    """These messages and all that are nested in them, with their full names."""
    for message in messages:
        name = f"{scope}.{message.name}" if scope else message.name
        yield name, message
        yield from _with_names(message.nested_type, name)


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
