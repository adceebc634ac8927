"""The part of a Schema Registry's REST API that streamnb uses, on loopback, with ways to make it fail."""

import re
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import orjson
import trustme

from tests.support.commands import free_port


class FakeRegistry:
    """Set `failure` to a status and a body, and it answers every request with those."""

    def __init__(self, login=None, ca_file=None):
        """With `ca_file`, it speaks TLS, and writes its authority's certificate there."""
        self.schemas = {}  # answers, by id
        self.subjects = {}  # the ids of each one's versions
        self.requests = []
        self.failure = None
        self._authorization = login and "Basic " + b64encode(":".join(login).encode()).decode()
        self._server = HTTPServer(("127.0.0.1", free_port()), _Handler)
        self._server.answer = self._answer
        self.url = f"http{'s' * bool(ca_file)}://127.0.0.1:{self._server.server_port}"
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

    def _answer(self, path, body, authorization):
        self.requests.append(path)
        if self.failure:
            return self.failure
        if authorization != self._authorization:
            return 401, {"error_code": 401, "message": f"Unauthorized: {authorization}"}
        no_schema = 404, {"error_code": 40403, "message": "Schema not found"}
        if match := re.fullmatch(r"/schemas/ids/(\d+)", path):
            return (200, self.schemas[int(match[1])]) if int(match[1]) in self.schemas else no_schema
        if not (match := re.fullmatch(r"/subjects/([^/]+)(/versions)?(?:/(\d+))?", path)):
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        subject, versions, version = match.groups()
        if versions and not version:
            return 200, {"id": self.add(subject, orjson.loads(body)["schema"])}
        if subject not in self.subjects:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        if version:
            return 200, self.schemas[self.subjects[subject][int(version) - 1]]
        found = [number for number in self.subjects[subject] if self.schemas[number] == orjson.loads(body)]
        return (200, {"id": found[0]}) if found else no_schema


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path.partition("?")[0], body, self.headers.get("Authorization"))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else orjson.dumps(answer))

    do_POST = do_GET

    def log_message(self, *_):
        pass
