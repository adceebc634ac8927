"""A client for the REST API of Confluent's Schema Registry, which other registries offer too.

The rules:

1. Only the error code 40403 means that the registry shows no such schema. A bare 404 is what a wrong URL gives.
2. Every request has a deadline.
3. The password goes to the configured host alone, so no redirect is followed. It is in no message.
4. A schema is asked for as it is stored. Apicurio refuses `format=serialized` for Avro, and Karapace's descriptors
   are unusable for `optional` and `map`, so that format is only for Protobuf text that cannot be compiled.
"""

import ssl
import time
from base64 import b64encode
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Annotated, Self, TypeVar
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

import orjson
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from streamnb.errors import ConfigError
from streamnb.records import RegisteredSchema
from streamnb.sections import Section

REQUEST_TIMEOUT_S = 5.0
_SCHEMA_NOT_FOUND = 40403
_SUBJECT_NOT_FOUND = 40401
_LONGEST_ANSWER = 2**24
_MOST_REFERENCES = 500
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_REMEDIES = {
    401: "Check kafka.schema_registry's username and password",
    403: "Check kafka.schema_registry's username and password, and that user's rights",
    404: "Check kafka.schema_registry.url; for Apicurio, it ends in /apis/ccompat/v7",
    409: "The subject holds another schema. Delete the subject, or choose another output topic",
}


class RegistrySettings(Section):
    url: str
    username: str | None = None
    password: Annotated[str | None, Field(repr=False)] = None
    ca_file: str | None = None
    skip_schemas: list[int] = Field(default_factory=list)
    accept_default_labels: bool = False

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if "@" in url:  # the URL is shown in messages, and stored
            raise ValueError("should hold no login; give username and password as keys of their own")
        try:
            parts = urlsplit(url)
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not is_sound or not url.isascii() or any(mark in url for mark in ",?# "):
            raise ValueError('should be one address, as in "https://registry.example:8081"')
        return url.rstrip("/")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        if self.ca_file and urlsplit(self.url).scheme != "https":
            raise ValueError("ca_file has no effect unless the url begins with https://")
        return self

    def relative_to(self, directory: Path) -> Self:
        return self.model_copy(update={"ca_file": self.ca_file and str(directory / self.ca_file)})


class RegistryError(Exception):
    """There was no usable answer. `code` is the registry's own error code, if it gave one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class _Reference(BaseModel, defer_build=True):
    name: str
    subject: str
    version: int


class _Schema(BaseModel, defer_build=True):
    text: Annotated[str, Field(alias="schema")]
    format: Annotated[str | None, Field(alias="schemaType")] = None  # left out for Avro
    references: list[_Reference] | None = None


class _Registration(BaseModel, defer_build=True):
    id: Annotated[int, Field(ge=0, lt=2**31)]


class _Refusal(BaseModel, defer_build=True):
    error_code: int
    message: str = ""


_Answer = TypeVar("_Answer", bound=BaseModel)


class Registry:
    """Each method raises RegistryError."""

    def __init__(self, settings: RegistrySettings) -> None:
        self.url = settings.url
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        self._secrets: list[str] = []
        if settings.password is not None:
            token = b64encode(f"{settings.username}:{settings.password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {token}"
            self._secrets = list(filter(None, [token, settings.password]))
        try:
            context = ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else None
        except OSError as error:
            raise ConfigError(f"kafka.schema_registry.ca_file: cannot use {settings.ca_file}: {error}") from None
        self._opener = OpenerDirector()  # with only these handlers, it follows no redirect and raises for no status
        for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler(context=context)):
            self._opener.add_handler(handler)

    def schema(self, schema_id: int, subject: str, as_descriptor: bool = False) -> RegisteredSchema | None:
        """Fetch a schema with all that it refers to. None if the registry shows no such schema.

        Confluent's registry looks in the context that has `subject`, and else in its default one.
        """
        form = {"format": "serialized"} if as_descriptor else {}
        try:
            found = self._ask(f"/schemas/ids/{schema_id}?{urlencode({'subject': subject} | form)}", _Schema)
        except RegistryError as error:
            if error.code == _SCHEMA_NOT_FOUND:
                return None
            raise
        references: dict[str, str] = {}
        self._add_references(found, urlencode({"deleted": "true"} | form), references, set())
        return RegisteredSchema(schema_id, found.format or "AVRO", found.text, references, self.url, subject)

    def register(self, subject: str, avro: str) -> int:
        """The id of an Avro schema. It is looked up first, for a user who may read but not write."""
        path = f"/subjects/{quote(subject, safe='')}"
        body = orjson.dumps({"schema": avro})
        try:
            return self._ask(path, _Registration, body).id
        except RegistryError as error:
            if error.code not in (_SUBJECT_NOT_FOUND, _SCHEMA_NOT_FOUND):
                raise
        return self._ask(f"{path}/versions", _Registration, body).id

    def _add_references(self, schema: _Schema, query: str, texts: dict[str, str], seen: set[str]) -> None:
        """Each after those that it refers to."""
        for reference in schema.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > _MOST_REFERENCES:
                raise RegistryError(f"the schema has over {_MOST_REFERENCES} references")
            path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            found = self._ask(f"{path}?{query}", _Schema)
            self._add_references(found, query, texts, seen)
            texts[reference.name] = found.text

    def _ask(self, path: str, kind: type[_Answer], body: bytes | None = None) -> _Answer:
        address = self.url + path.partition("?")[0]
        try:
            with self._opener.open(
                Request(self.url + path, body, self._headers), timeout=REQUEST_TIMEOUT_S
            ) as response:
                status = response.status
                answer = _read(response)
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            remedy = "Check that the registry is up, and kafka.schema_registry.url"
            if isinstance(cause, ssl.SSLCertVerificationError):
                remedy = "If its certificate is from a private authority, set kafka.schema_registry.ca_file"
            raise RegistryError(f"no answer from {address} ({self._safe(str(cause))}). {remedy}") from None
        try:
            if status == 200:
                return kind.model_validate_json(answer)
            refusal = _Refusal.model_validate_json(answer)
        except ValidationError:
            remedy = _REMEDIES.get(status, "It may be down" if status >= 429 else _REMEDIES[404])
            raise RegistryError(
                f"{address} answered with HTTP {status}, and not as a registry would. {remedy}"
            ) from None
        message = f"{address} answered with HTTP {status} (error {refusal.error_code}: {self._safe(refusal.message)})"
        raise RegistryError(f"{message}. {_REMEDIES[status]}" if status in _REMEDIES else message, refusal.error_code)

    def _safe(self, text: str) -> str:
        """A server's words, fit for a log. A proxy may repeat the request's headers."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(filter(str.isprintable, text[:200]))


def _read(response: HTTPResponse) -> bytes:
    """A socket's timeout alone would let a slow answer go on for ever."""
    deadline = time.monotonic() + REQUEST_TIMEOUT_S
    answer = bytearray()
    while piece := response.read1(2**16):
        answer += piece
        if time.monotonic() > deadline or len(answer) > _LONGEST_ANSWER:
            raise HTTPException("the answer is too slow or too long")
    return bytes(answer)
