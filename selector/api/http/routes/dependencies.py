"""What handlers ask for by name, and the guard that reads a route's `role`."""

import re
from typing import Any

import msgspec
from litestar import MediaType, Request, Response, route
from litestar.connection import ASGIConnection
from litestar.di import NamedDependency as Inject
from litestar.handlers import BaseRouteHandler, HTTPRouteHandler
from litestar.params import FromQuery

from selector.api.access import Caller, Role, Tokens
from selector.api.admin_service import AdminService, ChangeRequest
from selector.api.http.bodies import decode, read_body
from selector.api.http.routes.results import Change
from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError, InvalidFields
from selector.experiments.validation import convert
from selector.limits import MAX_REASON_LENGTH
from selector.store.store import Store

AnyRequest = Request[Any, Any, Any]

EXPERIMENT = "/v1/experiments/{name:str}"
IF_MATCH = r'^(?:\*|(?:W/)?"?([0-9]{1,18})"?)$'  # `*` or a revision. 18 digits fit 64 bits.

_FIELDS = msgspec.json.Decoder(dict[str, Any])
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # A reason is one line, also in a terminal.


class Nothing(msgspec.Struct, forbid_unknown_fields=True):
    """The body may be left out."""


class _NotJson(AdpickError):
    status = 415
    code = "unsupported_media_type"


def check_role(
    tokens: Tokens, connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    """Also holds a token to its scope, on every route of an experiment."""
    if role := needed_role(handler.opt.get("role"), str(connection.scope.get("method"))):
        caller = tokens.check(role, dict(connection.scope["headers"]).get(b"authorization"))
        connection.state.caller = caller
        if connection.scope["path_template"].startswith("/v1/experiments/{name}"):
            caller.require(connection.path_params["name"])


def needed_role(role: Role | None, method: str) -> Role | None:
    """Whatever a client may read, any token may."""
    return "viewer" if role == "client" and method.upper() == "GET" else role


async def provide_caller(request: AnyRequest) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def json_body(request: AnyRequest) -> bytes:
    """Requires JSON's content type, which a page cannot send to another site without CORS."""
    body = await read_body(dict(request.scope["headers"]), request.receive)
    content_type = request.content_type[0].lower()
    if (body or content_type) and content_type != "application/json":
        raise _NotJson("send the body as JSON, with 'Content-Type: application/json'")
    return body


async def json_fields(request: AnyRequest) -> dict[str, Any]:
    return decode(_FIELDS, await json_body(request) or b"{}")


async def provide_json(request: AnyRequest) -> Any:
    kind = request.route_handler.parsed_fn_signature.parameters["json"].annotation
    return convert(await json_fields(request), kind)


async def provide_change(
    request: AnyRequest,
    admin: Inject[AdminService],
    snapshot: Inject[Snapshot],
    store: Inject[Store],
    dry_run: FromQuery[bool] = False,
    reason: FromQuery[str] = "",
) -> Change:
    if unknown := set(request.query_params) - {"dry_run", "reason"}:
        # A misspelt dry run must not turn into a real one.
        raise AdpickError(f"unknown query parameter {min(unknown)!r}: there are dry_run and reason")
    if len(reason) > MAX_REASON_LENGTH:
        fault = f"must have a length of at most {MAX_REASON_LENGTH}"
        raise InvalidFields(f"reason: {fault}", {"reason": fault})
    tag = request.headers.get("if-match")
    if not (found := re.fullmatch(IF_MATCH, "*" if tag is None else tag)):
        raise AdpickError('If-Match takes a revision, such as "3"')
    asked = ChangeRequest(
        name=request.path_params.get("name", ""),
        action=request.route_handler.opt.get("action", request.route_handler.handler_name),
        caller=request.state.caller,
        reason=" ".join(_CONTROLS.sub(" ", reason).split()) or None,
        if_revision=int(found[1]) if found[1] else None,
        must_exist=tag == "*",
        dry_run=dry_run,
    )
    return Change(asked, admin, snapshot, store, forecast=dry_run)


def allowing(path: str, methods: str) -> HTTPRouteHandler:
    """Answers OPTIONS, if it is registered first. Litestar's answer knows only one handler."""

    @route(path, http_method="OPTIONS", status_code=204, include_in_schema=False)
    async def options() -> Response[None]:
        return Response(None, headers={"allow": methods})

    return options


def changing(role: Role, **others: Any) -> dict[str, Any]:
    """The settings of a route that makes a change. Its handler's name is the history's action."""
    return {"role": role, "status_code": 200, "after_request": _add_etag, **others}


async def _add_etag(response: Response[Any]) -> Response[Any]:
    return with_etag(response.content, response.content.revision)


def with_etag(content: Any, revision: int) -> Response[Any]:
    return Response(content, headers={"etag": f'"{revision}"'}, media_type=MediaType.JSON)
