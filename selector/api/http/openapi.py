"""The OpenAPI document. Its schemas come from msgspec, which also checks the requests."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar
from litestar.routes import HTTPRoute

from selector.api.access import Role, Tokens
from selector.api.admin_service import IF_MATCH
from selector.api.http.select_app import SELECT, SELECT_BATCH
from selector.api.messages import SelectBatch
from selector.errors import ErrorReply
from selector.limits import MAX_NAME_LENGTH
from selector.policy.messages import Decision, SelectRequest


@dataclass(frozen=True)
class Operation:
    name: str
    method: str
    path: str
    summary: str
    takes: Any
    replies: Any
    role: Role | None = "client"
    status: int = 200
    media_type: str = "application/json"
    names: list[str] | None = None  # The values of {name}, where they are fixed.
    cached: bool = False


class Decisions(msgspec.Struct):
    """In the order of the requests, with an error in place of each that failed."""

    decisions: list[Decision]


_SELECTS = (
    Operation("select", "post", SELECT, "Choose an arm.", SelectRequest, Decision),
    Operation("select_batch", "post", SELECT_BATCH, "Choose many.", SelectBatch, Decisions),
)
_REFERENCE = "#/components/schemas/{name}"


@functools.cache
def openapi_document(app: Litestar, tokens: Tokens) -> dict[str, Any]:
    operations = [*_SELECTS, *_routed(app)]
    kinds = [ErrorReply, *(kind for o in operations for kind in (o.takes, o.replies) if kind)]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schema_of = dict(zip(kinds, schemas, strict=True))
    # msgspec has no union of two untagged structs.
    decisions = components["Decisions"]["properties"]["decisions"]
    decisions["items"] = {"anyOf": [schema_of[Decision], schema_of[ErrorReply]]}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        described = _describe(operation, schema_of, components)
        if operation.role and tokens.guards(operation.role):
            described["security"] = [{role: []} for role in sorted({operation.role, "admin"})]
        paths.setdefault(operation.path, {})[operation.method] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "adpick", "version": version("adpick")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                role: {"type": "http", "scheme": "bearer", "description": f"The {role} token."}
                for role in ("client", "admin")
            },
        },
    }


def _routed(app: Litestar) -> Iterator[Operation]:
    for route in app.routes:
        for handler in route.route_handlers if isinstance(route, HTTPRoute) else ():
            if handler.resolve_include_in_schema():
                signature = handler.parsed_fn_signature
                given = signature.parameters.get("given")
                yield Operation(
                    name=handler.handler_name,
                    method=min(handler.http_methods).lower(),
                    path=route.path_format,
                    summary=handler.fn.__doc__ or "",
                    takes=given.annotation if given else handler.opt.get("takes"),
                    replies=handler.opt.get("replies", signature.return_type.annotation),
                    role=handler.opt.get("role"),
                    status=handler.status_code,
                    media_type=handler.media_type or "application/json",
                    names=handler.opt.get("names"),
                    cached=handler.opt.get("cached", False),
                )


def _describe(
    operation: Operation, schema_of: dict[Any, Any], components: dict[str, Any]
) -> dict[str, Any]:
    def content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": schema_of[kind]}}}

    responses = {
        str(operation.status): {
            "description": "Done.",
            **content(operation.replies, operation.media_type),
        },
        "4XX": {"description": "Refused: the message says why.", **content(ErrorReply)},
        "503": {"description": "Cannot be done now. Try again.", **content(ErrorReply)},
    }
    if operation.cached:
        responses["304"] = {"description": "Unchanged since the ETag in If-None-Match."}
    described = {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": list(_parameters(operation)),
        "responses": responses,
    }
    if operation.takes:
        required = bool(components[operation.takes.__name__].get("required"))
        described["requestBody"] = {"required": required, **content(operation.takes)}
    return described


def _parameters(operation: Operation) -> Iterator[dict[str, Any]]:
    if "{name}" in operation.path:
        free = {"minLength": 1, "maxLength": MAX_NAME_LENGTH, "pattern": "^[^/]+$"}
        values = {"enum": operation.names} if operation.names else free
        yield {**_parameter("name", "path", "Case-sensitive.", **values), "required": True}
    if operation.role == "admin":
        yield _parameter("If-Match", "header", "Only at this revision.", pattern=IF_MATCH)
        yield _parameter("dry_run", "query", "Only say what would change.", type="boolean")
    if operation.cached:
        yield _parameter("If-None-Match", "header", "The ETag of the copy that the caller has.")


def _parameter(name: str, place: str, meaning: str, **schema: Any) -> dict[str, Any]:
    return {
        "name": name,
        "in": place,
        "description": meaning,
        "schema": {"type": "string", **schema},
    }
