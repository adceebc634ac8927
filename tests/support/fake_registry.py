"""The part of a Schema Registry's REST API that streamnb uses, on loopback, with ways to make it fail.

It answers as one of three registries does, by their source:

| | `format=serialized` | `subject=` | A schema that the user may not read |
| --- | --- | --- | --- |
| Confluent | A descriptor, for Protobuf | Chooses the context | 403 |
| Apicurio 3.1.1 | The same, but 400 for Avro | Ignored | 403 |
| Karapace | A descriptor that is broken for `optional` and `map`, and only by id | Ignored | 404, with 40403 |
"""

import re
import ssl
import threading
from base64 import b64decode, b64encode
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote

import orjson
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.support.commands import free_port
from tests.support.framing import Proto

MAKES = "confluent", "apicurio", "karapace"
_NO_SCHEMA = 404, {"error_code": 40403, "message": "Schema not found"}
_NO_PATH = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class Context:
    """Schemas, with ids of their own."""

    def __init__(self):
        self.schemas = {}  # answers, by id
        self.subjects = {}  # the ids of each one's versions

    def add(self, subject, schema, kind="AVRO", references=None):
        """Returns its id. `references` are subjects, by the names under which the schema knows them."""
        answer = {"schema": schema if isinstance(schema, str) else orjson.dumps(schema).decode()}
        if kind != "AVRO":
            answer["schemaType"] = kind
        if references:
            answer["references"] = [{"name": name, "subject": of, "version": 1} for name, of in references.items()]
        number = next((number for number, each in self.schemas.items() if each == answer), len(self.schemas) + 1)
        self.schemas[number] = answer
        self.subjects.setdefault(subject, []).append(number)
        return number


class FakeRegistry(Context):
    """Set `failure` to a status and a body, and it answers every request with those."""

    def __init__(self, login=None, ca_file=None, make="confluent"):
        """With `ca_file`, it speaks TLS, and writes its authority's certificate there."""
        super().__init__()
        self.contexts = defaultdict(Context)  # Confluent's others, by name
        self.descriptors = {}  # by their texts, for those that protoc cannot compile
        self.forbidden = set()  # subjects
        self.requests = []
        self._make = make
        self._root = "/apis/ccompat/v7" if make == "apicurio" else ""
        self.failure = None
        self._authorization = login and "Basic " + b64encode(":".join(login).encode()).decode()
        self._server = HTTPServer(("127.0.0.1", free_port()), _Handler)
        self._server.answer = self._answer
        self.url = f"http{'s' * bool(ca_file)}://127.0.0.1:{self._server.server_port}{self._root}"
        if ca_file:
            authority = trustme.CA()
            authority.cert_pem.write_to_path(ca_file)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, target, body, authorization):
        self.requests.append(target)
        if self.failure:
            return self.failure
        if authorization != self._authorization:
            return 401, {"error_code": 401, "message": f"Unauthorized: {authorization}"}
        path, _, query = target.partition("?")
        query = dict(parse_qsl(query))
        if match := re.fullmatch(rf"{self._root}/schemas/ids/(\d+)", path):
            return self._by_id(int(match[1]), query)
        if not (match := re.fullmatch(rf"{self._root}/subjects/([^/]+)(/versions)?(?:/(\d+))?", path)):
            return _NO_PATH
        subject, versions, version = unquote(match[1]), match[2], match[3]
        if versions and not version:
            return 200, {"id": self.add(subject, orjson.loads(body)["schema"])}
        if subject not in self.subjects:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        if version:
            answer = self.schemas[self.subjects[subject][int(version) - 1]]
            return self._formatted(answer, None if self._make == "karapace" else query.get("format"))
        found = [number for number in self.subjects[subject] if self.schemas[number] == orjson.loads(body)]
        return (200, {"id": found[0]}) if found else _NO_SCHEMA

    def _by_id(self, number, query):
        contexts = [self, *self.contexts.values()] if self._make == "confluent" else []
        context = next((each for each in contexts if number in each.subjects.get(query.get("subject"), ())), self)
        if number not in context.schemas:
            return _NO_SCHEMA
        if all(subject in self.forbidden for subject, numbers in context.subjects.items() if number in numbers):
            return _NO_SCHEMA if self._make == "karapace" else (403, {"error_code": 403, "message": "Forbidden"})
        return self._formatted(context.schemas[number], query.get("format"))

    def _formatted(self, answer, form):
        kind, text = answer.get("schemaType", "AVRO"), answer["schema"]
        if form == "serialized" and kind == "AVRO" and self._make == "apicurio":
            return 400, b""
        if form != "serialized" or kind != "PROTOBUF":
            return 200, answer
        if text not in self.descriptors and "import" in text:
            return 500, {"error_code": 500, "message": "This fake resolves no import"}
        descriptor = self.descriptors.get(text) or Proto(text).serialized
        return 200, answer | {"schema": _as_karapace_has_it(descriptor) if self._make == "karapace" else descriptor}


def _as_karapace_has_it(descriptor):
    """It gives an `optional` field no oneof, and takes `map<K, V>` for a type's name."""
    file = FileDescriptorProto.FromString(b64decode(descriptor))
    for message in file.message_type:
        entries = {each.name for each in message.nested_type if each.options.map_entry}
        for field in message.field:
            if field.proto3_optional:
                field.ClearField("oneof_index")
                del message.oneof_decl[-1]
            if field.type_name.rpartition(".")[2] in entries:
                field.type_name = "map<string, string>"
    return b64encode(file.SerializeToString()).decode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path, body, self.headers.get("Authorization"))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else orjson.dumps(answer))

    do_POST = do_GET

    def log_message(self, *_):
        pass
