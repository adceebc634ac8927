"""Pieces of an OpenAPI document."""

from streamnb.sections import Table

_ERRORS = {
    "400": "The body is not JSON, is nested too deeply or is no object; or a parameter is bad, unknown or repeated.",
    "401": "The token is wrong or missing.",
    "403": "No token is set, and the request is not local, or another site's page sent it.",
    "404": "The event or the action is not known here, or the config has no [feedback].",
    "409": "Someone else has labeled it since, which conflicts lists; or the action is not done yet.",
    "413": "The body, a record or the list is too large.",
    "415": "The Content-Type is not application/json or, for mail, message/rfc822; or the body is compressed.",
    "422": "A record would be a dead letter, so none was taken; or an id is ambiguous; or they are too many.",
    "503": "The worker is not ready, is overloaded or cannot store records. Try again.",
}


def named(name: str) -> Table:
    return {"$ref": f"#/components/schemas/{name}"}


def json(schema: object) -> Table:
    return {"content": {"application/json": {"schema": schema}}}


def from_to(least: int, most: int) -> Table:
    return {"type": "integer", "minimum": least, "maximum": most}


def parameter(name: str, description: str, schema: Table) -> Table:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def responses(code: str, description: str, schema: object, *errors: str) -> Table:
    refusals = {each: {"description": _ERRORS[each], **json(named("Error"))} for each in errors}
    return {code: {"description": description, **json(schema)}, **refusals}
