"""The OpenAPI document, from the handlers and from msgspec, which also validates the requests.

Litestar 2.25's own generator drops `forbid_unknown_fields` and most limits inside unions.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar
from litestar.params import QueryParameter
from litestar.routes import HTTPRoute
from litestar.typing import FieldDefinition

from selector.api.access import SERVED_BY, Role, Tokens
from selector.api.http.routes.dependencies import IF_MATCH, needed_role
from selector.api.http.select_app import SELECT, SELECT_BATCH
from selector.api.messages import Decisions, SelectBatch
from selector.errors import ErrorReply
from selector.limits import MAX_NAME_LENGTH, MAX_REASON_LENGTH
from selector.policy.messages import Decision, SelectRequest

_JSON = "application/json"


@dataclass(frozen=True)
class _Operation:
    """A route's decorator may set any field by keyword."""

    name: str
    path: str
    summary: str
    request_type: Any
    response_type: Any
    role: Role | None = None
    method: str = "post"
    status: int = 200
    media_type: str = _JSON
    names: list[str] | None = None  # The values of {name}, where they are fixed.
    cached: bool = False
    also_takes: Any = None  # Another type of body.
    also_gives: Any = None  # Another type of reply.
    query: tuple[dict[str, Any], ...] = ()  # The parameters of the handler itself.
    action: str = ""  # As the history lists it.

    @property
    def types(self) -> tuple[Any, ...]:
        return self.request_type, self.also_takes, self.response_type, self.also_gives


_REF = "#/components/schemas/{name}"
_NOT_MODIFIED = {"description": "Unchanged since the ETag in If-None-Match."}
_SELECTS = (
    _Operation("select", SELECT, "Choose an arm.", SelectRequest, Decision, "client"),
    _Operation("select_batch", SELECT_BATCH, "Choose many.", SelectBatch, Decisions, "client"),
)


@functools.cache
def openapi_document(app: Litestar, tokens: Tokens) -> dict[str, Any]:
    operations = [*_SELECTS, *_routed(app)]
    kinds = [ErrorReply, *(k for o in operations for k in o.types if k)]
    refs, schemas = msgspec.json.schema_components(kinds, ref_template=_REF)
    ref_of = dict(zip(kinds, refs, strict=True))
    # msgspec has no union of two untagged structs.
    decisions = schemas["Decisions"]["properties"]["decisions"]
    decisions["items"] = {"anyOf": [ref_of[Decision], ref_of[ErrorReply]]}

    def content(kind: Any, other: Any = None, media: str = _JSON, **fields: Any) -> dict[str, Any]:
        schema = {"anyOf": [ref_of[kind], ref_of[other]]} if other else ref_of[kind]
        return {**fields, "content": {media: {"schema": schema}}}

    paths: dict[str, dict[str, Any]] = {}
    for each in operations:
        entry: dict[str, Any] = {"operationId": each.name, "summary": each.summary}
        entry["parameters"] = list(_parameters(each))
        entry["responses"] = {
            str(each.status): content(
                each.response_type, each.also_gives, each.media_type, description="Done."
            ),
            "4XX": content(ErrorReply, description="Refused: the message says why."),
            "503": content(ErrorReply, description="Cannot be done now. Try again."),
        }
        if each.cached:
            entry["responses"]["304"] = _NOT_MODIFIED
        if each.request_type:
            required = bool(schemas[each.request_type.__name__].get("required"))
            entry["requestBody"] = content(each.request_type, each.also_takes, required=required)
        if (needed := needed_role(each.role, each.method)) and tokens.guards(needed):
            entry["security"] = [{role: []} for role in SERVED_BY[needed]]
        paths.setdefault(each.path, {})[each.method] = entry
    bearers = {
        role: {"type": "http", "scheme": "bearer", "description": f"The {role} token."}
        for role in SERVED_BY
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "adpick", "version": version("adpick")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": bearers},
    }


def _routed(app: Litestar) -> Iterator[_Operation]:
    for route in app.routes:
        for handler in route.route_handlers if isinstance(route, HTTPRoute) else ():
            if handler.resolve_include_in_schema():
                signature = handler.parsed_fn_signature
                body = signature.parameters.get("json")
                inferred = _Operation(
                    handler.handler_name,
                    route.path_format,
                    handler.fn.__doc__ or "",
                    body and body.annotation,
                    signature.return_type.annotation,
                    method=min(handler.http_methods).lower(),
                    status=handler.status_code,
                    media_type=handler.media_type or _JSON,
                    query=tuple(_query(signature.parameters.values())),
                )
                yield replace(inferred, **handler.opt)


def _query(parameters: Iterable[FieldDefinition]) -> Iterator[dict[str, Any]]:
    for each in parameters:
        if isinstance(given := each.kwarg_definition, QueryParameter):
            kind = each.inner_types[0].annotation if each.is_optional else each.annotation
            limits = {"minimum": given.ge, "maximum": given.le, "maxItems": given.max_items}
            schema = msgspec.json.schema(kind) | {k: v for k, v in limits.items() if v is not None}
            yield {"name": given.name or each.name, "in": "query", "schema": schema}


def _parameters(operation: _Operation) -> Iterator[dict[str, Any]]:
    yield from operation.query
    if "{name}" in operation.path:
        free = {"minLength": 1, "maxLength": MAX_NAME_LENGTH, "pattern": "^[^/]+$"}
        values = {"enum": operation.names} if operation.names else free
        yield {**_parameter("name", "path", "Case-sensitive.", **values), "required": True}
    if operation.role in ("operator", "admin"):
        yield _parameter("If-Match", "header", "Only at this revision.", pattern=IF_MATCH)
        yield _parameter("dry_run", "query", "Only say what would change.", type="boolean")
        yield _parameter("reason", "query", "Kept in the history.", maxLength=MAX_REASON_LENGTH)
    if operation.cached:
        yield _parameter("If-None-Match", "header", "The ETag of the copy that the caller has.")


def _parameter(name: str, place: str, meaning: str, **schema: Any) -> dict[str, Any]:
    schema = {"type": "string", **schema}
    return {"name": name, "in": place, "description": meaning, "schema": schema}
