"""The API's specification, in OpenAPI 3.1."""

from streamnb import __version__
from streamnb.sections import Table
from streamnb.server import console_openapi
from streamnb.server.api import MOST_RECORDS
from streamnb.server.spec_parts import from_to, named, parameter, responses

_POST_REFUSALS = "400", "401", "403", "413", "415", "422", "503"
_STRINGS: Table = {"type": "array", "items": {"type": "string"}}
_PREDICTION: Table = {
    "type": "object",
    "required": ["id", "prediction", "probabilities", "labels_seen"],
    "properties": {
        "id": {"description": "The event's, or else its place in the request, from 0."},
        "prediction": {"type": ["string", "null"], "description": "The likeliest class; null until one is known."},
        "probabilities": {"type": "object", "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1}},
        "labels_seen": {"type": "integer", "minimum": 0},
        "label": {"type": ["string", "null"], "description": "Only under output.labeled, and in a list."},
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
    mail_id = parameter("id", "A mail's id. Default: its hash.", {"type": "string"})
    accepted = {"type": "object", "required": ["accepted"], "properties": {"accepted": {"type": "integer"}}}
    predict = {
        "operationId": "predict",
        "summary": "Score events with the live model. This changes nothing, unless they are to be remembered.",
        "parameters": [
            parameter("explain", "How many reasons to give. Default: output.explain.", from_to(0, 1000)),
            parameter("remember", "Put them in the input too, so that labels can follow by id.", {"type": "boolean"}),
            mail_id,
        ],
        "requestBody": records,
        "responses": responses(
            "200", "A prediction, or a list for a list.", _one_or_a_list("Prediction"), *_POST_REFUSALS
        ),
    }
    events = {
        "operationId": "submit",
        "summary": "Put events, labels, retractions or erasures in the input.",
        "parameters": [mail_id, parameter("label", "A mail's class.", {"type": "string"})],
        "requestBody": records,
        "responses": responses("202", "They are stored, and will be applied exactly once.", accepted, *_POST_REFUSALS),
    }
    itself = {
        "operationId": "specification",
        "summary": "This document.",
        "responses": responses("200", "OpenAPI 3.1.", {"type": "object"}, "400", "401", "403"),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamnb", "version": __version__},
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/predict": {"post": predict},
            "/v1/events": {"post": events},
            "/v1/openapi.json": {"get": itself},
            **console_openapi.paths(),
        },
        "components": {
            "schemas": _SCHEMAS | console_openapi.SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _one_or_a_list(name: str) -> Table:
    return {"oneOf": [named(name), {"type": "array", "items": named(name), "maxItems": MOST_RECORDS}]}
