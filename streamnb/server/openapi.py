"""The API's specification, in OpenAPI 3.1."""

from streamnb import __version__
from streamnb.pipeline.decide.review import QUEUE_LENGTH
from streamnb.sections import Table
from streamnb.server.api import MOST_RECORDS

_ERRORS = {
    "400": "The body is not JSON, is nested too deeply or is no object; or a parameter is bad, unknown or repeated.",
    "401": "The token is wrong or missing.",
    "403": "No token is set, and the request is not local, or another site's page sent it.",
    "413": "The body, a record or the list is too large.",
    "415": "The Content-Type is not application/json or, for mail, message/rfc822; or the body is compressed.",
    "422": "A record would be a dead letter. None of the list was taken.",
    "503": "The worker is not ready, is overloaded or cannot store records. Try again.",
}
_STRINGS: Table = {"type": "array", "items": {"type": "string"}}
_PREDICTION: Table = {
    "type": "object",
    "required": ["id", "prediction", "probabilities", "labels_seen"],
    "properties": {
        "id": {"description": "The event's, or else its place in the request, from 0."},
        "prediction": {"type": ["string", "null"], "description": "The likeliest class; null until one is known."},
        "probabilities": {"type": "object", "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1}},
        "labels_seen": {"type": "integer", "minimum": 0},
        "label": {"type": "null", "description": "Only under output.labeled."},
        "alert": {"type": "boolean", "description": "Only with [alert]."},
        "review": {"const": True, "description": "Present if the event is chosen for review."},
        "flags": _STRINGS,
        "novel": _STRINGS | {"description": "The fields whose readings are far outside what was seen."},
        "stuck": _STRINGS | {"description": "The fields whose readings used to vary, and now repeat."},
        "because": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["feature", "value", "weight"],
                "properties": {
                    "feature": {"type": "string"},
                    "value": {},
                    "weight": {"type": "number"},
                    "passage": {"const": True, "description": "Present if the value is the passage that decided."},
                },
            },
        },
        "fields": {"type": "object", "description": "Those of output.copy."},
    },
}
_SCHEMAS: Table = {
    "Record": {"type": "object", "description": "Its fields are those of the worker's config."},
    "Prediction": _PREDICTION,
    "Error": {
        "type": "object",
        "required": ["reason", "message"],
        "properties": {"reason": {"type": "string"}, "message": {"type": "string"}},
    },
}


def specification() -> Table:
    bodies = {"application/json": {"schema": _one_or_a_list("Record")}, "message/rfc822": {}}
    records = {"required": True, "content": bodies}
    mail_id = _parameter("id", "A mail's id. Default: its hash.", {"type": "string"})
    with_event = {"allOf": [_named("Prediction"), {"required": ["event"], "properties": {"event": _named("Record")}}]}
    accepted = {"type": "object", "required": ["accepted"], "properties": {"accepted": {"type": "integer"}}}
    predict = {
        "operationId": "predict",
        "summary": "Score events with the live model. This changes nothing, unless they are to be remembered.",
        "parameters": [
            _parameter("explain", "How many reasons to give. Default: output.explain.", _from_to(0, 1000)),
            _parameter("remember", "Put them in the input too, so that labels can follow by id.", {"type": "boolean"}),
            mail_id,
        ],
        "requestBody": records,
        "responses": _responses("200", "A prediction, or a list for a list.", _one_or_a_list("Prediction"), *_ERRORS),
    }
    events = {
        "operationId": "submit",
        "summary": "Put events, labels, retractions or erasures in the input.",
        "parameters": [mail_id, _parameter("label", "A mail's class.", {"type": "string"})],
        "requestBody": records,
        "responses": _responses("202", "They are stored, and will be applied exactly once.", accepted, *_ERRORS),
    }
    review = {
        "operationId": "review",
        "summary": "The newest events chosen for review that lack a label.",
        "parameters": [_parameter("limit", "How many. Default: 100.", _from_to(1, QUEUE_LENGTH))],
        "responses": _responses(
            "200", "Newest first.", {"type": "array", "items": with_event}, "400", "401", "403", "503"
        ),
    }
    itself = {
        "operationId": "specification",
        "summary": "This document.",
        "responses": _responses("200", "OpenAPI 3.1.", {"type": "object"}, "400", "401", "403"),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamnb", "version": __version__},
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/predict": {"post": predict},
            "/v1/events": {"post": events},
            "/v1/review": {"get": review},
            "/v1/openapi.json": {"get": itself},
        },
        "components": {"schemas": _SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _named(name: str) -> Table:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_a_list(name: str) -> Table:
    return {"oneOf": [_named(name), {"type": "array", "items": _named(name), "maxItems": MOST_RECORDS}]}


def _json(schema: object) -> Table:
    return {"content": {"application/json": {"schema": schema}}}


def _from_to(least: int, most: int) -> Table:
    return {"type": "integer", "minimum": least, "maximum": most}


def _parameter(name: str, description: str, schema: Table) -> Table:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _responses(code: str, description: str, schema: object, *errors: str) -> Table:
    refusals = {each: {"description": _ERRORS[each], **_json(_named("Error"))} for each in errors}
    return {code: {"description": description, **_json(schema)}, **refusals}
